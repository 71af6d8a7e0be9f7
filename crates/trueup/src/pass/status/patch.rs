//! Some fields and conditions of a status, which are merged into the rest.

use serde_json::{Map, Value, json};

use super::{
    own::{Amended, MERGED},
    snapshot::{Snapshot, is_attested, remove_nulls},
};
use crate::pass::Pass;

pub struct StatusPatch {
    fields: Value,
    conditions: Vec<Value>,
    /// The types of the conditions that are to go.
    dropped: Vec<Value>,
}

impl StatusPatch {
    /// A typed status brings its own list of conditions, which must not replace the root's.
    pub fn new(mut fields: Map<String, Value>, mut conditions: Vec<Value>) -> Self {
        if let Some(Value::Array(own)) = fields.remove("conditions") {
            conditions.splice(..0, own);
        }
        conditions.retain(|condition| !is_attested(condition));
        Self { fields: fields.into(), conditions, dropped: Vec::new() }
    }

    /// Sets and removes conditions, which may be the runtime's own.
    pub fn of_conditions(conditions: Vec<Value>, dropped: &[&str]) -> Self {
        Self {
            fields: json!({}),
            conditions,
            dropped: dropped.iter().map(|&type_| type_.into()).collect(),
        }
    }

    pub fn onto(&self, pass: &Pass, root: &Snapshot) -> Amended {
        let mut status = root.status.clone();
        json_patch::merge(&mut status, &self.fields);
        let mut conditions = root.conditions().to_vec();
        conditions.retain(|stored| !self.dropped.contains(&stored["type"]));
        for wanted in &self.conditions {
            match conditions.iter_mut().find(|stored| stored["type"] == wanted["type"]) {
                Some(stored) => *stored = wanted.clone(),
                None => conditions.push(wanted.clone()),
            }
        }
        if !conditions.is_empty() || !root.conditions().is_empty() {
            status["conditions"] = conditions.into();
        }
        remove_nulls(&mut status);
        if root.status.is_null() && status == json!({}) {
            status = Value::Null;
        }
        Amended { status, manager: format!("{}{MERGED}", pass.declaration.identity) }
    }
}
