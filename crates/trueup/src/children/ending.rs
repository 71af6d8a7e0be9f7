//! What the runtime does for a root's children before the reconciler runs, and after.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use serde_json::json;

use super::once::record_key;
use crate::{
    Action, AnyContext, Error, Keeps, Object,
    engine::{Fate, is_runtimes},
    names::OWNER_LABEL,
    object::{
        marks::Marks,
        source::{AnySource, Purpose},
    },
};

/// How long other controllers are given to take the runtime's finalizers off a root.
const PATIENCE: Duration = Duration::from_secs(20);

impl AnyContext {
    /// Returns the pass's action if there is nothing for the reconciler to do. `is_paused` is what
    /// the controller's own rule says.
    pub(crate) async fn begin(
        &self,
        is_paused: Result<bool, Error>,
    ) -> Result<Option<Action>, Error> {
        let (root, idle) = (self.root.meta(), Some(Action::await_change()));
        let fate = match Fate::of(root, false) {
            fate @ (Fate::Moved | Fate::Paused) => Ok(fate),
            _ => is_paused.map(|is_paused| Fate::of(root, is_paused)),
        };
        if matches!(fate, Ok(Fate::Moved)) {
            self.pass.has_set_status.store(true, Ordering::Relaxed);
            return if self.pass.root.terminating {
                Box::pin(self.leave_all()).await.map(|()| idle)
            } else {
                Ok(idle)
            };
        }
        Box::pin(self.mend_effects(matches!(fate, Ok(Fate::Live)))).await?;
        let fate = fate?;
        if fate == Fate::Paused {
            return Box::pin(self.report_pause()).await.map(|()| idle);
        }
        self.end_pause().await?;
        let is_selective = |source: &AnySource| match source.purpose {
            Purpose::Marks => !source.selector.selects_all(),
            Purpose::Reads => source.keeps == Keeps::Children,
            Purpose::Owns => false,
        };
        if self.pass.declaration.sources.iter().any(is_selective) {
            let reveal = |cx: Self, source| async move { cx.reveal(source).await };
            unless_away(Box::pin(self.in_each_source(is_selective, reveal)).await)?;
            self.pass.has_revealed.store(true, Ordering::Relaxed);
        }
        if fate == Fate::Live {
            return Ok(None);
        }
        Box::pin(self.wind_down(fate)).await?;
        Ok(idle.filter(|_| Fate::is_held_by_runtime_alone(root)))
    }

    /// With no `action`, the pass has failed.
    pub(crate) async fn end(&self, action: Option<Action>) -> Result<(), Error> {
        if self.pass.root.terminating {
            return Ok(());
        }
        self.forget_members().await?;
        self.hold_again().await?;
        let surveyed = self.survey(action).await;
        if !self.pass.lost.lock().is_empty() {
            Box::pin(self.take_back()).await?;
        }
        surveyed
    }

