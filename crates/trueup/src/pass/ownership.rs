//! What makes an object a root's child: an owner reference, or in another cluster a label.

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
};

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
    /// A reference that makes the root an object's controller. It is of no use in another cluster,
    /// whose garbage collector would take the root for gone.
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
        let name = metadata.name.clone().or(metadata.generate_name.clone()).unwrap_or_default();
        metadata.namespace = self.namespace_for(kind, &name, metadata.namespace.as_deref())?;
        self.mark_as_child(metadata);
        self.check_collectable(kind, &name, metadata)?;
        let collection = collection(&kind.resource, metadata.namespace.as_deref());
        Ok(collection.create(params, serde_json::to_vec(&child)?))
    }

    pub(crate) fn mark_as_child(&self, metadata: &mut ObjectMeta) {
        let root = self.owner_reference();
        if self.remote.is_some() {
            metadata.labels.get_or_insert_default().insert(OWNER_LABEL.into(), root.uid);
        } else {
            let owners = metadata.owner_references.get_or_insert_default();
            owners.retain(|owner| owner.uid != root.uid);
            owners.push(root);
        }
    }

    pub(crate) fn is_marked_as_child(&self, metadata: &ObjectMeta) -> bool {
        let root = self.pass.root.uid.to_string();
        match self.remote {
            Some(_) => {
                metadata.labels.as_ref().and_then(|labels| labels.get(OWNER_LABEL)) == Some(&root)
            }
            None => {
                let mut owners = metadata.owner_references.iter().flatten();
                owners.any(|owner| owner.uid == root && owner.controller == Some(true))
            }
        }
    }

    pub(crate) fn controls<V>(&self, object: &Object<V>) -> bool {
        let root = &self.pass.root.uid;
        match self.remote {
            Some(_) => object.label(OWNER_LABEL) == Some(&root.to_string()),
            None => object.record.profile.controller() == Some(root),
        }
    }

    /// The namespace in which a child of the root can live. The garbage collector would take an
    /// owner in another namespace for a missing one, and delete the child.
    pub(crate) fn namespace_for(
        &self,
        kind: &Kind,
        name: &str,
        asked: Option<&str>,
    ) -> Result<Option<String>, Error> {
        let (bound, label) =
            (self.key().namespace().filter(|_| self.remote.is_none()), &kind.resource.kind);
        let chosen = asked.or(self.key().namespace());
        match bound {
            Some(bound) if !kind.namespaced || chosen != Some(bound) => Err(Error::child(
                label,
                name,
                &format!("must be in its owner's namespace, {bound}"),
            )),
            _ if !kind.namespaced => Ok(None),
            _ => chosen
                .map(|chosen| Some(chosen.into()))
                .ok_or_else(|| Error::NoNamespace { kind: label.clone() }),
        }
    }
}
