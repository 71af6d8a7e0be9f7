//! What the runtime does for a root's children before the reconciler runs, and after.

use kube::{Resource, ResourceExt};

use super::{keep::REPLACING, once::EFFECT_FINALIZER};
use crate::{
    Action, Context, Error, Reader, View,
    object::source::{AnySource, Purpose},
    pass::{CHILDREN_FINALIZER, marks::Marks},
};

impl<K: View<Of = K> + Resource> Context<K> {
    /// Returns the pass's action if there is nothing for the reconciler to do.
    pub(crate) async fn begin(&self) -> Result<Option<Action>, Error> {
        let is_selective = |source: &AnySource| is_marks(source) && !source.selector.selects_all();
        if self.pass.declaration.sources.iter().any(is_selective) {
            let reveal = |cx: Self, source| async move { cx.reveal(&source).await };
            unless_away(Box::pin(self.in_each_source(is_selective, reveal)).await)?;
        }
        if self.pass.root.terminating { Box::pin(self.wind_down()).await } else { Ok(None) }
    }

    /// Lets go of the once-only children that the pass is done with, and notes its leftovers.
    /// With no `action`, the pass has failed.
    pub(crate) async fn end(&self, action: Option<Action>) -> Result<(), Error> {
        if self.pass.root.terminating {
            return Ok(());
        }
        self.forget_members().await?;
        let has_succeeded = action.is_some_and(|action| !action.firm);
        let may_hold = || self.root().finalizers().contains(&self.children_finalizer());
        if !self.pass.declaration.sources.iter().any(is_marks) || !(has_succeeded || may_hold()) {
            return Ok(());
        }
        let leftovers = &parking_lot::Mutex::new(Vec::new());
        let survey = |cx: Self, source| async move {
            for child in cx.marked_children(&source)?.iter().filter(|child| child.is_held) {
                cx.release(child, has_succeeded).await?;
            }
            let unnamed = cx.unnamed_children(&source)?;
            leftovers.lock().extend(unnamed.iter().filter_map(|child| cx.as_leftover(child)));
            Ok(())
        };
        unless_away(Box::pin(self.in_each_source(is_marks, survey)).await)?;
        if has_succeeded && action != Some(Action::again()) {
            let mut leftovers = std::mem::take(&mut *leftovers.lock());
            let (replacements, named) = (self.replacements()?, self.scratch.named.lock());
            for pointer in
                replacements.iter().filter(|pointer| !named.children.contains_key(&pointer.child))
            {
                leftovers.push(format!(
                    "{} is half replaced: naming it again would finish that",
                    pointer.child
                ));
            }
            leftovers.sort_unstable();
            self.remember_leftovers(leftovers);
        }
        Ok(())
    }

    /// Begins the pass of a root that is being deleted. Returns the pass's action if only the
    /// runtime's own finalizers are left: but for them, the reconciler would not have been called.
    ///
    /// As with the garbage collector, children outlast the root's other finalizers, and an orphaning
    /// delete leaves them. Effects outlast the children that may be using them.
    async fn wind_down(&self) -> Result<Option<Action>, Error> {
        let (finalizers, ours) = (self.root().finalizers(), self.children_finalizer());
        let is_runtimes = |name: &String| {
            [CHILDREN_FINALIZER, EFFECT_FINALIZER, REPLACING]
                .iter()
                .any(|prefix| name.starts_with(prefix))
        };
        let is_last = !finalizers.is_empty() && finalizers.iter().all(is_runtimes);
        let is_orphaning = finalizers.iter().any(|name| name == "orphan");
        if !self.abandon_replacements(self.replacements()?, is_orphaning).await? {
            return Ok(is_last.then(Action::await_change));
        }
        if finalizers.contains(&ours) {
            // A foreground deletion waits for these.
            let let_go = |cx: Self, source| async move {
                for child in cx.marked_children(&source)?.iter().filter(|child| child.is_held) {
                    cx.let_go(child, false).await?;
                }
                Ok(())
            };
            // A member that is down stops neither in the others.
            let released = self.in_each_source(is_marks, let_go).await;
            let is_done = is_orphaning || (is_last && self.has_deleted_far_children().await?);
            if !released.map(|()| is_done)? {
                return Ok(is_last.then(Action::await_change));
            }
            _ = self.set_finalizer(&ours, false).await?;
        }
        if is_last {
            self.clean_up_effects().await?;
        }
        Ok(is_last.then(Action::await_change))
    }

    async fn has_deleted_far_children(&self) -> Result<bool, Error> {
        let delete = |cx: Self| async move { cx.delete_far_children().await };
        let are_gone = self.everywhere(|_| true, delete).await?;
        self.check_members()?;
        Ok(are_gone && self.has_waited_for_creates())
    }

    /// Runs `work` for each source that `matters`, in each cluster that serves its kind.
    async fn in_each_source<Fut: Future<Output = Result<(), Error>>>(
        &self,
        matters: impl Fn(&AnySource) -> bool + Copy,
        work: impl Fn(Self, AnySource) -> Fut,
    ) -> Result<(), Error> {
        let work = &work;
        let here = |cx: Self| async move {
            let mut errors = Vec::new();
            for source in Vec::from_iter(cx.sources().filter(|source| matters(source)).cloned()) {
                let is_served =
                    || Reader::<Marks>::new(&cx.pass, cx.target(), Some(&source)).is_served();
                match if source.optional { is_served() } else { Ok(true) } {
                    Ok(true) => errors.extend(work(cx.clone(), source).await.err()),
                    served => errors.extend(served.err()),
                }
            }
            errors.sort_by_key(is_away);
            errors.into_iter().next().map_or(Ok(true), Err)
        };
        self.everywhere(matters, here).await.map(drop)
    }
}

fn is_marks(source: &AnySource) -> bool {
    source.purpose == Purpose::Marks
}

/// A source or a member that the reconciler does without is no reason to fail. Its return wakes the key.
fn unless_away(result: Result<(), Error>) -> Result<(), Error> {
    result.or_else(|error| if is_away(&error) { Ok(()) } else { Err(error) })
}

fn is_away(error: &Error) -> bool {
    matches!(
        error,
        Error::Unavailable { .. } | Error::Rebuilding { .. } | Error::UnwatchedNamespace { .. }
    )
}