    /// Lets go of the once-only children that the pass is done with, and notes its leftovers.
    async fn survey<'a>(&'a self, action: Option<Action>) -> Result<(), Error> {
        let has_succeeded = action.is_some_and(|action| !action.firm);
        if !self.pass.declaration.sources.iter().any(is_marks) {
            return Ok(());
        }
        let leftovers = &parking_lot::Mutex::new(Vec::new());
        let survey = |cx: Self, source: &'a AnySource| async move {
            let mut children = cx.marked_children(source)?;
            let needs_root = |child: &Object<Marks>| {
                child.role.as_ref().is_some_and(|role| role.by == cx.pass.declaration.identity)
                    && (child.is_held || cx.is_far(child.namespace()))
            };
            // A replace of the root drops its finalizers.
            if children.iter().any(needs_root) {
                cx.hold_root(&source.resource).await?;
            }
            for child in children.iter().filter(|child| child.is_held) {
                cx.release(child, has_succeeded).await?;
            }
            if children.iter().any(|child| child.is_held) {
                children = cx.marked_children(source)?;
            }
            let unnamed = cx.unnamed(children, &source.resource);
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

    /// As with the garbage collector, children outlast the root's other finalizers, and an orphaning
    /// delete leaves them. Effects outlast the children that may be using them.
    async fn wind_down(&self, fate: Fate) -> Result<(), Error> {
        let held = self.own_finalizers()?;
        if !held.is_empty() && (fate == Fate::Orphaning || self.was_orphaned().await?) {
            self.event(
                "Orphaned",
                "the delete was an orphaning one, so all children and effects stay",
            )
            .await;
            self.leave_all().await?;
        } else if self.abandon_replacements(self.replacements()?, false).await? {
            let ours = self.children_finalizer();
            if held.contains(&ours) {
                // A foreground deletion waits for these, and a member that is down stops neither in the others.
                let released = self.let_all_go().await;
                let is_done = fate == Fate::Ending && self.has_deleted_far_children().await?;
                if !released.map(|()| is_done)? {
                    return Ok(());
                }
                _ = self.set_finalizer(&ours, false).await?;
            } else {
                // A replace may have taken that finalizer off.
                unless_away(self.let_all_go().await)?;
            }
            if fate == Fate::Ending {
                self.clean_up_effects().await?;
            }
        }
        self.report_strangers(&held).await
    }

    /// Takes the runtime's finalizers off the root and its children, and removes nothing of theirs.
    async fn leave_all(&self) -> Result<(), Error> {
        self.abandon_replacements(self.replacements()?, true).await?;
        // What is out of reach is freed when it is deleted.
        unless_away(self.let_all_go().await)?;
        let held = self.own_finalizers()?;
        let release = |root: &ObjectMeta| {
            let (ours, others): (Vec<_>, Vec<_>) =
                root.finalizers.iter().flatten().partition(|name| held.contains(name));
            Ok((!ours.is_empty()).then(|| json!({"finalizers": others})))
        };
        // The witness goes last, since a crash without it would turn this into a plain delete.
        let released = self.edit_metadata(release).await;
        if !held.is_empty() && self.own_finalizers()?.is_empty() {
            self.dismiss_witness().await?;
        }
        released.map(drop)
    }

    async fn let_all_go(&self) -> Result<(), Error> {
        let let_go = |cx: Self, source| async move {
            for child in cx.marked_children(source)?.iter().filter(|child| child.is_held) {
                cx.let_go(child, false).await?;
            }
            Ok(())
        };
        self.in_each_source(is_marks, let_go).await
    }

    /// If the witness is missing, a child that has lost its owner reference stands in for it.
    async fn was_orphaned(&self) -> Result<bool, Error> {
        if let Some(was_orphaned) = self.ask_witness().await? {
            return Ok(was_orphaned);
        }
        // What is made only to collect a replaced child's dependents has no owner either.
        let (found, replaced) = (&AtomicBool::new(false), &self.replacements()?);
        let look = |cx: Self, source| async move {
            let is_orphan = |child: &Object<Marks>| {
                child.controller_uid().is_none()
                    && child.label(OWNER_LABEL).is_none()
                    && !cx.is_far(child.namespace())
                    && replaced.iter().all(|it| {
                        it.child != cx.child_id(&child.collection.resource, &child.record.key())
                    })
            };
            found.fetch_or(cx.marked_children(source)?.iter().any(is_orphan), Ordering::Relaxed);
            Ok(())
        };
        unless_away(self.in_each_source(is_marks, look).await)?;
        Ok(found.load(Ordering::Relaxed))
    }

    /// The runtime's finalizers on the root that are this controller's.
    fn own_finalizers(&self) -> Result<Vec<String>, Error> {
        let effects = self.pass.declaration.effects.iter().map(|effect| record_key(effect.name()));
        let replacements = self.replacements()?.into_iter().map(|pointer| pointer.key());
        let mut ours =
            Vec::from_iter(effects.chain(replacements).chain([self.children_finalizer()]));
        let root = self.current_root()?;
        ours.retain(|name| root.as_ref().is_some_and(|root| root.finalizers().contains(name)));
        Ok(ours)
    }

    /// Says how to free a root whose finalizer may be of a controller or an effect that was renamed.
    async fn report_strangers(&self, ours: &[String]) -> Result<(), Error> {
        let Some(root) = self.current_root()? else { return Ok(()) };
        let stranger =
            root.finalizers().iter().find(|name| is_runtimes(name) && !ours.contains(name));
        let (Some(name), Some(Time(deleted))) = (stranger, &root.meta().deletion_timestamp) else {
            return Ok(());
        };
        match PATIENCE
            .checked_sub(self.now().duration_since(*deleted).try_into().unwrap_or_default())
        {
            Some(left) => self.wake_after(left),
            None => {
                let message = format!(
                    "{name} still holds it. If that controller or effect is no more, run `{} --release`",
                    self.pass.command("finalizers")
                );
                self.warning("StillHeld", &message).await;
            }
        }
        Ok(())
    }

    async fn has_deleted_far_children(&self) -> Result<bool, Error> {
        let delete = |cx: Self| async move { cx.delete_far_children().await };
        let are_gone = self.everywhere(|_| true, delete).await?;
        self.check_members()?;
        Ok(are_gone && self.has_waited_for_creates())
    }

    /// Runs `work` for each source that `matters`, in each cluster that serves its kind.
    async fn in_each_source<'a, Fut: Future<Output = Result<(), Error>>>(
        &'a self,
        matters: impl Fn(&AnySource) -> bool + Copy,
        work: impl Fn(Self, &'a AnySource) -> Fut,
    ) -> Result<(), Error> {
        let work = &work;
        let here = |cx: Self| async move {
            let mut errors = Vec::new();
            let sources = self.pass.declaration.sources_in(&cx.target().id);
            for (position, source) in Vec::from_iter(sources.filter(|(_, source)| matters(source)))
            {
                match if source.optional {
                    cx.may_have_children(position, source)
                } else {
                    Ok(true)
                } {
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
