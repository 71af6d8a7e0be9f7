//! Shaping an object by its version's OpenAPI schema.

use serde_json::{Map, Value, json};

/// Gives each required field that is missing its plainest value, as decoding in Go does.
pub fn fill_required(schema: &Value, value: &mut Value) {
    visit(schema, value, &|schema, fields| {
        let is_chosen = |choice: &Value| required(choice).all(|key| fields.contains_key(key));
        let first = choices(schema).first().filter(|_| !choices(schema).iter().any(is_chosen));
        for key in required(schema).chain(first.into_iter().flat_map(required)) {
            fields.entry(key).or_insert_with(|| plainest(&schema["properties"][key]));
        }
    });
}

/// Leaves out the fields that are `None`, unless a default would then take their place.
pub fn drop_nulls(schema: &Value, value: &mut Value) {
    visit(schema, value, &|schema, fields| {
        fields.retain(|key, value| {
            let property = &schema["properties"][key];
            !value.is_null() || property.is_null() || !property["default"].is_null()
        });
    });
}

pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The variants of an enum that has data. Each requires its own fields.
pub fn choices(schema: &Value) -> &[Value] {
    schema["oneOf"].as_array().or(schema["anyOf"].as_array()).map_or(&[], Vec::as_slice)
}

/// Calls `edit` on each object that the schema describes, outermost first.
fn visit(schema: &Value, value: &mut Value, edit: &impl Fn(&Value, &mut Map<String, Value>)) {
    match value {
        _ if !schema.is_object() => {}
        Value::Array(items) => {
            items.iter_mut().for_each(|item| visit(&schema["items"], item, edit))
        }
        Value::Object(fields) => {
            edit(schema, fields);
            for (key, field) in fields {
                visit(
                    schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]),
                    field,
                    edit,
                );
            }
        }
        _ => {}
    }
}

fn plainest(schema: &Value) -> Value {
    let given = [&schema["default"], &schema["enum"][0]].into_iter().find(|value| !value.is_null());
    given.cloned().unwrap_or_else(|| match (schema["type"].as_str(), schema["format"].as_str()) {
        (Some("string"), Some("date-time")) => json!("1970-01-01T00:00:00Z"),
        (Some("string"), _) => json!(""),
        (Some("boolean"), _) => json!(false),
        (Some("array"), _) => json!([]),
        (Some("object"), _) => json!({}),
        _ => json!(schema["minimum"].as_f64().map_or(0, |least| least.max(0.0).ceil() as i64)),
    })
}
