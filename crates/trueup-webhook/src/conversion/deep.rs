//! Fields that are nested too deeply to decode, which a free-form part of a schema admits. They travel as text.

use std::collections::BTreeMap;

use serde_json::{
    Map, Value,
    value::{RawValue, to_raw_value},
};

/// The field of an object that has them, by name. It is stored in clusters, within a stand-in.
pub const TOO_DEEP: &str = "trueup.dev/too-deep";

pub fn decode(json: &str) -> serde_json::Result<Value> {
    let (mut object, mut deep) = (Map::new(), Map::new());
    for (name, field) in serde_json::from_str::<BTreeMap<String, &RawValue>>(json)? {
        // With levels to spare, for the annotations in which it may be kept.
        match serde_json::from_str::<[[[[Value; 1]; 1]; 1]; 1]>(&format!("[[[[{field}]]]]")) {
            Ok([[[[value]]]]) => object.insert(name, value),
            Err(_) => deep.insert(name, field.get().into()),
        };
    }
    object.extend((!deep.is_empty()).then(|| (TOO_DEEP.into(), deep.into())));
    Ok(object.into())
}

pub fn encode(mut object: Value) -> serde_json::Result<String> {
    let deep = object.as_object_mut().and_then(|fields| fields.remove(TOO_DEEP));
    let Some(Value::Object(deep)) = deep else { return Ok(object.to_string()) };
    let mut fields = BTreeMap::new();
    // Anyone may have written these, so each must be JSON, and only a status may replace the stand-in's own.
    for (name, text) in deep {
        let field = text.as_str().and_then(|text| RawValue::from_string(text.into()).ok());
        fields.extend(field.map(|field| (name, field)));
    }
    for (name, field) in object.as_object().into_iter().flatten() {
        if name != "status" || !fields.contains_key(name) {
            fields.insert(name.clone(), to_raw_value(field)?);
        }
    }
    serde_json::to_string(&fields)
}
