//! Walking a `fieldsV1` tree, in which the server records the fields that one manager owns.

use serde_json::{Map, Value};

/// The part of `owned` that is about a struct's field or a map's key.
pub(crate) fn field<'a>(owned: &'a Value, name: &str) -> Option<&'a Value> {
    owned.get(format!("f:{name}"))
}

/// The part of `owned` that is about one item of a list.
///
/// A key field that the item leaves to a default, such as a port's protocol, matches any value.
pub(crate) fn item<'a>(owned: &'a Value, item: &Value) -> Option<&'a Value> {
    let identifies = |step: &str| match step.split_at_checked(2) {
        Some(("k:", key)) => serde_json::from_str::<Map<String, Value>>(key).is_ok_and(|key| {
            key.iter().all(|(name, value)| item.get(name).is_none_or(|own| own == value))
        }),
        Some(("v:", value)) => {
            serde_json::from_str::<Value>(value).is_ok_and(|value| value == *item)
        }
        _ => false,
    };
    owned.as_object()?.iter().find(|(step, _)| identifies(step)).map(|(_, owned)| owned)
}

/// Whether the tree ends here: the value is owned as a whole.
pub(crate) fn is_leaf(owned: &Value) -> bool {
    owned.as_object().is_some_and(Map::is_empty)
}

/// Whether `owned` includes every field that `wanted` sets.
pub(crate) fn covers(owned: Option<&Value>, wanted: &Value) -> bool {
    owned.is_some_and(is_leaf)
        || match wanted {
            Value::Null => true,
            Value::Object(fields) => fields
                .iter()
                .all(|(name, value)| covers(owned.and_then(|owned| field(owned, name)), value)),
            Value::Array(items) => {
                items.iter().all(|value| covers(owned.and_then(|owned| item(owned, value)), value))
            }
            _ => owned.is_some(),
        }
}
