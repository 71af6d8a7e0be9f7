//! Children that are created exactly once.
//!
//! Such a child is born with a finalizer, so it can't vanish before the root has a record of it. The
//! root has one too, so it can't vanish before that of the child has come off.

use std::{collections::HashSet, sync::atomic::Ordering};

use kube::api::{ApiResource, DynamicObject, ObjectMeta, PostParams};
use serde::{Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    keep::{Keeper, Options, is_for_ending_namespace},
    named::read,
    roll::MOST_NAMED,
};
use crate::{
    AnyContext, Error, Object, View,
    object::marks::{HOLD, Life, Marks, annotation},
    pass::{LATEST_LANDING, Seen, Standing, collection, guarded, with_finalizer},
};

/// The annotation of a child for which a second create may be on its way. It is stored in clusters.
const IN_DOUBT: &str = "trueup.dev/in-doubt";

/// The children that a key has sent a create for and has yet to record, and those known to be gone.
#[derive(Default)]
struct Known {
    attempted: HashSet<String>,
    gone: HashSet<String>,
}

impl AnyContext {
    /// Creates a child exactly once, and never again under that name: a Job stays done after it has
    /// been collected. It is never changed. Declare its kind with
    /// [`Controller::owns`](crate::Controller::owns).
    ///
    /// Returns the child as a recorded read, or `None` once it is gone. A finalizer keeps it until a
    /// pass has seen it finished or deleted and has returned `Ok`, or until its namespace is being
    /// deleted. To remember how it ended, use [`merge_status`](Self::merge_status).
    ///
    /// A pass may name 1,000 such children. A name is forgotten only if 1,000 others have been made
    /// since a pass last named it.
    pub async fn create_once<V: View>(
        &self,
        manifest: impl Serialize,
    ) -> Result<Option<Object<V>>, Error> {
        let (manifest, options) = (serde_json::to_value(manifest)?, Options::new("create_once"));
        let (source, options) =
            (self.owned_source::<V>(&manifest)?, Options { life: Life::Once, ..options });
        let keeper = Keeper::new(self, source, manifest, &options)?;
        self.remember_finalizer(&self.children_finalizer());
        if self.scratch.created.fetch_add(1, Ordering::Relaxed) >= MOST_NAMED {
            let reason = format!(
                "is one too many: a pass may name {MOST_NAMED} children with `create_once`"
            );
            return Err(Error::child(&source.resource.kind, keeper.key().name(), &reason));
        }
        if !self.was_created(&keeper.id).await? {
            Box::pin(self.create_first(&keeper, &source.resource)).await?;
        } else if !self.pass.root.terminating {
            self.record_creation(&keeper.id).await?;
            self.find_again(&keeper, !source.selector.selects_all()).await?;
        }
        let child = read::<V>(&self.pass, self.target(), source, keeper.key())?;
        let is_held = keeper.stored()?.is_some_and(|child| child.is_held);
        let seen = match &child {
            Some(child) if child.is_terminating() || (is_held && has_finished(&json!(child))) => {
                Seen::Ended
            }
            Some(_) => Seen::Alive,
            None => Seen::Nothing,
        };
        self.scratch.named.lock().children.insert(keeper.id.clone(), seen);
        Ok(child)
    }

    async fn create_first(&self, keeper: &Keeper<'_>, resource: &ApiResource) -> Result<(), Error> {
        // The root gets its finalizer before any create is sent.
        let had_finalizer = self.root.finalizers().contains(&self.children_finalizer());
        let is_alone =
            self.pass.memory.with(|known: &mut Known| known.attempted.insert(keeper.id.clone()))
                && !(self.pass.inherited && had_finalizer);
        if keeper.stored()?.is_none() && !self.hold_root(resource).await? {
            return Err(Error::Terminating);
        }
        let doubts = || self.pass.writer.doubts.load(Ordering::Relaxed);
        let before = doubts();
        keeper.provide().await?;
        if !is_alone || doubts() > before {
            self.note_create_in_doubt();
            if let Some(live) = self.live_metadata(resource, keeper.key()).await? {
                let marks = json!({"annotations": {IN_DOUBT: "true"}});
                self.mark(resource, &ObjectMeta { resource_version: None, ..live }, marks).await?;
            }
        }
        self.record_creation(&keeper.id).await?;
        self.pass.memory.with(|known: &mut Known| known.attempted.remove(&keeper.id));
        Ok(())
    }

