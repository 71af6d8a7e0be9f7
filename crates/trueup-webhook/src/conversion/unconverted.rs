//! Standing in for an object that can't be converted, so that it doesn't fail every list.
//!
//! The stand-in has the object's metadata and conditions, and no spec. So no typed reader takes it
//! for a real one. The object itself is in an annotation, from which it comes back whole.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use trueup::names::UNCONVERTED;

use super::luggage::{put, take};

/// The annotation's value. It is stored in clusters.
#[derive(Deserialize, Serialize)]
struct Original {
    /// Without its metadata.
    object: Map<String, Value>,
    why: String,
}

pub fn stand_in(object: Value, api_version: &str, why: String) -> Result<Value, String> {
    let mut stand_in =
        json!({"apiVersion": api_version, "kind": object["kind"], "metadata": object["metadata"]});
    copy_conditions(&object, &mut stand_in);
    let Value::Object(mut object) = object else { return Err(why) };
    object.remove("metadata");
    let why = why[..why.floor_char_boundary(1024)].to_owned();
    put(&mut stand_in, UNCONVERTED, &Original { object, why });
    Ok(stand_in)
}

/// The object that `object` stands in for, or else `object`. One that has been given a spec is mended.
pub fn original(mut object: Value, is_version: impl Fn(&Value) -> bool) -> Value {
    let found = take::<Original>(&mut object, UNCONVERTED).map(|found| Value::from(found.object));
    let Some(mut original) =
        found.filter(|found| object["spec"].is_null() && is_version(&found["apiVersion"]))
    else {
        return object;
    };
    copy_conditions(&object, &mut original);
    (original["kind"], original["metadata"]) = (object["kind"].take(), object["metadata"].take());
    original
}

fn copy_conditions(from: &Value, to: &mut Value) {
    if from["status"]["conditions"].is_array() {
        json_patch::merge(to, &json!({"status": {"conditions": from["status"]["conditions"]}}));
    }
}
