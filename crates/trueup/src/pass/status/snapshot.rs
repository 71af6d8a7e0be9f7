//! A root's status as JSON.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::Deserialize;
use serde_json::Value;

/// The API server's limit on a condition's message.
pub const LONGEST_MESSAGE: usize = 32_768;

/// A root as JSON, split by what a status write changes.
pub struct Snapshot {
    pub status: Value,
    pub version: Value,
    pub rest: Value,
    /// Each manager of any of the status, with what it owns there.
    pub owners: Vec<(String, Value)>,
}

impl Snapshot {
    pub fn new(mut rest: Value) -> Self {
        let take = |parent: Option<&mut Value>, name: &str| {
            parent.and_then(|parent| parent.as_object_mut()?.remove(name)).unwrap_or_default()
        };
        let mut status = take(Some(&mut rest), "status");
        remove_nulls(&mut status);
        let [version, mut entries] =
            ["resourceVersion", "managedFields"].map(|name| take(rest.get_mut("metadata"), name));
        let owners = entries.as_array_mut().into_iter().flatten().filter_map(|entry| {
            let owned = entry.pointer_mut("/fieldsV1/f:status")?.take();
            Some((entry["manager"].as_str()?.to_owned(), owned))
        });
        Self { status, version, owners: owners.collect(), rest }
    }

    pub fn condition(&self, type_: &str) -> Option<&Value> {
        self.conditions().iter().find(|condition| condition["type"] == type_)
    }

    pub fn conditions(&self) -> &[Value] {
        self.status["conditions"].as_array().map_or(&[], |conditions| conditions)
    }
}

/// A condition that keeps the transition time of the root's one, if that has the same truth.
pub fn condition(
    root: Option<&Snapshot>,
    now: Timestamp,
    generation: Option<i64>,
    type_: &str,
    holds: Option<bool>,
    reason: &str,
    message: &str,
) -> Condition {
    let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
    let current =
        root.and_then(|root| root.condition(type_)).filter(|current| current["status"] == status);
    let since = current.and_then(|current| Time::deserialize(&current["lastTransitionTime"]).ok());
    Condition {
        type_: type_.into(),
        status: status.into(),
        reason: reason.into(),
        message: message[..message.floor_char_boundary(LONGEST_MESSAGE)].into(),
        observed_generation: generation,
        last_transition_time: since.unwrap_or(Time(now)),
    }
}

/// Whether a condition is one of those in which the runtime keeps what only the operator may write.
pub fn is_attested(condition: &Value) -> bool {
    let prefix = condition["type"].as_str().and_then(|type_| Some(type_.split_once('/')?.0));
    prefix.is_some_and(|prefix| prefix == "trueup.dev" || prefix.ends_with(".trueup.dev"))
}

/// The server stores a null field as no field.
pub fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, value| {
            remove_nulls(value);
            !value.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}