    /// Mends the marks of a child that is on record. Someone else may have its name by now.
    async fn find_again(&self, keeper: &Keeper<'_>, may_be_hidden: bool) -> Result<(), Error> {
        let is_gone = || self.pass.memory.with(|known: &mut Known| known.gone.contains(&keeper.id));
        let found = match keeper.stored()? {
            None if may_be_hidden && !is_gone() => keeper.claim().await,
            _ => keeper.find().await.map(|()| true),
        };
        match found {
            Ok(true) => {}
            Ok(false) | Err(Error::Child { .. }) => {
                self.pass.memory.with(|known: &mut Known| known.gone.insert(keeper.id.clone()));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Lets go of a held child if the pass has succeeded and has seen its last state. One that holds
    /// up the deletion of its namespace goes anyhow: until that is gone, it may be that no pass can succeed.
    pub(super) async fn release(
        &self,
        child: &Object<Marks>,
        has_succeeded: bool,
    ) -> Result<(), Error> {
        let id = self.child_id(&child.collection.resource, &child.record.key());
        let seen = self.scratch.named.lock().children.get(&id).copied();
        // If the pass saw it alive, the next is about to see its last state.
        let is_stuck = child.is_terminating() && seen != Some(Seen::Alive);
        let is_due = has_succeeded && seen == Some(Seen::Ended);
        if is_due || (is_stuck && self.is_namespace_ending(child).await?) {
            self.record_creation(&id).await?;
            self.let_go(child, is_due).await?;
        }
        Ok(())
    }

    /// Asks with a dry run of a create, which needs no right to read namespaces. The root's own
    /// namespace takes the root with it, so that isn't asked about.
    async fn is_namespace_ending(&self, child: &Object<Marks>) -> Result<bool, Error> {
        let is_beside_root = self.key().namespace().is_some() && !self.is_far(child.namespace());
        if child.namespace().is_none() || is_beside_root {
            return Ok(false);
        }
        let resource = &child.collection.resource;
        let twin = json!(DynamicObject::new(child.name(), resource)).to_string();
        let params = PostParams { dry_run: true, field_manager: None };
        let request = collection(resource, child.namespace()).create(&params, twin.into());
        match self.send::<IgnoredAny>(request).await {
            Ok(_) => Ok(false),
            Err(error @ Error::Refused(_)) => Ok(is_for_ending_namespace(&error)),
            Err(error) => Err(error),
        }
    }

    /// Takes the finalizer off a child that was created once. If it `is_patient`, that waits until no
    /// late copy of the create can land: while the child has its name, the server refuses those.
    pub(super) async fn let_go(
        &self,
        child: &Object<Marks>,
        is_patient: bool,
    ) -> Result<(), Error> {
        let (resource, key) = (&child.collection.resource, child.record.key());
        let live = self.live_metadata(resource, &key).await?;
        let Some(live) = live.filter(|live| live.uid == Some(child.uid())) else { return Ok(()) };
        if self.claimed_standing(&resource.kind, &live).await? == Standing::Inherited {
            return Ok(());
        }
        let age = self.now().duration_since(child.created()).try_into().unwrap_or_default();
        let doubt = annotation(&live, IN_DOUBT).and(LATEST_LANDING.checked_sub(age));
        if let Some(left) = doubt.filter(|_| is_patient) {
            self.wake_after(left);
            return Ok(());
        }
        let Some(finalizers) = with_finalizer(&live, HOLD, false) else { return Ok(()) };
        let request = guarded(
            &collection(resource, key.namespace()),
            &key,
            &live,
            json!({"finalizers": finalizers}),
        );
        self.find::<IgnoredAny>(request).await.map(drop)
    }
}

/// Whether a Job or a pod has ended for good, as far as its view shows.
fn has_finished(child: &Value) -> bool {
    let mut conditions = child["status"]["conditions"].as_array().into_iter().flatten();
    let is_end = |found: &Value| {
        found["status"] == "True" && (found["type"] == "Complete" || found["type"] == "Failed")
    };
    match child["kind"].as_str() {
        Some("Job") => conditions.any(is_end),
        Some("Pod") => {
            child["status"]["phase"] == "Succeeded" || child["status"]["phase"] == "Failed"
        }
        _ => false,
    }
}
