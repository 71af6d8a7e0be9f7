//! Who owns the fields that an event changed.

use std::{borrow::Cow, fmt};

use memchr::memmem;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value, value::RawValue};

use crate::object::{Raw, Text};

/// One entry of an object's managed fields.
pub struct Manager<'a> {
    /// Empty if the entry has none.
    pub name: Cow<'a, str>,
    /// Its `fieldsV1` as JSON, or nothing.
    tree: &'a [u8],
}

pub fn managers(raw: &Raw) -> Option<Vec<Manager<'_>>> {
    #[derive(Deserialize)]
    struct Object<'a> {
        #[serde(borrow)]
        metadata: Metadata<'a>,
    }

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
        let metadata = trueup_protobuf::Metadata::of(&raw.bytes)?;
        let entries = metadata.managers();
        return entries
            .map(|it| it.map(|(name, tree)| Manager { name: name.into(), tree }))
            .collect();
    }
    let entries = raw.decode::<Object>().ok()?.metadata.managed_fields.into_iter();
    let entries = entries.map(|Entry { manager, fields_v1 }| Manager {
        name: manager,
        tree: fields_v1.map_or("", RawValue::get).as_bytes(),
    });
    Some(entries.collect())
}

impl Manager<'_> {
    pub fn tree(&self) -> Option<Value> {
        serde_json::from_slice(self.tree).ok().filter(Value::is_object)
    }

    /// The branches of its tree under which two objects differ. The whole tree has hundreds of nodes,
    /// and building it would cost more than the rest of a short pass.
    pub fn differing(&self, old: &Value, new: &Value) -> Option<Value> {
        let names = [old, new].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        let is_named = |name| memmem::find(self.tree, format!("\"f:{name}\"").as_bytes()).is_some();
        let is_concerned = names.filter(|&name| old[name] != new[name]).any(is_named);
        let mut tree = serde_json::Deserializer::from_slice(self.tree);
        (is_concerned || self.tree == b"{}")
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::why::diff;

    #[test]
    fn the_differing_branches_credit_the_same_managers_as_the_whole_trees() {
        let pod = |value: &str| {
            json!({
                "metadata": {},
                "spec": {"image": value, "selector": {"a": value}, "nodeName": value, "same": 1},
                "status": {"conditions": [{"type": "Ready", "status": value}]},
            })
        };
        let ready = json!({r#"k:{"type":"Ready"}"#: {"f:status": {}}});
        let trees = [
            ("kubectl", json!({"f:spec": {"f:image": {}, "f:selector": {}}})),
            ("bystander", json!({"f:spec": {"f:same": {}}})),
            ("labeller", json!({"f:metadata": {"f:labels": {}}})),
            ("kubelet", json!({"f:status": {"f:conditions": ready}})),
        ];
        let (old, mut new) = (pod("old"), pod("new"));
        let entries = trees.map(|(manager, tree)| {
            let tree = tree.to_string();
            let entry = Manager { name: manager.into(), tree: tree.as_bytes() };
            json!({"manager": manager, "fieldsV1": entry.differing(&old, &new)})
        });
        new["metadata"]["managedFields"] = json!(entries);
        let managers: Vec<_> = diff(&old, &new).iter().map(|change| change.manager).collect();
        assert_eq!(managers, [Some("kubectl"), None, Some("kubectl"), Some("kubelet")]);
    }
}
