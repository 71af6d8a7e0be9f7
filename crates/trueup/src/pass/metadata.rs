//! Reading and changing metadata beside other writers.

use kube::{
    api::{ObjectMeta, Patch, PatchParams},
    core::{ApiResource, PartialObjectMeta, Request},
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{AnyContext, Built, collection};
use crate::{Error, Key};

/// How many conflicts in a row one call rides out. After each, the store has the newer root.
const CONFLICTS: u32 = 5;

impl AnyContext {
    /// Asks the server for any object's metadata. `None` if there is no such object.
    pub(crate) async fn live_metadata(
        &self,
        resource: &ApiResource,
        key: &Key,
    ) -> Result<Option<ObjectMeta>, Error> {
        let request =
            collection(resource, key.namespace()).get_metadata(key.name(), &Default::default());
        Ok(self.find::<PartialObjectMeta>(request).await?.map(|live| live.metadata))
    }

    /// Sends the merge patch that `edit` makes of the root's latest metadata, guarded by that
    /// version. `None` from `edit` leaves it alone. Returns whether the root was there.
    pub(crate) async fn edit_metadata(
        &self,
        mut edit: impl FnMut(&ObjectMeta) -> Result<Option<Value>, Error>,
    ) -> Result<bool, Error> {
        let _alone = self.scratch.editing.lock().await;
        let (mut conflicts, mut doubt) = (0, None);
        loop {
            let Some(root) = self.current_root()? else { return Ok(false) };
            let Some(patch) = edit(root.meta())? else { return Ok(true) };
            doubt.take().map_or(Ok(()), Err)?;
            let request = guarded(&self.pass.roots(), self.key(), root.meta(), patch);
            match self.pass.send::<IgnoredAny>(request).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) && conflicts < CONFLICTS => {
                    conflicts += 1
                }
                // The store has been brought level, and may show that the write landed.
                Err(error @ Error::InDoubt { .. }) => doubt = Some(error),
                result => return result.map(|_| true),
            }
        }
    }
}

/// A merge patch of an object's metadata, which succeeds only on the version that `seen` has.
pub fn guarded(objects: &Request, key: &Key, seen: &ObjectMeta, mut patch: Value) -> Built {
    patch["resourceVersion"] = json!(seen.resource_version);
    objects.patch(key.name(), &PatchParams::default(), &Patch::Merge(json!({"metadata": patch})))
}

/// The finalizers with or without `name`, unless they are so already.
pub fn with_finalizer(metadata: &ObjectMeta, name: &str, wanted: bool) -> Option<Vec<String>> {
    let all = metadata.finalizers.iter().flatten().cloned();
    let (ours, mut others): (Vec<_>, Vec<_>) = all.partition(|finalizer| finalizer == name);
    others.extend(wanted.then(|| name.into()));
    (ours.is_empty() == wanted).then_some(others)
}
