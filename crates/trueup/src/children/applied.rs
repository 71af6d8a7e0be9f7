//! The view through which `apply` sees its children.

use std::{fmt, marker::PhantomData};

use kube::Resource;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;
use smol_str::SmolStr;

use crate::View;

pub(super) const FIELD_MANAGER: &str = "trueup-apply";
pub(super) const HASH_ANNOTATION: &str = "trueup.dev/applied";

/// What [`Context::apply`](crate::Context::apply) needs to know of a `K`: what was last applied to
/// it, and which of those fields nobody has changed since.
#[derive(Deserialize, Serialize)]
#[serde(from = "Wire", bound = "")]
pub struct Applied<K> {
    #[serde(rename = "applied")]
    pub(super) last: Option<Box<LastApply>>,
    #[serde(skip)]
    of: PhantomData<fn() -> K>,
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct LastApply {
    pub hash: Option<String>,
    /// The server takes a field out of this set when anyone else changes or removes it.
    pub fields: Option<Value>,
}

impl<K: Resource + 'static> View for Applied<K> {
    type Of = K;
    const METADATA_ONLY: bool = true;
}

impl<K> PartialEq for Applied<K> {
    fn eq(&self, other: &Self) -> bool {
        self.last == other.last
    }
}

impl<K> fmt::Debug for Applied<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Applied").field(&self.last).finish()
    }
}

impl<K> From<Wire> for Applied<K> {
    fn from(Wire { metadata }: Wire) -> Self {
        let hash = metadata.annotations.and_then(|annotations| annotations.hash);
        let fields = metadata.managed_fields.into_iter().flatten().find_map(|entry| entry.0);
        let last =
            (hash.is_some() || fields.is_some()).then(|| Box::new(LastApply { hash, fields }));
        Self { last, of: PhantomData }
    }
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    annotations: Option<Annotations>,
    managed_fields: Option<Vec<OurFields>>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "trueup.dev/applied")]
    hash: Option<String>,
}

/// An entry of `managedFields`. Most are other managers', and their trees are skipped unparsed.
struct OurFields(Option<Value>);

impl<'de> Deserialize<'de> for OurFields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(None))
    }
}

impl<'de> Visitor<'de> for OurFields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an entry of managedFields")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let (mut ours, mut fields) = (None, None);
        while let Some(key) = map.next_key::<SmolStr>()? {
            match key.as_str() {
                "manager" => ours = Some(map.next_value::<SmolStr>()? == FIELD_MANAGER),
                "fieldsV1" if ours != Some(false) => fields = map.next_value()?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(Self(fields.filter(|_| ours == Some(true))))
    }
}
