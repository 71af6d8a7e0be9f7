//! Who owns the fields that an event changed.

use std::{borrow::Cow, fmt};

use memchr::memmem;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value, value::RawValue};

use super::{Raw, Text};

/// One entry of an object's managed fields.
pub struct Manager<'a> {
    /// Empty if the entry has none.
    pub name: Cow<'a, str>,
    /// Its `fieldsV1` as JSON, or nothing.
    pub(super) json: &'a [u8],
}

pub fn managers(raw: &Raw<impl AsRef<[u8]>>) -> Option<Vec<Manager<'_>>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata<'a> {
        #[serde(borrow)]
        managed_fields: Vec<Entry<'a>>,
    }

    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Entry<'a> {
        #[serde(borrow, default)]
        manager: Cow<'a, str>,
        #[serde(borrow)]
        fields_v1: Option<&'a RawValue>,
    }

    if raw.schema.is_some() {
        let metadata = trueup_protobuf::Metadata::of(raw.bytes.as_ref())?;
        let entries = metadata.managers();
        return entries
            .map(|it| it.map(|(name, json)| Manager { name: name.into(), json }))
            .collect();
    }
    let entries = raw.metadata::<Metadata>().ok()?.managed_fields.into_iter();
    let entries = entries.map(|Entry { manager, fields_v1 }| Manager {
        name: manager,
        json: fields_v1.map_or("", RawValue::get).as_bytes(),
    });
    Some(entries.collect())
}

impl Manager<'_> {
    pub fn tree(&self) -> Option<Value> {
        serde_json::from_slice(self.json).ok().filter(Value::is_object)
    }

    /// The branches of its tree under which two objects differ. The whole tree has hundreds of nodes,
    /// and building it would cost more than the rest of a short pass.
    pub fn differing(&self, old: &Value, new: &Value) -> Option<Value> {
        let names = [old, new].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        let is_named = |name| memmem::find(self.json, format!("\"f:{name}\"").as_bytes()).is_some();
        let is_concerned = names.filter(|&name| old[name] != new[name]).any(is_named);
        let mut tree = serde_json::Deserializer::from_slice(self.json);
        (is_concerned || self.json == b"{}")
            .then(|| Differing { old, new }.deserialize(&mut tree).ok())?
    }
}

struct Differing<'a> {
    old: &'a Value,
    new: &'a Value,
}

impl<'de> DeserializeSeed<'de> for Differing<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, tree: D) -> Result<Value, D::Error> {
        if self.new.is_object() { tree.deserialize_map(self) } else { Value::deserialize(tree) }
    }
}

impl<'de> Visitor<'de> for Differing<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a tree of fields")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut steps: A) -> Result<Value, A::Error> {
        let (Self { old, new }, mut kept, mut is_leaf) = (self, Map::new(), true);
        while let Some(Text(step)) = steps.next_key()? {
            is_leaf = false;
            if let Some(name) = step.strip_prefix("f:").filter(|&name| old[name] != new[name]) {
                let branch = steps.next_value_seed(Self { old: &old[name], new: &new[name] })?;
                kept.insert(step.into(), branch);
            } else {
                steps.next_value::<IgnoredAny>()?;
            }
        }
        // An empty tree would say that the value is owned as a whole.
        if kept.is_empty() && !is_leaf {
            kept.insert(".".into(), Map::new().into());
        }
        Ok(kept.into())
    }
}
