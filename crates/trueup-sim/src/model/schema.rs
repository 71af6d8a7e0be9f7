//! What OpenAPI says of a type, for built-in kinds and for CRDs alike.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use regex::Regex;
use serde_json::Value;

use super::cel::Cel;
use crate::json::{entries, items, text};

#[derive(Clone, Default)]
pub struct Schema {
    /// Of a built-in type, such as `core.v1.Container`.
    pub name: String,
    /// OpenAPI's type. It is empty if several will do.
    pub type_: String,
    pub fields: Arc<BTreeMap<String, Arc<Schema>>>,
    /// Of a list's items, or a map's values.
    inner: Option<Arc<Schema>>,
    /// Whether it keeps fields that it doesn't know.
    open: bool,
    /// Whether one manager owns all of it.
    pub atomic: bool,
    /// The fields that tell a list's items apart. A set has none.
    pub keys: Vec<String>,
    /// Whether a strategic patch merges the list, and by which field. Scalars have the empty one.
    pub merge_key: Option<String>,
    pub default: Option<Value>,
    pub nullable: bool,
    pub required: Vec<String>,
    /// Only a CRD's schema has them. The server decodes all else into Go types.
    pub rules: Option<Arc<Rules>>,
}

/// What a CRD asks of a value.
pub struct Rules {
    /// The schema's own keywords, such as `maximum`.
    pub keywords: Value,
    pub pattern: Option<Result<Regex, regex::Error>>,
    /// The CEL rules at and below it, if it has any itself.
    pub cel: Option<Cel>,
}

/// The built-in types, each read when it is first referred to.
pub struct Library<'a> {
    definitions: &'a Value,
    read: BTreeMap<String, Arc<Schema>>,
}

static ANY: LazyLock<Schema> = LazyLock::new(|| Schema { open: true, ..Schema::default() });

impl Schema {
    /// A CRD's schema for a whole object.
    pub fn of_crd(definition: &Value, metadata: &Arc<Schema>) -> Self {
        Self::custom(definition, metadata).into_resource(metadata)
    }

    /// `None` for a field that the server drops.
    pub fn field(&self, key: &str) -> Option<&Schema> {
        let known = self.fields.get(key).or(self.inner.as_ref());
        known.map(Arc::as_ref).or_else(|| self.open.then(|| &*ANY))
    }

    pub fn item(&self) -> &Schema {
        self.inner.as_deref().unwrap_or(&ANY)
    }

    /// Whether it is a field that is kept with no schema of its own.
    pub fn is_unknown(&self) -> bool {
        std::ptr::eq(self, &*ANY)
    }

    /// Whether Go has it as a slice or a map.
    pub fn is_collection(&self) -> bool {
        self.inner.is_some()
    }

    fn custom(definition: &Value, metadata: &Arc<Schema>) -> Self {
        let mut schema = Self::read(definition, &mut |part| Self::custom(part, metadata).into());
        let has_cel = definition["x-kubernetes-validations"].is_array();
        let is_keyword = |(key, _): &(&String, _)| !["properties", "items"].contains(&key.as_str());
        let keywords = entries(definition).filter(is_keyword);
        schema.rules = Some(Arc::new(Rules {
            keywords: keywords.map(|(key, value)| (key, value.clone())).collect(),
            pattern: definition["pattern"].as_str().map(Regex::new),
            cel: has_cel.then(|| Cel::new(definition)),
        }));
        match definition["x-kubernetes-embedded-resource"] == true {
            true => schema.into_resource(metadata),
            false => schema,
        }
    }

    fn into_resource(mut self, metadata: &Arc<Schema>) -> Self {
        let string = Arc::new(Self { type_: "string".into(), ..Self::default() });
        let header = [("apiVersion", &string), ("kind", &string), ("metadata", metadata)];
        let header = header.map(|(key, schema)| (key.to_owned(), schema.clone()));
        Arc::make_mut(&mut self.fields).extend(header);
        self
    }

    fn read(definition: &Value, part: &mut dyn FnMut(&Value) -> Arc<Schema>) -> Self {
        let words = |key| items(&definition[key]).iter().map(|word| text(word).into()).collect();
        let fields = entries(&definition["properties"]);
        let fields = fields.map(|(key, field)| (key.clone(), part(field))).collect();
        let inner = [&definition["items"], &definition["additionalProperties"]];
        let is_merged = text(&definition["x-kubernetes-patch-strategy"]).contains("merge");
        let merge_key = text(&definition["x-kubernetes-patch-merge-key"]);
        let list_type = text(&definition["x-kubernetes-list-type"]);
        Self {
            type_: text(&definition["type"]).into(),
            fields: Arc::new(fields),
            inner: inner.into_iter().find(|inner| inner.is_object()).map(part),
            open: definition["x-kubernetes-preserve-unknown-fields"] == true
                || definition["additionalProperties"] == true,
            atomic: definition["x-kubernetes-map-type"] == "atomic"
                || definition["type"] == "array" && !["map", "set"].contains(&list_type),
            keys: words("x-kubernetes-list-map-keys"),
            merge_key: is_merged.then(|| merge_key.into()),
            default: definition.get("default").cloned(),
            nullable: definition["nullable"] == true,
            required: words("required"),
            ..Self::default()
        }
    }
}

impl<'a> Library<'a> {
    pub fn new(definitions: &'a Value) -> Self {
        Self { definitions, read: BTreeMap::new() }
    }

    pub fn named(&mut self, name: &str) -> Arc<Schema> {
        if let Some(schema) = self.read.get(name) {
            return schema.clone();
        }
        let definitions = self.definitions;
        let schema = Schema::read(&definitions[name], &mut |part| self.part(part));
        let schema = Arc::new(Schema { name: name.into(), ..schema });
        self.read.insert(name.into(), schema.clone());
        schema
    }

    fn part(&mut self, definition: &Value) -> Arc<Schema> {
        let own = Schema::read(definition, &mut |part| self.part(part));
        let Some(name) = definition["$ref"].as_str() else { return own.into() };
        let named = Arc::unwrap_or_clone(self.named(name));
        Schema { default: own.default, atomic: own.atomic || named.atomic, ..named }.into()
    }
}
