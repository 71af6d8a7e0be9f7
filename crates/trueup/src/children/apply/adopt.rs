//! Taking over an object that has a child's name, and no controller or not the source's labels.

use kube::{
    Resource, ResourceExt,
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

    /// Gives the manifest's labels to an object under its name that the source's selector hides, if
    /// it is the root's or is to be adopted. Returns whether there was one.
    pub async fn bring_into_source(&self) -> Result<bool, Error> {
        let (cx, selector) = (self.cx, self.reader().selector()?);
        if selector.selects_all() {
            return Ok(false);
        }
        let request = self.manifest.collection.get_metadata(self.name(), &Default::default());
        let live = match cx.send::<PartialObjectMeta>(request).await {
            Ok(live) if !selector.matches(live.labels()) => live.metadata,
            Err(error) if error.code() != Some(404) => return Err(error),
            _ => return Ok(false),
        };
        if !(cx.is_marked_as_child(&live) || self.options.adopt && cx.may_adopt(&live)) {
            let root = cx.owner_reference().kind;
            let reason = format!(
                "already exists outside its source's selector, {selector}, and doesn't belong to this {root}"
            );
            return Err(Error::child(self.kind(), self.name(), &reason));
        }
        let labels = &self.manifest.fields["metadata"]["labels"];
        let metadata = json!({"resourceVersion": live.resource_version, "labels": labels});
        self.send_patch(json!({"metadata": metadata})).await?;
        Ok(true)
    }
}
