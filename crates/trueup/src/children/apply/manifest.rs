//! One child, as the reconciler wants it.

use kube::{
    Resource,
    api::ObjectMeta,
    core::{Request, TypeMeta},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    Applied,
    kinds::Kind,
    past::{self, Past},
};
use crate::{Context, Error, Key, View, names, object::managed, pass};

/// The annotations that `apply` adds. They are stored in clusters.
pub const HASH: &str = "trueup.dev/applied";
pub const PAST: &str = "trueup.dev/applied-fields";
pub const APPLIER: &str = "trueup.dev/applier";

pub struct Manifest {
    pub collection: Request,
    pub key: Key,
    pub kind: Kind,
    pub types: TypeMeta,
    pub hash: String,
    /// What the manifest sets, without the object's identity or `apply`'s annotations.
    pub fields: Value,
}

impl Manifest {
    pub fn new<K: View<Of = K> + Resource>(
        cx: &Context<K>,
        of: &pass::Kind,
        manifest: impl Serialize,
    ) -> Result<Self, Error> {
        let resource = &of.resource;
        let mut fields: Map<String, Value> =
            serde_json::from_value(serde_json::to_value(manifest)?)?;
        fields.retain(|field, _| !matches!(field.as_str(), "apiVersion" | "kind" | "status"));
        let given =
            ObjectMeta::deserialize(fields.remove("metadata").unwrap_or_else(|| json!({})))?;
        let name = given
            .name
            .clone()
            .filter(|name| !name.is_empty())
            .ok_or_else(|| Error::child(&resource.kind, "", "needs a name"))?;
        let namespace = cx.namespace_of(of, &given)?;
        // An empty collection would make every apply to a custom resource a new version.
        let mut metadata = ObjectMeta {
            labels: given.labels.filter(|labels| !labels.is_empty()),
            annotations: given.annotations.filter(|annotations| !annotations.is_empty()),
            finalizers: given.finalizers.filter(|finalizers| !finalizers.is_empty()),
            ..ObjectMeta::default()
        };
        cx.mark_as_child(&mut metadata, namespace.as_deref());
        fields.insert("metadata".into(), serde_json::to_value(metadata)?);
        let mut fields = Value::Object(fields);
        let hash = hash(&mut fields);

        // A manifest that was copied from a child would bring that child's marks along.
        remove_marks(&mut fields);
        let kind = Kind::of(&resource.group, &resource.kind);
        kind.normalize(&mut fields)
            .map_err(|reason| Error::child(&resource.kind, &name, &reason))?;
        let collection = pass::collection(resource, namespace.as_deref());
        let key = Key::namespaced(namespace.as_deref().unwrap_or_default(), &name);
        let types =
            TypeMeta { api_version: resource.api_version.clone(), kind: resource.kind.clone() };
        Ok(Self { collection, key, kind, types, hash, fields })
    }

    pub fn is_met_by<T>(&self, child: &Applied<T>) -> bool {
        child.last.as_ref().is_some_and(|last| {
            last.hash.as_ref() == Some(&self.hash)
                && managed::covers(last.fields.as_ref(), &self.kind.repairable(&self.fields))
        })
    }

    /// `fields`, with the annotations that say that they come from this manifest.
    pub fn marked(&self, mut fields: Value, applier: Option<&str>) -> Value {
        let annotations = &mut fields["metadata"]["annotations"];
        annotations[HASH] = self.hash.as_str().into();
        // Admission seldom edits a kind that is only data.
        if self.fields.get("spec").is_some() {
            annotations[PAST] = Past::of(&self.fields, past::MOST_STORED).encode(&self.hash).into();
        }
        if let Some(applier) = applier {
            annotations[APPLIER] = applier.into();
        }
        fields
    }

    /// `fields` as a whole object.
    pub fn identified(&self, mut fields: Value) -> Value {
        fields["apiVersion"] = self.types.api_version.as_str().into();
        fields["kind"] = self.types.kind.as_str().into();
        fields["metadata"]["name"] = self.key.name().into();
        fields
    }
}

/// The value of [`HASH`] for these fields, which it sorts.
pub fn hash(fields: &mut Value) -> String {
    fields.sort_all_objects();
    names::hash(fields.to_string())
}

/// The part of a stored object that a manifest can set.
pub fn settable(object: &Value) -> Value {
    let fields = object.as_object().into_iter().flatten();
    let fields =
        fields.filter(|(name, _)| !["apiVersion", "kind", "status"].contains(&name.as_str()));
    let mut fields: Map<_, _> = fields.map(|(name, value)| (name.clone(), value.clone())).collect();
    let kept = ["labels", "annotations", "finalizers", "ownerReferences"];
    let copy = |name| {
        Some((
            name,
            object["metadata"]
                .get(name)
                .filter(|value| value.is_object() || value.is_array())?
                .clone(),
        ))
    };
    fields.insert("metadata".into(), kept.into_iter().filter_map(copy).collect());
    fields.into()
}

pub fn remove_marks(fields: &mut Value) {
    let Some(metadata) = fields["metadata"].as_object_mut() else { return };
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.retain(|name, _| ![HASH, PAST, APPLIER].contains(&name.as_str()));
        if annotations.is_empty() {
            metadata.remove("annotations");
        }
    }
}
