//! Keeping N interchangeable children.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{Resource, ResourceExt, api::PostParams, core::Request};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    churn::{self, Allowance, KEPT_DEAD, Pardons},
    slots::Slots,
};
use crate::{Action, Context, Error, Object, Objects, Reader, Selector, View, pass::Kind};

/// The most creates, and the most deletes, of one pass. Other keys get their turn in between.
const BURST: usize = 500;
/// How many creates are under way at once. Each holds a copy of the template.
const CREATES: usize = 16;
const UNCOUNTABLE: &str = "was created with labels by which it can't be counted";

/// N children made from one template, and read through the view `V`.
///
/// Children get slot names: the root's name and a hash of its uid and an index, taking the lowest
/// free index. Two processes that see the same children choose the same names, so the server
/// refuses the duplicates of a crashed or deposed one.
#[must_use]
pub struct Replicas<V: View> {
    count: usize,
    pub(super) template: V::Of,
    pub(super) selector: Option<Selector>,
    among: Selector,
    is_dead: Box<Predicate<V>>,
}

type Predicate<V> = dyn Fn(&Object<V>) -> bool + Send + Sync;

/// How far [`Replicas::keep`] got. It converts into the [`Action`] that carries on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Progress {
    /// There is nothing left to do.
    Settled,
    /// The pass has made as many writes as one may, or the root has changed under it.
    Unfinished,
    /// Children keep dying young, so the next is created only after this pause.
    HeldBack(Duration),
}

impl From<Progress> for Action {
    fn from(progress: Progress) -> Self {
        match progress {
            Progress::Settled => Self::await_change(),
            Progress::Unfinished => Self::again(),
            Progress::HeldBack(pause) => Self::requeue(pause),
        }
    }
}

