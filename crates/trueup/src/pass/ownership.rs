//! What makes an object a root's child: an owner reference, or where none can reach, a label.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Resource,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
    core::ApiResource,
};
use serde::{Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{AnyContext, Built, Pass, collection};
use crate::{
    Error, Object,
    names::OWNER_LABEL,
    object::marks::{self, CHILD_OF, ROLE, ROOT, SEAL, annotation, is_sealed, label},
    object::{
        Record,
        source::{AnySource, is_namespaced},
    },
    types::settings::check_namespace,
};

/// With the root's uid, the field manager that makes an object its child. It is stored in clusters.
pub const ADOPTION_MANAGER: &str = "trueup-adoption-";

/// What an object is to a root.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Child,
    /// It bears the root's name, and has lost its owner or had an earlier root of that name.
    Lost,
    /// The same, in a member cluster. That root may be alive in another home, as in a restore drill.
    Inherited,
    /// Nobody controls it, so it may be adopted.
    Free,
    Taken,
}

/// A kind of child.
pub struct Kind {
    pub resource: ApiResource,
    namespaced: bool,
}

impl Kind {
    pub fn of<T: Resource<DynamicType = (), Scope: 'static>>() -> Self {
        Self { resource: ApiResource::erase::<T>(&()), namespaced: is_namespaced::<T>() }
    }

    pub(crate) fn of_source(source: &AnySource) -> Self {
        Self { resource: source.resource.clone(), namespaced: source.namespaced }
    }
}

impl Pass {
    /// Whether the object has the root as its controller, or in its own labels.
    pub fn controls<V>(&self, object: &Object<V>) -> bool {
        let is_its = |seal| {
            let kind = &object.collection.resource.kind;
            marks::is_seal_of(seal, kind, object.namespace(), object.name())
        };
        match object.record.profile.controller() {
            Some(controller) => *controller == self.root.uid,
            None => {
                object.label(OWNER_LABEL).is_some_and(|owner| self.root.uid == owner.into())
                    && object.label(SEAL).is_none_or(is_its)
            }
        }
    }

    /// Whether the object has no controller, and its own marks name the root.
    pub fn is_named_by(&self, record: &Record) -> bool {
        record.profile.root.as_ref().is_some_and(|root| *root == self.root_name())
    }

    pub(super) fn note_if_lost<V>(&self, object: &Object<V>) {
        if object.record.profile.root.is_some()
            && !self.controls(object)
            && self.is_named_by(&object.record)
        {
            let found = (object.collection.clone(), object.record.clone());
            self.lost.lock().insert(object.uid(), found);
        }
    }

    /// The root's kind, group, key and cluster, which a restore from a backup keeps.
    pub fn root_name(&self) -> String {
        self.cluster.id.describe(&marks::kind_name(&self.declaration.roots().resource), &self.key)
    }

    /// A line of the `trueup` command about the root.
    pub fn command(&self, verb: &str) -> String {
        let (resource, key) = (&self.declaration.roots().resource, &self.key);
        let kind = format!("{}.{}", resource.plural, resource.group);
        let namespace =
            key.namespace().map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
        format!("trueup {verb} {}/{}{namespace}", kind.trim_end_matches('.'), key.name())
    }
}

