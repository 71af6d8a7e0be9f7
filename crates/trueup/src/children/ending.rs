//! How a pass ends: the children that it didn't name are pruned, and a root that is being deleted
//! is wound down.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{Resource, ResourceExt};
use serde::Serialize;

use super::once::EFFECT_FINALIZER;
use crate::{Action, Context, Error, View, pass::CHILDREN_FINALIZER};

impl<K: View<Of = K> + Resource> Context<K> {
    /// Ends a pass in the standard way. Sets the fields of `status`, with `observedGeneration`,
    /// `conditions` and a `Reconciled` condition that carries the error of `outcome`, which is also
    /// a Warning. `status` must serialize as a map. For a failure of your own, see
    /// [`Error::transient`] and [`Error::permanent`].
    ///
    /// Fields and conditions that this controller set before and doesn't now are removed, and those
    /// of other writers stay. A root's controllers share `Reconciled`, which is False while any fails.
    ///
    /// If `outcome` is a success, the [children](Self::child) that the pass didn't name are pruned first.
    ///
    /// A pass that fails before it gets here has its error put in `Reconciled` all the same, so `?`
    /// is safe anywhere. The rest of the status then stays as it was.
    ///
    /// Returns `outcome`, except that an error which isn't [transient](Error::is_transient) is not
    /// retried with backoff: the key waits for a change, or for a minute in case a policy changes.
    pub async fn conclude(
        &self,
        outcome: Result<Action, Error>,
        status: impl Serialize,
        conditions: impl IntoIterator<Item = Condition>,
    ) -> Result<Action, Error> {
        let conditions = Vec::from_iter(conditions);
        let outcome = match outcome {
            Err(Error::Rebuilding { .. } | Error::Terminating) => return outcome,
            Ok(action) => self.sweep(action.prunes).await.map(|()| action),
            failure => failure,
        };
        self.conclude_status(outcome, status, conditions).await
    }

    /// Begins the pass of a root that is being deleted. Returns the pass's action if only the
    /// runtime's own finalizers are left: but for them, the reconciler would not have been called.
    ///
    /// As with the garbage collector, children outlast the root's other finalizers, and an orphaning
    /// delete leaves them. Effects outlast the children that may be using them.
    pub(crate) async fn wind_down(&self) -> Result<Option<Action>, Error> {
        let (finalizers, ours) = (self.root().finalizers(), self.children_finalizer());
        let is_runtimes = |name: &String| {
            [CHILDREN_FINALIZER, EFFECT_FINALIZER].iter().any(|prefix| name.starts_with(prefix))
        };
        let is_last = !finalizers.is_empty() && finalizers.iter().all(is_runtimes);
        if finalizers.contains(&ours) {
            // A foreground deletion waits for these.
            self.let_go_of_all().await?;
            let delete = |cx: Self| async move { cx.delete_far_children().await };
            let is_done = finalizers.iter().any(|name| name == "orphan")
                || (is_last
                    && self.everywhere(|_| true, delete).await?
                    && self.has_waited_for_creates());
            if !is_done {
                return Ok(is_last.then(Action::await_change));
            }
            _ = self.set_finalizer(&ours, false).await?;
        }
        if is_last {
            self.clean_up_effects().await?;
        }
        Ok(is_last.then(Action::await_change))
    }
}