impl<V: View> Replicas<V>
where
    V::Of: Resource<DynamicType = (), Scope: 'static> + Clone + Serialize + DeserializeOwned,
{
    /// `count` copies of `template`. Its name is ignored.
    pub fn new(count: usize, template: V::Of) -> Self {
        Self {
            count,
            template,
            selector: None,
            among: Selector::default(),
            is_dead: Box::new(|_| false),
        }
    }

    /// Says which children have ended for good, as a Failed pod has. They are replaced, with a
    /// growing pause if they keep dying young, and only the newest five are kept. A change of the
    /// template ends the pause.
    pub fn dead_when(self, is_dead: impl Fn(&Object<V>) -> bool + Send + Sync + 'static) -> Self {
        Self { is_dead: Box::new(is_dead), ..self }
    }

    /// Adopts orphans that match `selector` and releases children that stop matching, as
    /// ReplicaSet does. It needs the right to `patch` them, and they must be in the root's cluster.
    pub fn adopting(self, selector: Selector) -> Self {
        Self { selector: Some(selector), ..self }
    }

    /// Leaves alone the root's children that don't match `selector`, such as those of an older
    /// revision, and doesn't count them. The template must match it.
    pub fn among(self, selector: Selector) -> Self {
        Self { among: selector, ..self }
    }

    /// The children that count: controlled by the root, and neither terminating nor dead.
    pub fn members<K: View<Of = K> + Resource>(
        &self,
        cx: &Context<K>,
    ) -> Result<Objects<V>, Error> {
        Ok(Objects(self.live_and_dead(&cx.owned()?).0))
    }

    /// Creates or deletes the difference. Children with the lowest `rank` are deleted first.
    ///
    /// Creates go out in batches of 1, 2, 4 and so on, and the first refusal ends them. Nothing is
    /// done for a root that is being deleted. Read [`members`](Self::members) afterwards, also
    /// after an error: it shows these writes, and spares the key a pass to look at them.
    pub async fn keep<K, R>(
        &self,
        cx: &Context<K>,
        rank: impl Fn(&Object<V>) -> R,
    ) -> Result<Progress, Error>
    where
        K: View<Of = K> + Resource,
        R: Ord,
    {
        if cx.root().meta().deletion_timestamp.is_some() {
            return Ok(Progress::Settled);
        }
        let obstacle = match self.claim(cx).await {
            Ok(true) => None,
            Ok(false) => return Ok(Progress::Settled),
            // What keeps new children from being made need not hold up a scale-down.
            Err(obstacle @ Error::Child { .. }) => Some(obstacle),
            Err(error) => return Err(error),
        };
        let (mut live, mut dead) = self.live_and_dead(&cx.owned()?);
        let surplus = live.len().saturating_sub(self.count);
        if surplus > 0 {
            live.sort_by_cached_key(rank);
        }
        dead.sort_by_key(Object::created);
        let doomed: Vec<_> =
            live[..surplus].iter().chain(&dead[..dead.len().saturating_sub(KEPT_DEAD)]).collect();
        let deletes: Vec<_> = doomed.iter().take(BURST).map(|child| cx.delete(child)).collect();
        join_all(deletes).await.into_iter().collect::<Result<(), _>>()?;
        obstacle.map_or(Ok(()), Err)?;
        match doomed.len() {
            ..=BURST if live.len() < self.count => self.fill(cx).await,
            ..=BURST => Ok(Progress::Settled),
            _ => Ok(Progress::Unfinished),
        }
    }

    /// The root's Ready condition, given what [`keep`](Self::keep) returned and how many members
    /// are ready. Its reason is `ReplicasReady`, `ReplicasFailing` or `ReplicasNotReady`; the
    /// wording of its message may change.
    pub fn readiness<K: View<Of = K> + Resource>(
        &self,
        cx: &Context<K>,
        progress: &Result<Progress, Error>,
        ready: usize,
    ) -> Condition {
        let message = format!("{ready} of {} are ready", self.count);
        match progress {
            _ if ready >= self.count => cx.condition("Ready", true, "ReplicasReady", &message),
            Ok(Progress::HeldBack(_)) => cx.condition(
                "Ready",
                false,
                "ReplicasFailing",
                &format!("{message}; new ones keep failing, and are replaced with backoff"),
            ),
            _ => cx.condition("Ready", false, "ReplicasNotReady", &message),
        }
    }

    async fn fill<K: View<Of = K> + Resource>(&self, cx: &Context<K>) -> Result<Progress, Error> {
        let (mut slots, mut out_of_sight) = (Slots::new(cx.owner_reference()), HashSet::new());
        let (mut batch, mut budget) = (1, BURST);
        if !cx.hold_root().await? {
            return Ok(Progress::Settled);
        }
        loop {
            // A deletion or an edit of the root wakes the key, and the next pass knows better.
            let is_as_it_was = |root: Arc<K>| {
                root.meta().deletion_timestamp.is_none()
                    && root.meta().generation == cx.root().meta().generation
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
                slots.in_order(&cx.names_in_doubt(&self.collection(cx, "")?), owned.len() + BURST)
            {
                let name = slots.name(index);
                let is_free = !taken.contains(name) && !out_of_sight.contains(name);
                if is_free && self.reader(cx).get(name)?.is_none() && chosen.insert(index) {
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
        }
    }

    /// Returns the name if it is held by an object that the store will never show.
    async fn create<K: View<Of = K> + Resource>(
        &self,
        cx: &Context<K>,
        name: String,
    ) -> Result<Option<String>, Error> {
        let mut child = self.template.clone();
        child.meta_mut().name = Some(name.clone());
        let request = cx.creation(&Kind::of::<V::Of>(), child, &PostParams::default())?;
        let created = cx.send::<V::Of>(request).await;
        // Reading the name again keeps this create from waking the key.
        let holder = self.reader(cx).get(&name)?;
        match created {
            Ok(child)
                if self.among.matches(child.labels())
                    && self.reader(cx).selects(child.labels())? =>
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
    async fn is_out_of_sight<K: View<Of = K> + Resource>(
        &self,
        cx: &Context<K>,
        name: &str,
    ) -> Result<bool, Error> {
        let request = Request::new(self.collection(cx, name)?).get(name, &Default::default());
        let holder: V::Of = cx.send(request).await?;
        let is_child = cx.is_marked_as_child(holder.meta());
        match self.reader(cx).selects(holder.labels())? {
            false if is_child => Err(Error::child(&V::Of::kind(&()), name, UNCOUNTABLE)),
            selected => Ok(!selected),
        }
    }

    /// The path at which a child is created. Its name is for the error.
    fn collection<K: View<Of = K> + Resource>(
        &self,
        cx: &Context<K>,
        name: &str,
    ) -> Result<String, Error> {
        let home = cx.namespace_for(
            &Kind::of::<V::Of>(),
            name,
            self.template.meta().namespace.as_deref(),
        )?;
        Ok(V::Of::url_path(&(), home.as_deref()))
    }

    /// Reads where the children live, which under a cluster-scoped root only the template says.
    pub(super) fn reader<'a, K: View<Of = K> + Resource>(
        &'a self,
        cx: &'a Context<K>,
    ) -> Reader<'a, V> {
        self.template
            .meta()
            .namespace
            .as_deref()
            .map_or(cx.read(), |home| cx.read().namespace(home))
    }

    fn live_and_dead(&self, owned: &Objects<V>) -> (Vec<Object<V>>, Vec<Object<V>>) {
        let counts = |child: &&Object<V>| {
            !child.is_terminating() && self.among.matches_with(|key| child.label(key))
        };
        owned.iter().filter(counts).cloned().partition(|child| !(self.is_dead)(child))
    }
}
