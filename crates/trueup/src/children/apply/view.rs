//! The view through which `apply` sees its children.

use std::{fmt, marker::PhantomData};

use kube::{
    Resource,
    core::{DynamicObject, PartialObjectMeta},
};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;
use smol_str::SmolStr;

use crate::{
    View,
    object::managed::{self, APPLY_MANAGER},
};

/// The finalizer of a child that is made once. It is stored in clusters.
pub const HOLD: &str = "trueup.dev/created-once";

/// The kind of the children that are applied one at a time, which only their source knows.
pub type AnyKind = PartialObjectMeta<DynamicObject>;
pub type Marks = Applied<AnyKind>;

/// What [`Context::apply`](crate::Context::apply) needs to know of a `K`: what was last applied to
/// it, and which of those fields nobody has changed since.
#[derive(Deserialize, Serialize)]
#[serde(from = "Wire", bound = "")]
pub struct Applied<K> {
    #[serde(rename = "applied")]
    pub(super) last: Option<Box<LastApply>>,
    /// It was made once, and has the finalizer that keeps it until that is recorded.
    #[serde(skip)]
    pub(super) is_held: bool,
    #[serde(skip)]
    of: PhantomData<fn() -> K>,
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct LastApply {
    pub hash: Option<String>,
    /// The server takes a field out of this set when anyone else changes or removes it.
    pub fields: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applier: Option<String>,
    /// Kept only where `fields` may not show a change, so that every change is looked at.
    #[serde(skip)]
    version: Option<SmolStr>,
}

impl<K: Resource + 'static> View for Applied<K> {
    type Of = K;
    const METADATA_ONLY: bool = true;
}

impl<K> PartialEq for Applied<K> {
    fn eq(&self, other: &Self) -> bool {
        self.last == other.last && self.is_held == other.is_held
    }
}

impl<K> fmt::Debug for Applied<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Applied").field(&self.last).finish()
    }
}

impl<K> From<Wire> for Applied<K> {
    fn from(Wire { metadata }: Wire) -> Self {
        let Annotations { hash, applier } = metadata.annotations.unwrap_or_default();
        let entries = metadata.managed_fields.unwrap_or_default();
        let fields = managed::union(entries.iter().filter_map(|entry| entry.ours.as_ref()));
        let is_tracked = entries.iter().any(|entry| entry.ours.is_some() && entry.is_apply)
            && fields.as_ref().is_some_and(|fields| managed::field(fields, "stringData").is_none());
        let version = metadata.resource_version.filter(|_| !is_tracked);
        let last = (hash.is_some() || fields.is_some())
            .then(|| Box::new(LastApply { hash, fields, applier, version }));
        let is_held = metadata.finalizers.iter().flatten().any(|finalizer| finalizer == HOLD);
        Self { last, is_held, of: PhantomData }
    }
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: Option<SmolStr>,
    annotations: Option<Annotations>,
    finalizers: Option<Vec<SmolStr>>,
    managed_fields: Option<Vec<Entry>>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "trueup.dev/applied")]
    hash: Option<String>,
    #[serde(rename = "trueup.dev/applier")]
    applier: Option<String>,
}

/// An entry of `managedFields`. Most are other managers', and their trees are skipped unparsed.
#[derive(Default)]
struct Entry {
    ours: Option<Value>,
    is_apply: bool,
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Entry {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an entry of managedFields")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let (mut is_ours, mut is_apply, mut fields) = (None, false, None);
        while let Some(key) = map.next_key::<SmolStr>()? {
            match key.as_str() {
                "manager" => is_ours = Some(map.next_value::<SmolStr>()? == APPLY_MANAGER),
                "operation" => is_apply = map.next_value::<SmolStr>()? == "Apply",
                "fieldsV1" if is_ours != Some(false) => fields = map.next_value()?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(Self { ours: fields.filter(|_| is_ours == Some(true)), is_apply })
    }
}
