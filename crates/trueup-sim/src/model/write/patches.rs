//! The three sorts of patch that aren't an apply.

use json_patch::{AddOperation, Patch, PatchOperation, ReplaceOperation};
use serde::Deserialize;
use serde_json::Value;

use crate::model::{
    call::{Call, MERGE},
    refusal::{Refusal, Result},
    schema::Schema,
    strategic,
};

/// `schema` is what a strategic patch follows. A custom resource has none.
pub fn check_patch_type(call: &Call, schema: Option<&Schema>) -> Result<()> {
    match call.media.as_str() {
        MERGE | "application/json-patch+json" => Ok(()),
        "application/strategic-merge-patch+json" if schema.is_some() => Ok(()),
        _ => Err(Refusal::new(
            415,
            "UnsupportedMediaType",
            "the body of the request was in an unknown format",
        )),
    }
}

pub fn patched(call: &Call, schema: Option<&Schema>, old: &Value) -> Result<Value> {
    let mut object = old.clone();
    match schema {
        _ if call.media.contains("json-patch") => operate(&mut object, &call.body)?,
        _ if !call.body.is_object() => {
            return Err(Refusal::bad_request("the patch is not an object"));
        }
        Some(schema) if call.media != MERGE => object = strategic::patch(schema, old, &call.body)?,
        _ => json_patch::merge(&mut object, &call.body),
    }
    Ok(object)
}

fn operate(object: &mut Value, operations: &Value) -> Result<()> {
    for operation in Patch::deserialize(operations).map_err(Refusal::bad_request)?.0 {
        let parent = operation.path().parent().and_then(|parent| object.pointer(parent.as_str()));
        let is_missing = parent.is_some_and(Value::is_object)
            && object.pointer(operation.path().as_str()).is_none();
        // The server takes an object's missing field for a null one.
        let operation = match operation {
            PatchOperation::Test(test) if is_missing && test.value.is_null() => continue,
            PatchOperation::Replace(ReplaceOperation { path, value }) if is_missing => {
                PatchOperation::Add(AddOperation { path, value })
            }
            other => other,
        };
        let refusal = "the server rejected our request due to an error in our request";
        json_patch::patch(object, &[operation])
            .map_err(|_| Refusal::new(422, "Invalid", refusal))?;
    }
    Ok(())
}
