//! Creating the replicas that are missing.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::{StreamExt, stream};
use kube::{Resource, ResourceExt, api::PostParams, core::Request};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    Progress, Replicas,
    churn::{self, Allowance, Pardons},
    replicas::BURST,
    slots::Slots,
};
use crate::{
    AnyContext, Error, Object, View, names,
    pass::{Kind, Standing},
};

/// How many creates are under way at once. Each holds a copy of the template.
pub(super) const CREATES: usize = 16;
const UNCOUNTABLE: &str = "was created with labels by which it can't be counted";

/// Left for the next pass by one that made all the creates that it may, with none refused.
#[derive(Default)]
struct Momentum(Option<(String, Slots)>);

impl<V: View> Replicas<V>
where
    V::Of: Resource<DynamicType = (), Scope: 'static> + Clone + Serialize + DeserializeOwned,
{
    pub(super) async fn fill(&self, cx: &AnyContext) -> Result<Progress, Error> {
        let template = || names::hash(json!(self.template).to_string());
        let (mut slots, mut batch) =
            match cx.pass.memory.peek(|Momentum(left)| left.take()).flatten() {
                Some((accepted, slots)) if accepted == template() => (slots, BURST),
                _ => (Slots::new(cx.owner_reference()), 1),
            };
        let (mut budget, mut out_of_sight) = (BURST, HashSet::new());
        if !cx.hold_root_for(&Kind::of::<V::Of>().resource, self.home(cx)?.as_deref()).await? {
            return Ok(Progress::Settled);
        }
        loop {
            // A deletion or an edit of the root wakes the key, and the next pass knows better.
            let is_as_it_was = |root: Arc<dyn crate::pass::AnyRoot>| {
                root.meta().deletion_timestamp.is_none()
                    && root.meta().generation == cx.root.meta().generation
            };
            if !cx.current_root()?.is_some_and(is_as_it_was) {
                return Ok(Progress::Unfinished);
            }
            let owned = cx.owned::<V>()?;
            let (live, dead) = self.live_and_dead(&owned);
            let missing = self.count.saturating_sub(live.len());
            let [live, dead] = Pardons::births(cx, &self.template, &live, &dead);
            let size = match churn::allowance(&live, &dead, cx.now()) {
                _ if missing == 0 => return Ok(Progress::Settled),
                _ if budget == 0 => return Ok(Progress::Unfinished),
                Allowance::Wait(pause) => {
                    cx.warning(
                        "ReplicasFailing",
                        "New replicas keep failing, and are replaced with backoff",
                    )
                    .await;
                    return Ok(Progress::HeldBack(pause));
                }
                Allowance::Probe => 1,
                Allowance::Any => missing.min(batch).min(budget),
            };
            let taken: HashSet<&str> = owned.iter().map(Object::name).collect();
            let mut creates = Vec::new();
            let mut chosen = HashSet::new();
            for index in
                slots.in_order(&cx.names_in_doubt(&self.collection(cx)?), owned.len() + BURST)
            {
                let name = slots.name(index);
                let is_free = !taken.contains(name) && !out_of_sight.contains(name);
                if is_free && self.reader(cx).holder(name)?.is_none() && chosen.insert(index) {
                    creates.push(name.to_owned());
                }
                if creates.len() == size {
                    break;
                }
            }
            let failed = &AtomicBool::new(false);
            let create = |name| async move {
                match failed.load(Ordering::Relaxed) {
                    true => Ok(None),
                    false => self
                        .create(cx, name)
                        .await
                        .inspect_err(|_| failed.store(true, Ordering::Relaxed)),
                }
            };
            let results: Vec<_> =
                stream::iter(creates).map(create).buffer_unordered(CREATES).collect().await;
            for skipped in results {
                out_of_sight.extend(skipped?);
            }
            (batch, budget) = ((batch * 2).min(BURST), budget - size);
            if budget == 0 && size < missing {
                cx.pass.memory.with(|Momentum(left)| *left = Some((template(), slots)));
                return Ok(Progress::Unfinished);
            }
        }
    }

    /// Returns the name if it is held by an object that the store will never show.
    async fn create(&self, cx: &AnyContext, name: String) -> Result<Option<String>, Error> {
        let mut child = self.template.clone();
        child.meta_mut().name = Some(name.clone());
        let request = cx.creation(&Kind::of::<V::Of>(), child, &PostParams::default())?;
        let created = cx.send::<V::Of>(request).await;
        // Reading the name again keeps this create from waking the key.
        let holder = self.reader(cx).holder(&name)?;
        match created {
            Ok(child)
                if self.among.matches(child.labels())
                    && self.reader(cx).selector()?.matches(child.labels()) =>
            {
                self.check_selected(&child).map(|()| None)
            }
            Ok(_) => Err(Error::child(&V::Of::kind(&()), &name, UNCOUNTABLE)),
            // The store has the holder of the name now, so the next count is right.
            Err(Error::Refused(status)) if status.is_already_exists() && holder.is_some() => {
                Ok(None)
            }
            Err(Error::Refused(status))
                if status.is_already_exists() && self.is_out_of_sight(cx, &name).await? =>
            {
                Ok(Some(name))
            }
            Err(error) => Err(error),
        }
    }

    /// Whether a name's holder is one that the source doesn't select. If it isn't, the store has
    /// failed to learn of it, and moving on to the next slot could make a surplus.
    async fn is_out_of_sight(&self, cx: &AnyContext, name: &str) -> Result<bool, Error> {
        let request = Request::new(self.collection(cx)?).get(name, &Default::default());
        let holder: V::Of = cx.send(request).await?;
        let is_child = cx.standing(&V::Of::kind(&()), holder.meta()) == Standing::Child;
        match self.reader(cx).selector()?.matches(holder.labels()) {
            false if is_child && holder.meta().deletion_timestamp.is_none() => {
                Err(Error::child(&V::Of::kind(&()), name, UNCOUNTABLE))
            }
            selected => Ok(!selected || (!is_child && self.reader(cx).lacks_strangers()?)),
        }
    }

    /// The path at which a child is created.
    fn collection(&self, cx: &AnyContext) -> Result<String, Error> {
        Ok(V::Of::url_path(&(), self.home(cx)?.as_deref()))
    }
}
