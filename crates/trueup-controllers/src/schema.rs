//! Parts of CRD schemas that can't be derived.
//!
//! Every bound here also serves the API server's cost estimate for CEL rules.

use k8s_openapi::{
    api::core::v1::PodSpec,
    apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta},
};
use schemars::{
    JsonSchema, Schema, SchemaGenerator, json_schema, transform::RecursiveTransform,
    transform::Transform,
};
use serde_json::{Value, json};

pub const SUBDOMAIN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const LABEL_VALUE: &str = r"^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";
const LABEL_KEY: &str = "^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
/// More labels than this go unchecked, as the check would run out of CEL's budget and refuse them.
const CHECKED_LABELS: usize = 500;

pub fn label_selector(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": labels(),
            "matchExpressions": {
                "type": "array",
                "maxItems": 256,
                "items": {
                    "type": "object",
                    "required": ["key", "operator"],
                    "properties": {
                        "key": {"type": "string", "maxLength": 317, "pattern": LABEL_KEY},
                        "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
                        "values": {"type": "array", "maxItems": 10_000, "items": label_value()},
                    },
                    "x-kubernetes-validations": [{
                        "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                        "message": "In and NotIn need values, and Exists and DoesNotExist take none",
                    }],
                },
            },
        },
    })
}

/// All that an object's metadata may hold, of which a template passes three fields on. Without a
/// schema of its own, the server would prune it.
pub fn template_metadata(generator: &mut SchemaGenerator) -> Schema {
    let mut metadata = built_in::<ObjectMeta>(generator);
    let fields = metadata.get_mut("properties").and_then(Value::as_object_mut);
    for (name, field) in fields.into_iter().flatten() {
        match name.as_str() {
            "labels" => *field = labels(),
            "annotations" | "finalizers" => {}
            _ => field["description"] = "Ignored.".into(),
        }
    }
    metadata
}

pub fn pod_template(generator: &mut SchemaGenerator) -> Schema {
    let mut spec = built_in::<PodSpec>(generator).to_value();
    spec["required"] = json!(["containers"]);
    spec["properties"]["containers"]["minItems"] = 1.into();
    for list in ["containers", "initContainers"] {
        let container = &mut spec["properties"][list]["items"];
        container["required"] = json!(["name"]);
        container.as_object_mut().map(|container| container.remove("default"));
    }
    json_schema!({"type": "object", "properties": {"metadata": template_metadata(generator), "spec": spec}})
}

pub fn conditions(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": Condition::json_schema(generator),
    })
}

/// Keeps a status's Rust defaults out of its schema: the server would fill in zeros that nobody
/// has counted. Also swaps Rust's unsigned formats for one that Kubernetes knows.
pub fn status(schema: &mut Schema) {
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
    for field in fields.filter_map(|(_, field)| field.as_object_mut()) {
        field.remove("default");
        if let Some(format) = field.get_mut("format").filter(|format| *format == "uint") {
            *format = "int32".into();
        }
    }
}

pub fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub fn one() -> u32 {
    1
}

/// A schema that accepts whatever the server accepts for a built-in type. The published one is
/// stricter, and the server doesn't hold its own kinds to it.
fn built_in<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = T::json_schema(generator);
    RecursiveTransform(loosen).transform(&mut schema);
    schema
}

fn loosen(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    // With its descriptions, the CRD would be too big for the annotation of `kubectl apply`.
    schema.remove("description");
    // Some of a pod's lists are keyed by fields that only the server's defaults fill in.
    schema.remove("x-kubernetes-list-map-keys");
    schema.remove("x-kubernetes-list-type");
    // To Go, a missing field is a zero, which is often valid: a header's value, or a disk's LUN.
    schema.remove("required");
    // So is a null in a list or a map, and the server replaces one with the default.
    for place in ["items", "additionalProperties"] {
        let Some(element) = schema.get_mut(place) else { continue };
        match element["type"].as_str() {
            Some("string") => element["default"] = "".into(),
            Some("integer") => element["default"] = 0.into(),
            Some("object") => element["default"] = json!({}),
            _ => widen_quantity(element),
        }
    }
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (name, field) in fields.into_iter().flatten() {
        match name.as_str() {
            // The only true int-or-string. A quantity's published schema looks the same.
            "port" => {}
            "fieldsV1" => field["x-kubernetes-preserve-unknown-fields"] = true.into(),
            _ => widen_quantity(field),
        }
    }
}

/// A quantity may be a fraction too. No CRD type is "number or string", so this takes any value,
/// and then rules out every object, list and boolean.
fn widen_quantity(schema: &mut Value) {
    if schema["x-kubernetes-int-or-string"] == true {
        *schema = json!({
            "x-kubernetes-preserve-unknown-fields": true,
            "minProperties": 1, "maxProperties": 0,
            "minItems": 1, "maxItems": 0,
            "not": {"enum": [true, false]},
        });
    }
}

fn labels() -> Value {
    // CEL's `format.qualifiedName` says the same, but only from Kubernetes 1.32.
    let valid = format!("key.matches('{LABEL_KEY}') && !key.matches('^[^/]{{254}}')");
    let mut value = label_value();
    value["default"] = "".into();
    json!({
        "type": "object",
        // About as many as fit in an object.
        "maxProperties": 100_000,
        "additionalProperties": value,
        "x-kubernetes-validations": [{
            "rule": format!("size(self) > {CHECKED_LABELS} || self.all(key, {valid})"),
            "message": "every key must be a valid label key, such as app or example.com/tier",
        }],
    })
}

fn label_value() -> Value {
    json!({"type": "string", "maxLength": 63, "pattern": LABEL_VALUE})
}
