//! Reading and editing objects as JSON, where an absent field counts as an empty one.

use std::{collections::BTreeMap, hash::Hasher};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;
use trueup::Selector;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn items_mut<'a>(object: &'a mut Value, key: &str) -> &'a mut [Value] {
    object.get_mut(key).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A label selector, if it is a valid one.
pub fn selector(value: &Value) -> Option<Selector> {
    Selector::try_from(&LabelSelector::deserialize(value).ok()?).ok()
}

/// The value at a path such as `spec.replicas`.
pub fn at<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.trim_start_matches('.').split('.').fold(object, |value, key| &value[key])
}

pub fn take(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().and_then(|object| object.remove(key)).unwrap_or_default()
}

/// Sets a field, or with null or an empty list removes it.
pub fn set(object: &mut Value, key: &str, value: impl Into<Value>) {
    match value.into() {
        Value::Null => drop(take(object, key)),
        Value::Array(items) if items.is_empty() => drop(take(object, key)),
        value => object[key] = value,
    }
}

/// Sets a field that is absent.
pub fn fill(object: &mut Value, key: &str, value: impl Into<Value>) {
    if object[key].is_null() {
        set(object, key, value);
    }
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn finalizers(object: &Value) -> &[Value] {
    items(&object["metadata"]["finalizers"])
}

pub fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn labels(object: &Value) -> BTreeMap<String, String> {
    let labels = entries(&object["metadata"]["labels"]);
    labels.map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
}

/// Random numbers that depend on these alone, on every machine.
pub fn dice(words: &[&str], numbers: &[u64]) -> fastrand::Rng {
    let mut hasher = fnv::FnvHasher::default();
    for word in words {
        hasher.write(word.as_bytes());
        hasher.write(&[0]);
    }
    numbers.iter().for_each(|number| hasher.write(&number.to_le_bytes()));
    fastrand::Rng::with_seed(hasher.finish())
}
