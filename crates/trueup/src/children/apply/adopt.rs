//! Taking over an object that has a child's name and no controller.

use kube::{
    Resource,
    api::{ObjectMeta, Patch, PatchParams},
    core::PartialObjectMeta,
};
use serde::de::IgnoredAny;
use serde_json::json;

use super::Keeper;
use crate::{Error, View, children::adoption};

impl<K: View<Of = K> + Resource, T: Resource + 'static> Keeper<'_, K, T> {
    /// Leaves alone whatever is someone else's, for the caller to report.
    pub async fn adopt(&self) -> Result<(), Error> {
        let (cx, collection) = (self.cx, &self.manifest.collection);
        let stored = self.reader().get(self.name())?;
        if stored.is_none_or(|object| cx.controls(&object) || object.controller_uid().is_some()) {
            return Ok(());
        }
        let request = collection.get_metadata(self.name(), &Default::default());
        let mut live = match cx.send::<PartialObjectMeta>(request).await {
            Ok(live) if cx.may_adopt(&live.metadata) => live.metadata,
            Err(error) if error.code() != Some(404) => return Err(error),
            _ => return self.reader().refresh(self.name()).await,
        };
        if !adoption::root_is_live(cx).await? {
            return Err(Error::Terminating);
        }
        let mut marks = ObjectMeta {
            resource_version: live.resource_version.take(),
            owner_references: live.owner_references.take(),
            ..ObjectMeta::default()
        };
        cx.mark_as_child(&mut marks, self.manifest.key.namespace());
        let params =
            PatchParams { field_manager: Some(adoption::manager(cx)), ..Default::default() };
        let request =
            collection.patch(self.name(), &params, &Patch::Merge(json!({"metadata": marks})));
        cx.send::<IgnoredAny>(request).await?;
        let kind = self.kind();
        cx.event("Adopted", &format!("{kind} {:?} had no controller, and is adopted", self.name()))
            .await;
        Ok(())
    }
}
