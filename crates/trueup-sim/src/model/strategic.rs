//! Strategic merge patches.

use serde_json::{Map, Value};

use super::{
    refusal::{Refusal, Result},
    schema::Schema,
};
use crate::json::{entries, items};

pub fn patch(schema: &Schema, live: &Value, given: &Value) -> Result<Value> {
    if !given.is_object() {
        return Ok(given.clone());
    }
    let mut merged = match given["$patch"].as_str() {
        None => live.as_object().cloned().unwrap_or_default(),
        Some("replace") => Map::new(),
        Some("delete") => return Ok(Map::new().into()),
        Some(other) => return Err(Refusal::unmodelled(format!("the directive $patch: {other}"))),
    };
    if let Some(kept) = given["$retainKeys"].as_array() {
        merged.retain(|key, _| kept.iter().any(|kept| kept == key));
    }
    for (key, value) in entries(given).filter(|(key, _)| !key.starts_with('$')) {
        let own = merged.remove(key).unwrap_or_default();
        let value = match (schema.field(key), value) {
            (_, Value::Null) => continue,
            _ if own.is_null() && value["$patch"].is_string() => continue,
            (Some(field @ Schema { merge_key: Some(by), .. }), Value::Array(given)) => {
                merge_items(field, by, items(&own), given)?.into()
            }
            (Some(field), _) => patch(field, &own, value)?,
            (None, _) => value.clone(),
        };
        merged.insert(key.clone(), value);
    }
    for (directive, listed) in entries(given) {
        let Some((directive, key)) = directive.split_once('/') else { continue };
        let Some(Value::Array(list)) = merged.get_mut(key) else { continue };
        let by = schema.field(key).and_then(|field| field.merge_key.as_deref()).unwrap_or_default();
        match directive {
            "$deleteFromPrimitiveList" => list.retain(|item| !items(listed).contains(item)),
            "$setElementOrder" => *list = arrange(by, list, items(listed), items(&live[key])),
            _ => {}
        }
    }
    Ok(merged.into())
}

fn merge_items(schema: &Schema, by: &str, live: &[Value], given: &[Value]) -> Result<Vec<Value>> {
    let (directives, given): (Vec<_>, Vec<_>) =
        given.iter().cloned().partition(|item| item["$patch"].is_string());
    if directives.iter().any(|directive| directive["$patch"] == "replace") {
        return Ok(given);
    }
    let mut merged = live.to_vec();
    merged.retain(|item| position(by, &directives, item).is_none());
    for item in &given {
        if !by.is_empty() && item[by].is_null() {
            return Err(Refusal::new(
                500,
                "",
                format!("map does not contain declared merge key: {by}"),
            ));
        }
        match position(by, &merged, item) {
            Some(at) => merged[at] = patch(schema.item(), &merged[at], item)?,
            None => merged.push(patch(schema.item(), &Value::Null, item)?),
        }
    }
    Ok(arrange(by, &merged, &given, live))
}

/// The items that `order` lists come in that order. Each other one goes before the next of those,
/// if it was before it in `live`.
fn arrange(by: &str, merged: &[Value], order: &[Value], live: &[Value]) -> Vec<Value> {
    let (mut listed, others): (Vec<_>, Vec<_>) =
        merged.iter().cloned().partition(|item| position(by, order, item).is_some());
    listed.sort_by_key(|item| position(by, order, item));
    let (mut others, mut arranged) = (others.into_iter().peekable(), Vec::new());
    for item in listed {
        let place = position(by, live, &item);
        while let Some(other) = others.next_if(|other| position(by, live, other) < place) {
            arranged.push(other);
        }
        arranged.push(item);
    }
    arranged.extend(others);
    arranged
}

fn position(by: &str, list: &[Value], item: &Value) -> Option<usize> {
    list.iter().position(|other| if by.is_empty() { other == item } else { other[by] == item[by] })
}
