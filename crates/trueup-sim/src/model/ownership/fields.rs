//! Sets of fields, as `managedFields` has them.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::{json::entries, model::schema::Schema};

/// A tree of paths. Each step is `f:NAME`, `k:KEYS` or `v:VALUE`, and no branch is empty.
#[derive(Clone, Default, PartialEq)]
pub struct Fields {
    /// Whether the path that ends here is in the set.
    pub member: bool,
    pub children: BTreeMap<String, Fields>,
}

/// A part of a value that can have an owner of its own.
pub struct Part<'a> {
    pub step: String,
    pub schema: &'a Schema,
    pub value: &'a Value,
}

impl Fields {
    /// What an applied configuration claims.
    pub fn claimed(schema: &Schema, value: &Value) -> Self {
        let Some(parts) = parts(schema, value) else {
            return Self { member: true, ..Self::default() };
        };
        let mut fields = Self::default();
        for part in parts {
            let mut child = Self::claimed(part.schema, part.value);
            // A struct's field is claimed only through what is in it, if anything is.
            child.member |= !is_declared(schema, &part.step)
                || part.value.as_object().is_some_and(Map::is_empty);
            fields.add(part.step, child);
        }
        fields
    }

    /// What was added or modified, and what was removed.
    pub fn compare(schema: &Schema, old: Option<&Value>, new: Option<&Value>) -> [Self; 2] {
        let [mut changed, mut removed] = <[Self; 2]>::default();
        if old == new {
            return [changed, removed];
        }
        let [before, after] = [old, new].map(|value| value.and_then(|value| parts(schema, value)));
        let is_leaf = |value: Option<&Value>, parts: &Option<_>| {
            parts.is_none() && value.is_some_and(|value| !value.is_null())
        };
        let mut pairs = BTreeMap::new();
        let has_leaf = is_leaf(old, &before) || is_leaf(new, &after);
        for (side, parts) in [before, after].into_iter().enumerate().filter(|_| !has_leaf) {
            for Part { step, schema, value } in parts.into_iter().flatten() {
                pairs.entry(step).or_insert((schema, [None; 2])).1[side] = Some(value);
            }
        }
        changed.member = old.is_none() || new.is_some() && pairs.is_empty();
        removed.member = new.is_none();
        for (step, (schema, [old, new])) in pairs {
            let [changed_below, removed_below] = Self::compare(schema, old, new);
            changed.add(step.clone(), changed_below);
            removed.add(step, removed_below);
        }
        [changed, removed]
    }

    pub fn from_json(json: &Value) -> Self {
        let children = entries(json).filter(|(step, _)| *step != ".").map(|(step, child)| {
            let fields = Self::from_json(child);
            let member = fields.children.is_empty() || child.get(".").is_some();
            (step.clone(), Self { member, ..fields })
        });
        Self { member: false, children: children.collect() }
    }

    pub fn into_json(self) -> Value {
        let itself =
            (self.member && !self.children.is_empty()).then(|| (".".into(), Self::default()));
        let children = self.children.into_iter().chain(itself);
        children.map(|(step, child)| (step, child.into_json())).collect()
    }

    pub fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub fn unite(&mut self, other: &Self) {
        self.member |= other.member;
        for (step, child) in &other.children {
            self.children.entry(step.clone()).or_default().unite(child);
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        self.member &= !other.member;
        self.children.retain(|step, child| {
            other.children.get(step).inspect(|other| child.subtract(other));
            !child.is_empty()
        });
    }

    /// The paths that are in both, as the server's messages spell them.
    pub fn shared_with(&self, other: &Self) -> Vec<String> {
        let mut paths = Vec::from_iter((self.member && other.member).then(String::new));
        for (step, child) in &self.children {
            let below =
                other.children.get(step).into_iter().flat_map(|other| child.shared_with(other));
            paths.extend(below.map(|below| spell(step) + &below));
        }
        paths
    }

    fn add(&mut self, step: String, child: Self) {
        if !child.is_empty() {
            self.children.insert(step, child);
        }
    }
}

/// `None` for a value that is owned as a whole.
pub fn parts<'a>(schema: &'a Schema, value: &'a Value) -> Option<Vec<Part<'a>>> {
    match value {
        _ if schema.atomic => None,
        Value::Object(fields) => Some(Vec::from_iter(fields.iter().filter_map(|(key, value)| {
            Some(Part { step: format!("f:{key}"), schema: schema.field(key)?, value })
        }))),
        Value::Array(items) if schema.type_ == "array" => {
            Some(Vec::from_iter(items.iter().map(|value| Part {
                step: step_to(schema, value),
                schema: schema.item(),
                value,
            })))
        }
        _ => None,
    }
}

pub fn step_to(list: &Schema, item: &Value) -> String {
    if list.keys.is_empty() {
        return format!("v:{item}");
    }
    let default = |key: &str| list.item().field(key)?.default.as_ref();
    let keys = list.keys.iter().filter_map(|key| Some((key, item.get(key).or(default(key))?)));
    format!("k:{}", serde_json::json!(BTreeMap::from_iter(keys)))
}

/// Whether a step leads to a struct's field, and not to an entry of a map or a list.
pub fn is_declared(schema: &Schema, step: &str) -> bool {
    step.strip_prefix("f:").is_some_and(|key| schema.fields.contains_key(key))
}

fn spell(step: &str) -> String {
    match step.split_once(':') {
        Some(("f", name)) => format!(".{name}"),
        Some(("k", keys)) => {
            let keys: Value = keys.parse().unwrap_or_default();
            let keys = Vec::from_iter(entries(&keys).map(|(key, value)| format!("{key}={value}")));
            format!("[{}]", keys.join(","))
        }
        _ => format!("[={}]", step.trim_start_matches("v:")),
    }
}
