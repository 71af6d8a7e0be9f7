//! Keeping N interchangeable children.

use std::{fmt, panic::Location, time::Duration};

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{Resource, api::PropagationPolicy};
use serde::{Serialize, de::DeserializeOwned};

use super::churn::KEPT_DEAD;
use crate::{
    Action, AnyContext, Error, Object, Objects, Reader, Selector, View,
    pass::{Call, Kind},
};

/// The most creates, and the most deletes, of one pass. Other keys get their turn in between.
pub(super) const BURST: usize = 500;

/// N children made from one template, and read through the view `V`.
///
/// Children get slot names: the root's name and a hash of its uid and an index, taking the lowest
/// free index. Two processes that see the same children choose the same names, so the server
/// refuses the duplicates of a crashed or deposed one.
#[must_use]
pub struct Replicas<V: View> {
    pub(super) count: usize,
    pub(super) template: V::Of,
    pub(super) selector: Option<Selector>,
    pub(super) among: Selector,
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
    /// ReplicaSet does. It needs the right to `patch` them, and they must be in the root's cluster and namespace.
    pub fn adopting(self, selector: Selector) -> Self {
        Self { selector: Some(selector), ..self }
    }

    /// Leaves alone the root's children that don't match `selector`, such as those of an older
    /// revision, and doesn't count them. The template must match it.
    pub fn among(self, selector: Selector) -> Self {
        Self { among: selector, ..self }
    }

    /// The children that count: controlled by the root, and neither terminating nor dead.
    pub fn members(&self, cx: &impl AsRef<AnyContext>) -> Result<Objects<V>, Error> {
        let cx = cx.as_ref();
        Ok(Objects(self.live_and_dead(&cx.owned()?).0))
    }

    /// Creates or deletes the difference. Children with the lowest `rank` are deleted first.
    ///
    /// Creates go out in batches of 1, 2, 4 and so on, also across passes, and the first refusal ends
    /// them. Nothing is done for a root that is being deleted. Read [`members`](Self::members)
    /// afterwards, also after an error: it shows these writes, and spares the key a pass to look at them.
    #[track_caller]
    pub fn keep<R>(
        &self,
        cx: &impl AsRef<AnyContext>,
        rank: impl Fn(&Object<V>) -> R,
    ) -> impl Future<Output = Result<Progress, Error>>
    where
        R: Ord,
    {
        self.keep_for(cx.as_ref(), rank, Location::caller())
    }

    async fn keep_for<R: Ord>(
        &self,
        cx: &AnyContext,
        rank: impl Fn(&Object<V>) -> R,
        at: &'static Location<'static>,
    ) -> Result<Progress, Error> {
        if cx.root.meta().deletion_timestamp.is_some() {
            return Ok(Progress::Settled);
        }
        if cx.is_remote() {
            // Those of an earlier root of this name can be neither counted nor replaced.
            let strangers = || {
                let marked = cx.read::<V>().marked()?;
                Ok::<_, Error>(
                    marked
                        .into_iter()
                        .find(|child| !cx.pass.controls(child) && !child.is_terminating()),
                )
            };
            if strangers()?.is_some() && Box::pin(cx.take_back()).await? {
                return Ok(Progress::Unfinished);
            }
            strangers()?
                .map_or(Ok(()), |child| Err(cx.inherited(&V::Of::kind(&()), child.name())))?;
        }
        let obstacle = match self.claim(cx).await {
            Ok(true) => None,
            Ok(false) => return Ok(Progress::Settled),
            // What keeps new children from being made need not hold up a scale-down.
            Err(obstacle @ Error::Child { .. }) => Some(obstacle),
            Err(error) => return Err(error),
        };
        let (mut live, mut dead) = self.live_and_dead(&cx.owned()?);
        if !live.is_empty() {
            // A replace of the root drops its finalizers.
            let (kind, home) = (Kind::of::<V::Of>(), live[0].namespace());
            cx.hold_root_for(&kind.resource, home).await?;
        }
        let surplus = live.len().saturating_sub(self.count);
        if surplus > 0 {
            live.sort_by_cached_key(rank);
        }
        dead.sort_by_key(Object::created);
        let doomed: Vec<_> =
            live[..surplus].iter().chain(&dead[..dead.len().saturating_sub(KEPT_DEAD)]).collect();
        if !doomed.is_empty() {
            let (call, policy) = (Call::new("Replicas::keep", at), PropagationPolicy::Background);
            let deletes = doomed.iter().take(BURST);
            let deletes = deletes
                .map(|child| cx.remove(&child.collection, &child.record, policy.clone(), &call));
            join_all(Vec::from_iter(deletes)).await.into_iter().collect::<Result<(), _>>()?;
        }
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
    pub fn readiness(
        &self,
        cx: &impl AsRef<AnyContext>,
        progress: &Result<Progress, Error>,
        ready: usize,
    ) -> Condition {
        let cx = cx.as_ref();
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

    pub(super) fn home(&self, cx: &AnyContext) -> Result<Option<String>, Error> {
        cx.namespace_of(&Kind::of::<V::Of>(), self.template.meta())
    }

    /// Reads where the children live, which under a cluster-scoped root only the template says.
    pub(super) fn reader<'a>(&'a self, cx: &'a AnyContext) -> Reader<'a, V> {
        self.template
            .meta()
            .namespace
            .as_deref()
            .map_or(cx.read(), |home| cx.read().namespace(home))
    }

    pub(super) fn live_and_dead(&self, owned: &Objects<V>) -> (Vec<Object<V>>, Vec<Object<V>>) {
        let counts = |child: &&Object<V>| {
            !child.is_terminating() && self.among.matches_with(|key| child.label(key))
        };
        owned.iter().filter(counts).cloned().partition(|child| !(self.is_dead)(child))
    }
}

impl<V: View> fmt::Debug for Replicas<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replicas").field("count", &self.count).finish_non_exhaustive()
    }
}
