//! Some fields and conditions of a status, which are merged into the rest.

use serde_json::{Map, Value, json};

use super::{
    Pass,
    share::{Amended, MERGED},
    snapshot::{Snapshot, remove_nulls},
};

pub struct Part {
    fields: Value,
    conditions: Vec<Value>,
}

impl Part {
    /// A typed status brings its own list of conditions, which must not replace the root's.
    pub fn new(mut fields: Map<String, Value>, mut conditions: Vec<Value>) -> Self {
        if let Some(Value::Array(own)) = fields.remove("conditions") {
            conditions.splice(..0, own);
        }
        Self { fields: fields.into(), conditions }
    }

    pub fn onto(&self, pass: &Pass, root: &Snapshot) -> Amended {
        let mut status = root.status.clone();
        json_patch::merge(&mut status, &self.fields);
        let mut conditions = root.conditions().to_vec();
        for wanted in &self.conditions {
            match conditions.iter_mut().find(|stored| stored["type"] == wanted["type"]) {
                Some(stored) => *stored = wanted.clone(),
                None => conditions.push(wanted.clone()),
            }
        }
        if !conditions.is_empty() {
            status["conditions"] = conditions.into();
        }
        remove_nulls(&mut status);
        if root.status.is_null() && status == json!({}) {
            status = Value::Null;
        }
        Amended { status, manager: format!("{}{MERGED}", pass.declaration.identity) }
    }
}
