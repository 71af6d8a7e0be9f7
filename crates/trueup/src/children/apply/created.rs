//! Children that are created exactly once.
//!
//! Such a child is born with a finalizer, so it can't vanish before the root has a record of it. The
//! root has one too, so it can't vanish before that of the child has come off.

use kube::{
    Resource,
    api::{DynamicObject, ObjectMeta, Patch, PatchParams, PostParams},
    core::PartialObjectMeta,
};
use serde::{Serialize, de::IgnoredAny};
use serde_json::json;

use super::{Marks, Options, child::Wanted, refusal, view::HOLD};
use crate::{
    Context, Error, Object, View, names,
    pass::{collection, with_finalizer},
};

/// With a hash, the root's annotation that says that a child has been made. It is stored in clusters.
const RECORD: &str = "created.trueup.dev/";

impl<K: View<Of = K> + Resource> Context<K> {
    /// Creates a child exactly once, and never again under that name: a Job stays done after it has
    /// been collected. It is never changed or pruned. Declare its kind with
    /// [`Controller::owns`](crate::Controller::owns).
    ///
    /// Returns the child as a recorded read, or `None` once it is gone. When it is deleted, a
    /// finalizer keeps it until a pass has seen its last state and has returned `Ok`, or until its
    /// namespace is being deleted. To remember how it ended, use [`merge_status`](Self::merge_status).
    pub async fn create_once<V: View>(
        &self,
        manifest: impl Serialize,
    ) -> Result<Option<Object<V>>, Error> {
        let (wanted, options) =
            (Wanted::new::<V>(self, serde_json::to_value(manifest))?, Options::default());
        let (keeper, key) = (wanted.keeper(&options), self.record_key(&wanted.id));
        self.remember_finalizer(&self.children_finalizer());
        let root = self.current_root()?.ok_or(Error::Terminating)?;
        if !has_record(root.meta(), &key) {
            if keeper.current()?.is_none() {
                keeper.check_selected()?;
                if !self.hold_root().await? {
                    return Err(Error::Terminating);
                }
                keeper.create_if_absent(Some(HOLD)).await?;
            }
            self.record_creation(&wanted.id).await?;
        }
        wanted.read()
    }

    async fn record_creation(&self, id: &str) -> Result<(), Error> {
        let key = self.record_key(id);
        let edit = |root: &ObjectMeta| {
            Ok((!has_record(root, &key)).then(|| json!({"annotations": {&key: id}})))
        };
        self.edit_metadata(edit).await.map(drop)
    }

    pub(super) async fn record_and_let_go(
        &self,
        id: &str,
        child: &Object<Marks>,
    ) -> Result<(), Error> {
        self.record_creation(id).await?;
        self.let_go(child).await
    }

    /// Asks with a dry run of a create, which needs no right to read namespaces. The root's own
    /// namespace takes the root with it, so that isn't asked about.
    pub(super) async fn is_namespace_ending(&self, child: &Object<Marks>) -> Result<bool, Error> {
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
            Err(error @ Error::Refused(_)) => Ok(refusal::is_for_ending_namespace(&error)),
            Err(error) => Err(error),
        }
    }

    /// Takes the finalizer off a child that was created once.
    pub(super) async fn let_go(&self, child: &Object<Marks>) -> Result<(), Error> {
        let objects = collection(&child.collection.resource, child.namespace());
        let request = objects.get_metadata(child.name(), &Default::default());
        let release = async {
            let live = self.send::<PartialObjectMeta>(request).await?.metadata;
            let finalizers =
                with_finalizer(&live, HOLD, false).filter(|_| live.uid == Some(child.uid()));
            let Some(finalizers) = finalizers else { return Ok(()) };
            let patch = json!({"metadata": {"resourceVersion": live.resource_version, "finalizers": finalizers}});
            let request =
                objects.patch(child.name(), &PatchParams::default(), &Patch::Merge(patch));
            self.send::<IgnoredAny>(request).await.map(drop)
        };
        release.await.or_else(|error| if error.code() == Some(404) { Ok(()) } else { Err(error) })
    }

    /// A copy of the root under another name has the annotations, and none of the children.
    fn record_key(&self, id: &str) -> String {
        format!("{RECORD}{}", names::hash(format!("{} {id}", self.key())))
    }
}

fn has_record(root: &ObjectMeta, key: &str) -> bool {
    root.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(key))
}
