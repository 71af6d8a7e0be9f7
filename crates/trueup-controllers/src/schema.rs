//! Parts of CRD schemas that can't be derived.
//!
//! Every bound here also serves the API server's cost estimate for CEL rules.

use k8s_openapi::{api::core::v1::PodSpec, apimachinery::pkg::apis::meta::v1::Condition};
use schemars::{
    JsonSchema, Schema, SchemaGenerator, json_schema, transform::RecursiveTransform,
    transform::Transform,
};
use serde_json::{Value, json};

pub const SUBDOMAIN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const LABEL_VALUE: &str = r"^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";
const LABEL_KEY: &str =
    r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";

pub fn label_selector(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": labels(),
            "matchExpressions": {
                "type": "array",
                "maxItems": 32,
                "items": {
                    "type": "object",
                    "required": ["key", "operator"],
                    "properties": {
                        "key": {"type": "string", "maxLength": 317, "pattern": LABEL_KEY},
                        "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
                        "values": {"type": "array", "maxItems": 1024, "items": label_value()},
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

/// The metadata that a template passes on. Without a schema of its own, the server would prune it.
pub fn template_metadata(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "properties": {
            "labels": labels(),
            "annotations": {"type": "object", "additionalProperties": {"type": "string"}},
            "finalizers": {"type": "array", "items": {"type": "string"}},
            "name": {"type": "string", "description": "Ignored."},
            "creationTimestamp": {"type": "string", "format": "date-time", "nullable": true, "description": "Ignored."},
        },
    })
}

pub fn pod_template(generator: &mut SchemaGenerator) -> Schema {
    let mut spec = PodSpec::json_schema(generator);
    // With its descriptions, the CRD would be too big for the annotation of `kubectl apply`.
    RecursiveTransform(|schema: &mut Schema| {
        schema.remove("description");
        // Some of a pod's lists are keyed by fields that only the server's defaults fill in.
        schema.remove("x-kubernetes-list-map-keys");
        schema.remove("x-kubernetes-list-type");
    })
    .transform(&mut spec);
    if let Some(Value::Object(containers)) = spec.pointer_mut("/properties/containers") {
        containers.insert("minItems".into(), 1.into());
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

fn labels() -> Value {
    json!({
        "type": "object",
        "maxProperties": 64,
        "additionalProperties": label_value(),
        "x-kubernetes-validations": [{
            "rule": "self.all(key, !format.qualifiedName().validate(key).hasValue())",
            "message": "every key must be a valid label key, such as app or example.com/tier",
        }],
    })
}

fn label_value() -> Value {
    json!({"type": "string", "maxLength": 63, "pattern": LABEL_VALUE})
}
