//! What makes an object a root's child: an owner reference, or where none can reach, a label.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Resource,
    api::{ObjectMeta, PostParams},
    core::ApiResource,
};
use serde::Serialize;

use super::{Built, Context, collection};
use crate::{
    Error, Object, View,
    names::OWNER_LABEL,
    object::source::{AnySource, is_namespaced},
    types::settings::check_namespace,
};

/// Names the root of a child that has its uid in a label. A root that is restored from a backup has a
/// new uid, and knows its children by this. It is stored in clusters.
const ROOT: &str = "trueup.dev/root";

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

impl<K: View<Of = K> + Resource> Context<K> {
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
        self.mark_as_child(metadata, namespace.as_deref());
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
            metadata.annotations.get_or_insert_default().insert(ROOT.into(), self.root_name());
        } else {
            let owners = metadata.owner_references.get_or_insert_default();
            owners.retain(|owner| owner.uid != root.uid);
            owners.push(root);
        }
    }

    pub(crate) fn is_marked_as_child(&self, metadata: &ObjectMeta) -> bool {
        let root = self.pass.root.uid.to_string();
        match self.is_far(metadata.namespace.as_deref()) {
            true => owner_label(metadata) == Some(&root),
            false => controller(metadata).is_some_and(|owner| owner.uid == root),
        }
    }

    /// Whether an object has no controller, and no root's label but that of this root's predecessor.
    pub(crate) fn may_adopt(&self, metadata: &ObjectMeta) -> bool {
        let named = metadata.annotations.as_ref().and_then(|annotations| annotations.get(ROOT));
        metadata.deletion_timestamp.is_none()
            && controller(metadata).is_none()
            && (owner_label(metadata).is_none() || named == Some(&self.root_name()))
    }

    pub(crate) fn controls<V>(&self, object: &Object<V>) -> bool {
        let root = &self.pass.root.uid;
        match self.is_far(object.namespace()) {
            true => object.label(OWNER_LABEL) == Some(&root.to_string()),
            false => object.record.profile.controller() == Some(root),
        }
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

    /// The root's kind, group, key and cluster, which a restore from a backup keeps.
    fn root_name(&self) -> String {
        let resource = &self.pass.declaration.roots().resource;
        let kind = format!("{}.{}", resource.kind, resource.group);
        self.pass.cluster.id.describe(kind.trim_end_matches('.'), self.key())
    }
}

pub(super) fn name_of(child: &ObjectMeta) -> &str {
    child.name.as_deref().or(child.generate_name.as_deref()).unwrap_or_default()
}

fn owner_label(metadata: &ObjectMeta) -> Option<&String> {
    metadata.labels.as_ref()?.get(OWNER_LABEL)
}

fn controller(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}
