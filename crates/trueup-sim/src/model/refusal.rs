//! The answers other than success.

use serde_json::{Value, json};

pub type Result<T> = std::result::Result<T, Refusal>;

pub enum Refusal {
    /// A `Status`, as the real server would send.
    Status(Value),
    /// The path names no resource, which the server says in plain text.
    NoRoute,
    /// The model doesn't know what the real server would do. It names what is missing.
    Unmodelled(String),
}

/// One thing wrong with an object. It never quotes a value, which might be a Secret's.
pub struct Cause {
    pub field: String,
    pub message: String,
}

impl Refusal {
    pub fn new(code: u16, reason: &str, message: impl ToString) -> Self {
        Self::Status(failure(code, reason, message))
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn not_found(resource: &str, name: &str) -> Self {
        Self::new(404, "NotFound", format!("{resource} {name:?} not found"))
            .with_details(json!({"name": name, "kind": resource.split('.').next()}))
    }

    pub fn conflict(resource: &str, name: &str, why: &str) -> Self {
        let message = format!("Operation cannot be fulfilled on {resource} {name:?}: {why}");
        Self::new(409, "Conflict", message)
    }

    pub fn invalid(kind: &str, name: &str, causes: &[Cause]) -> Self {
        let each = causes.iter().map(|Cause { field, message }| format!("{field}: {message}"));
        let message = format!("{kind} {name:?} is invalid: {}", Vec::from_iter(each).join(", "));
        let causes = causes.iter().map(|Cause { field, message }| {
            let reason = match message.split([' ', ':']).next() {
                Some("Required") => "FieldValueRequired",
                Some("Forbidden") => "FieldValueForbidden",
                Some("Duplicate") => "FieldValueDuplicate",
                Some("Unsupported") => "FieldValueNotSupported",
                _ => "FieldValueInvalid",
            };
            json!({"field": field, "message": message, "reason": reason})
        });
        Self::new(422, "Invalid", message)
            .with_details(json!({"name": name, "kind": kind, "causes": Value::from_iter(causes)}))
    }

    pub fn unmodelled(what: impl ToString) -> Self {
        Self::Unmodelled(what.to_string())
    }

    pub fn with_details(mut self, details: Value) -> Self {
        if let Self::Status(status) = &mut self {
            status["details"] = details;
        }
        self
    }
}

impl Cause {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }
}

/// The answer to a create on a subresource.
pub fn created() -> Value {
    success("code", 201.into())
}

pub fn success(key: &str, value: Value) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", key: value})
}

pub fn failure(code: u16, reason: &str, message: impl ToString) -> Value {
    json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
        "reason": reason, "message": message.to_string(), "code": code,
    })
}
