//! One child, as the reconciler wants it.

use kube::{
    api::ObjectMeta,
    core::{ApiResource, Request},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    applied_fields::{self, AppliedFields},
    kinds::Kind,
};
use crate::{
    AnyContext, Error, Key,
    names::{self, OWNER_LABEL},
    object::{
        marks::{CHILD_OF, Marks, ROLE, ROOT, SEAL, annotation},
        source::AnySource,
    },
    pass,
};

/// The annotations that say which manifest a child comes from. They are stored in clusters.
pub const HASH: &str = "trueup.dev/applied";
pub const PAST: &str = "trueup.dev/applied-fields";
/// The hash of a manifest for which the child was replaced in vain, and the server's refusal.
pub const REFUSED: &str = "trueup.dev/refused";
const ANNOTATIONS: [&str; 7] = [HASH, PAST, REFUSED, ROLE, ROOT, SEAL, "trueup.dev/applier"];

pub struct Manifest {
    pub collection: Request,
    pub key: Key,
    pub kind: Kind,
    pub hash: String,
    /// What the manifest sets, without the object's identity or the runtime's marks.
    pub fields: Value,
}

impl Manifest {
    pub fn new(cx: &AnyContext, source: &AnySource, manifest: Value) -> Result<Self, Error> {
        let resource = &source.resource;
        let mut fields = match manifest {
            Value::Object(fields) => fields,
            other => Map::deserialize(other)?,
        };
        fields.retain(|field, _| !matches!(field.as_str(), "apiVersion" | "kind" | "status"));
        let given =
            ObjectMeta::deserialize(fields.remove("metadata").unwrap_or_else(|| json!({})))?;
        let name = given
            .name
            .clone()
            .filter(|name| !name.is_empty())
            .ok_or_else(|| Error::child(&resource.kind, "", "needs a name"))?;
        let namespace = cx.namespace_of(&pass::Kind::of_source(source), &given)?;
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
        fields.sort_all_objects();
        let hash = names::hash(fields.to_string());

        // A manifest that was copied from a child would bring that child's marks along.
        remove_marks(&mut fields);
        let kind = Kind::of(&resource.group, &resource.kind);
        kind.normalize(&mut fields)
            .map_err(|reason| Error::child(&resource.kind, &name, &reason))?;
        let collection = pass::collection(resource, namespace.as_deref());
        let key = Key::namespaced(namespace.as_deref().unwrap_or_default(), &name);
        Ok(Self { collection, key, kind, hash, fields })
    }

    /// Whether the child was last written from this manifest.
    pub fn has_made(&self, child: &Marks) -> bool {
        child.last.as_ref().is_some_and(|last| last.hash.as_deref() == Some(&self.hash))
    }

    /// Whether, besides, nobody has changed what it sets.
    pub fn is_met_by(&self, child: &Marks) -> bool {
        self.has_made(child)
            && child
                .last
                .as_ref()
                .is_some_and(|last| last.covers(|| self.kind.repairable(&self.fields)))
    }

    /// Whether an object comes from this manifest but for a Secret's values, whichever uid its root
    /// had. The hash depends on that uid, and the digest doesn't.
    pub fn has_digest_of(&self, live: &ObjectMeta) -> bool {
        let (ours, theirs) = (self.digest(), annotation(live, PAST).unwrap_or_default());
        annotation(live, HASH).is_some_and(|hash| ours.replacen(&self.hash, hash, 1) == theirs)
    }

    /// The value of [`PAST`].
    pub fn digest(&self) -> String {
        AppliedFields::of(&self.kind.without_secrets(&self.fields), applied_fields::MOST_STORED)
            .encode(&self.hash)
    }
}

/// `fields` as a whole object.
pub fn identified(resource: &ApiResource, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = resource.api_version.as_str().into();
    fields["kind"] = resource.kind.as_str().into();
    fields["metadata"]["name"] = name.into();
    fields
}

/// The part of a stored object that a manifest or a mark can set.
pub fn settable(object: &Value) -> Value {
    let fields = object.as_object().into_iter().flatten();
    let fields =
        fields.filter(|(name, _)| !["apiVersion", "kind", "status"].contains(&name.as_str()));
    let mut fields: Map<_, _> = fields.map(|(name, value)| (name.clone(), value.clone())).collect();
    let copy = |name| {
        let value = object["metadata"].get(name)?;
        (value.is_object() || value.is_array()).then(|| (name, value.clone()))
    };
    let kept = ["labels", "annotations", "finalizers"];
    fields.insert("metadata".into(), kept.into_iter().filter_map(copy).collect());
    fields.into()
}

pub fn remove_marks(fields: &mut Value) {
    let Some(metadata) = fields["metadata"].as_object_mut() else { return };
    metadata.remove("ownerReferences");
    for (field, marks) in
        [("annotations", &ANNOTATIONS[..]), ("labels", &[CHILD_OF, OWNER_LABEL, SEAL])]
    {
        if let Some(Value::Object(map)) = metadata.get_mut(field) {
            map.retain(|name, _| !marks.contains(&name.as_str()));
            if map.is_empty() {
                metadata.remove(field);
            }
        }
    }
}
