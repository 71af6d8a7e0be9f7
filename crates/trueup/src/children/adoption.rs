//! Adopting orphans that match the selector, and releasing children that no longer do.

use std::collections::HashSet;

use kube::{
    Resource, ResourceExt,
    api::{GetParams, Patch, PatchParams, PostParams},
    core::{PartialObjectMeta, Request},
};
use serde::{Serialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::json;

use super::Replicas;
use crate::{
    AnyContext, Error, Object, Selector, View, names,
    object::marks::{self, CHILD_OF, ROOT, SEAL},
    pass::{Kind, unless_gone},
};

impl<V: View> Replicas<V>
where
    V::Of: Resource<DynamicType = (), Scope: 'static> + Clone + Serialize + DeserializeOwned,
{
    /// Makes ownership agree with the selector. Returns `false` if the root turns out to be going.
    pub(super) async fn claim(&self, cx: &AnyContext) -> Result<bool, Error> {
        let Some(selector) = &self.selector else { return Ok(true) };
        if cx.is_far(self.home(cx)?.as_deref()) {
            let message = "replicas in another cluster or namespace can't be adopted";
            return Err(Error::permanent("InvalidSpec", message));
        }
        if self.reader(cx).selector()?.requirements().iter().any(|it| it.key == CHILD_OF) {
            let message =
                "`adopting` can't see orphans in `Source::children()`: read `Source::all()`";
            return Err(Error::permanent("InvalidSpec", message));
        }
        let is_stray = |child: &Object<V>| {
            !child.is_terminating() && !selector.matches_with(|key| child.label(key))
        };
        let strays: Vec<_> = cx.owned::<V>()?.into_iter().filter(is_stray).collect();
        if let Some(stray) = strays.first() {
            self.check_replaceable(cx, stray).await?;
        }
        for stray in &strays {
            release(cx, stray).await?;
        }

        self.catch_up_with_orphans(cx, selector).await?;
        let is_orphan =
            |child: &Object<V>| !child.is_terminating() && child.controller_uid().is_none();
        let orphans: Vec<_> =
            self.reader(cx).list(selector)?.into_iter().filter(is_orphan).collect();
        if !orphans.is_empty() && !root_is_live(cx).await? {
            return Ok(false);
        }
        for orphan in &orphans {
            adopt(cx, orphan).await?;
        }
        Ok(true)
    }

    pub(super) fn check_selected(&self, child: &V::Of) -> Result<(), Error> {
        match &self.selector {
            Some(selector) if !selector.matches(child.labels()) => {
                let reason = format!(
                    "doesn't match the selector {selector} once the server has admitted it"
                );
                Err(Error::child(&V::Of::kind(&()), &child.name_any(), &reason))
            }
            _ => Ok(()),
        }
    }

    /// The store may show another's children that a deletion has just let go. Before any is made in
    /// their place, the server is asked about them, until one of each owner's proves to be kept.
    async fn catch_up_with_orphans(
        &self,
        cx: &AnyContext,
        selector: &Selector,
    ) -> Result<(), Error> {
        if self.members(cx)?.len() >= self.count {
            return Ok(());
        }
        let (reader, mut keepers) = (self.reader(cx), HashSet::from([cx.owner_reference().uid]));
        for child in reader.list(selector)?.iter().filter(|child| !child.is_terminating()) {
            if child.controller_uid().is_some_and(|owner| !keepers.contains(&owner)) {
                reader.refresh(child.name()).await?;
                keepers.extend(reader.get(child.name())?.and_then(|child| child.controller_uid()));
            }
        }
        Ok(())
    }

    /// If admission spoils every new child's labels, releasing and replacing them would never end.
    async fn check_replaceable(&self, cx: &AnyContext, stray: &Object<V>) -> Result<(), Error> {
        let mut trial = self.template.clone();
        trial.meta_mut().name = Some(names::with_hash(cx.key().name(), "trial"));
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        match cx.send::<V::Of>(cx.creation(&Kind::of::<V::Of>(), trial, &dry_run)?).await {
            Ok(mut trial) => {
                trial.meta_mut().name = Some(stray.name().to_owned());
                self.check_selected(&trial)
            }
            // No replacement can be made either, so nothing can pile up.
            Err(error) if matches!(error.code(), Some(403 | 422)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// Asks the server. The orphans may be this very root's, let go by a deletion that the watch has
/// yet to show, and adopting them would have them collected.
pub(super) async fn root_is_live(cx: &AnyContext) -> Result<bool, Error> {
    let request = cx.pass.roots().get_metadata(cx.key().name(), &GetParams::default());
    match cx.pass.send::<PartialObjectMeta>(request).await {
        Ok(root) => {
            Ok(root.metadata.uid == cx.root.meta().uid
                && root.metadata.deletion_timestamp.is_none())
        }
        Err(error) => unless_gone(error).map(|()| false),
    }
}

async fn adopt<V>(cx: &AnyContext, orphan: &Object<V>) -> Result<(), Error>
where
    V: View<Of: Resource<DynamicType = ()>>,
{
    // An apply adds to the owners of any kind, and the server refuses a second controller. Under a
    // shared field manager, one root's apply would replace another's reference instead.
    let manager = cx.adoption_manager();
    let seal = marks::seal(&V::Of::kind(&()), orphan.namespace(), orphan.name());
    let patch = Patch::Apply(json!({
        "apiVersion": V::Of::api_version(&()),
        "kind": V::Of::kind(&()),
        "metadata": {
            "name": orphan.name(),
            "uid": orphan.uid(),
            "annotations": {ROOT: cx.pass.root_name(), SEAL: seal},
            "ownerReferences": [cx.owner_reference()],
        },
    }));
    let request =
        collection(orphan).patch(orphan.name(), &PatchParams::apply(&manager).force(), &patch);
    cx.send::<IgnoredAny>(request).await.map(drop).or_else(unless_gone)
}

async fn release<V>(cx: &AnyContext, child: &Object<V>) -> Result<(), Error>
where
    V: View<Of: Resource<DynamicType = ()>>,
{
    let (resource, root) = (&child.collection.resource, cx.owner_reference().uid);
    let live = cx.live_metadata(resource, &child.record.key()).await?;
    let Some(live) = live.filter(|live| live.uid == Some(child.uid())) else { return Ok(()) };
    let owners = live.owner_references.iter().flatten().filter(|owner| owner.uid != root);
    let marks =
        json!({"annotations": {ROOT: null, SEAL: null}, "ownerReferences": Vec::from_iter(owners)});
    cx.mark(resource, &live, marks).await
}

fn collection<V: View<Of: Resource<DynamicType = ()>>>(object: &Object<V>) -> Request {
    Request::new(V::Of::url_path(&(), object.namespace()))
}
