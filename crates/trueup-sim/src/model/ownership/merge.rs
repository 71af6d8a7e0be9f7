//! Merging an applied configuration into an object, and taking out what it no longer has.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::Value;

use super::fields::{Fields, Part, is_declared, parts, step_to};
use crate::model::schema::Schema;

pub fn merge(schema: &Schema, live: &Value, config: &Value) -> Value {
    match (live, config, parts(schema, live), parts(schema, config)) {
        (_, Value::Null, Some(own), _) if !own.is_empty() => live.clone(),
        (Value::Object(own), Value::Object(_), Some(_), Some(given)) => {
            let mut merged = own.clone();
            for Part { step, schema, value } in given {
                let key = &step["f:".len()..];
                merged.insert(key.into(), merge(schema, &live[key], value));
            }
            merged.into()
        }
        (Value::Array(_), Value::Array(_), Some(own), Some(given)) => merge_items(&own, &given),
        _ => config.clone(),
    }
}

/// Removes what the applier `had` and nobody owns now. A struct's field that was had through what
/// is in it goes whole, with its defaults. A collection that this empties becomes null.
pub fn prune(schema: &Schema, value: &mut Value, had: &Fields, owned: Option<&Fields>) {
    let keeps = |step: &str, part: &Schema, value: &mut Value| {
        let Some(had) = had.children.get(step) else { return true };
        let owned = owned.and_then(|owned| owned.children.get(step));
        let counts = |fields: &Fields| fields.member || is_declared(schema, step);
        if counts(had) && !owned.is_some_and(counts) {
            return false;
        }
        prune(part, value, had, owned);
        true
    };
    let is_emptied = match value {
        _ if schema.atomic => false,
        Value::Object(fields) if !fields.is_empty() => {
            fields.retain(|key, value| {
                schema.field(key).is_none_or(|field| keeps(&format!("f:{key}"), field, value))
            });
            fields.is_empty()
        }
        Value::Array(items) if !items.is_empty() => {
            items.retain_mut(|item| keeps(&step_to(schema, item), schema.item(), item));
            items.is_empty()
        }
        _ => false,
    };
    if is_emptied {
        *value = Value::Null;
    }
}

/// The step to the first item that a configuration has twice.
pub fn repeated(schema: &Schema, config: &Value) -> Option<String> {
    let mut seen = BTreeSet::new();
    parts(schema, config)?.into_iter().find_map(|part| match seen.insert(part.step.clone()) {
        true => repeated(part.schema, part.value),
        false => Some(part.step),
    })
}

/// The given items come in their order, and the others keep their places among them.
fn merge_items(own: &[Part<'_>], given: &[Part<'_>]) -> Value {
    let live = BTreeMap::from_iter(own.iter().map(|part| (&part.step, part.value)));
    let is_given = BTreeSet::from_iter(given.iter().map(|part| &part.step));
    let mut shared = VecDeque::from_iter(given.iter().map(|part| &part.step));
    shared.retain(|step| live.contains_key(step));
    let (mut own, mut merged) = (own.iter().peekable(), Vec::new());
    for Part { step, schema, value } in given {
        // Go through the live items as far as the next one that both have.
        while let Some(part) = own.next_if(|part| Some(&&part.step) != shared.front()) {
            merged.extend((!is_given.contains(&part.step)).then(|| part.value.clone()));
        }
        if shared.pop_front_if(|next| *next == step).is_some() {
            own.next();
        }
        merged.push(merge(schema, live.get(step).copied().unwrap_or(&Value::Null), value));
    }
    let rest = own.filter(|part| !is_given.contains(&part.step));
    merged.into_iter().chain(rest.map(|part| part.value.clone())).collect()
}