impl AnyContext {
    /// A reference that makes the root an object's controller. It is of no use in another cluster or
    /// namespace, where the garbage collector would take the root for gone.
    pub fn owner_reference(&self) -> OwnerReference {
        let resource = &self.pass.declaration.roots().resource;
        OwnerReference {
            api_version: resource.api_version.clone(),
            kind: resource.kind.clone(),
            name: self.key().name().to_owned(),
            uid: self.pass.root.uid.to_string(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }

    /// The request that creates `child`. It is a fraction of the size of the child, which it outlives.
    pub(crate) fn creation<T>(
        &self,
        kind: &Kind,
        mut child: T,
        params: &PostParams,
    ) -> Result<Built, Error>
    where
        T: Resource + Serialize,
    {
        let metadata = child.meta_mut();
        let namespace = self.namespace_of(kind, metadata)?;
        let (label, home) = (&kind.resource.kind, namespace.as_deref());
        let seal = match metadata.name.as_deref().filter(|name| !name.is_empty()) {
            Some(name) => marks::seal(label, home, name),
            None => marks::seal_of_prefix(label, home, name_of(metadata)),
        };
        self.mark_as_child(metadata, home);
        let annotations = metadata.annotations.get_or_insert_default();
        // It may be a copy of another child.
        annotations.retain(|key, _| key != ROLE && key != SEAL);
        annotations.insert(ROOT.into(), self.pass.root_name());
        let marks =
            if self.is_far(home) { metadata.labels.get_or_insert_default() } else { annotations };
        marks.insert(SEAL.into(), seal);
        self.label_as_child(metadata, &kind.resource);
        metadata.namespace = namespace;
        self.check_collectable(kind, metadata)?;
        let collection = collection(&kind.resource, metadata.namespace.as_deref());
        Ok(collection.create(params, serde_json::to_vec(&child)?))
    }

    /// Whether a child in this namespace, or in none, is out of an owner reference's reach.
    pub(crate) fn is_far(&self, namespace: Option<&str>) -> bool {
        self.remote.is_some() || self.key().namespace().is_some_and(|own| namespace != Some(own))
    }

    pub(crate) fn mark_as_child(&self, metadata: &mut ObjectMeta, namespace: Option<&str>) {
        let root = self.owner_reference();
        if self.is_far(namespace) {
            metadata.labels.get_or_insert_default().insert(OWNER_LABEL.into(), root.uid);
            metadata.annotations.get_or_insert_default().insert(ROOT.into(), self.pass.root_name());
        } else {
            let owners = metadata.owner_references.get_or_insert_default();
            owners.retain(|owner| owner.uid != root.uid);
            owners.push(root);
        }
    }

    /// Adds the label by which a source of children selects, if the controller has one of this resource.
    pub(crate) fn label_as_child(&self, metadata: &mut ObjectMeta, resource: &ApiResource) {
        if let Some(value) = self.pass.declaration.child_label(resource) {
            metadata.labels.get_or_insert_default().insert(CHILD_OF.into(), value.into());
        }
    }

    /// The merge patch of an object's metadata that makes it the root's, by reference or by label.
    pub(crate) fn ownership(&self, live: &ObjectMeta, by_reference: bool) -> Value {
        let (root, mut owners) =
            (self.owner_reference(), live.owner_references.clone().unwrap_or_default());
        owners.retain(|owner| owner.uid != root.uid);
        let labels = match by_reference {
            true => json!({OWNER_LABEL: null, SEAL: null}),
            false => json!({OWNER_LABEL: root.uid}),
        };
        owners.extend(by_reference.then_some(root));
        json!({"labels": labels, "ownerReferences": (!owners.is_empty()).then_some(owners)})
    }

    /// Sends a merge patch of a child's metadata, which succeeds only on the version that `live` has.
    pub(crate) async fn mark(
        &self,
        resource: &ApiResource,
        live: &ObjectMeta,
        mut marks: Value,
    ) -> Result<(), Error> {
        marks["resourceVersion"] = json!(live.resource_version);
        let params =
            PatchParams { field_manager: Some(self.adoption_manager()), ..Default::default() };
        let patch = Patch::Merge(json!({"metadata": marks}));
        let request =
            collection(resource, live.namespace.as_deref()).patch(name_of(live), &params, &patch);
        self.send::<IgnoredAny>(request).await.map(drop)
    }

    pub(crate) fn adoption_manager(&self) -> String {
        format!("{ADOPTION_MANAGER}{}", self.pass.root.uid)
    }

    pub(crate) fn standing(&self, kind: &str, object: &ObjectMeta) -> Standing {
        let root = self.pass.root.uid.to_string();
        let names_root = annotation(object, ROOT) == Some(&self.pass.root_name());
        match (controller(object), label(object, OWNER_LABEL)) {
            (Some(controller), _) if controller.uid == root => Standing::Child,
            (Some(_), _) => Standing::Taken,
            _ if is_sealed(kind, object) == Some(false) => Standing::Free,
            (_, Some(owner)) if owner == root => Standing::Child,
            (_, None) if names_root => Standing::Lost,
            (_, None) => Standing::Free,
            _ if !names_root => Standing::Taken,
            _ if self.remote.is_some() => Standing::Inherited,
            _ => Standing::Lost,
        }
    }

    /// As [`standing`](Self::standing), where a person's claim makes what is inherited lost.
    pub(crate) async fn claimed_standing(
        &self,
        kind: &str,
        object: &ObjectMeta,
    ) -> Result<Standing, Error> {
        Ok(match self.standing(kind, object) {
            Standing::Inherited if self.is_claimed().await? => Standing::Lost,
            standing => standing,
        })
    }

    /// Why an inherited child isn't changed.
    pub(crate) fn inherited(&self, kind: &str, name: &str) -> Error {
        let (place, claim) = (self.target().id.suffix(), self.pass.command("claim"));
        let reason = format!(
            "was made{place} by another root of this name, which may be using it still. If it isn't, run `{claim}`"
        );
        Error::child(kind, name, &reason)
    }

    /// The namespace in which a child with this metadata lives, if it may.
    pub(crate) fn namespace_of(
        &self,
        kind: &Kind,
        child: &ObjectMeta,
    ) -> Result<Option<String>, Error> {
        let label = &kind.resource.kind;
        let asked = child.namespace.as_deref().filter(|namespace| !namespace.is_empty());
        let may_leave =
            || self.remote.is_some() || self.pass.declaration.crosses_namespaces(&kind.resource);
        match (asked, self.key().namespace()) {
            _ if !kind.namespaced => Ok(None),
            (Some(asked), Some(own)) if asked != own && !may_leave() => {
                let reason = format!(
                    "must be in its owner's namespace, {own}, as its source is not `across_namespaces`"
                );
                Err(Error::child(label, name_of(child), &reason))
            }
            (Some(asked), _) if let Err(reason) = check_namespace(asked) => {
                Err(Error::child(label, name_of(child), &format!("can't be made: {reason}")))
            }
            (Some(chosen), _) | (None, Some(chosen)) => Ok(Some(chosen.into())),
            (None, None) => Err(Error::NoNamespace { kind: label.clone() }),
        }
    }
}

pub(super) fn name_of(child: &ObjectMeta) -> &str {
    child
        .name
        .as_deref()
        .filter(|name| !name.is_empty())
        .or(child.generate_name.as_deref())
        .unwrap_or_default()
}

fn controller(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}
