//! JSON that travels with an object from one version to another.
//!
//! A conversion may change only labels and annotations. The JSON goes into an annotation, unless that
//! would take them past their limit, for which the server fails the whole list. Labels have no such limit.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

/// The server's limit on all of an object's annotations.
const ROOM: usize = 256 << 10;
/// The bytes that fit into a label's value, in base64 and between two digits.
const PIECE: usize = 45;

pub fn put(object: &mut Value, key: &str, value: &impl Serialize) {
    let (text, metadata) = (json!(value).to_string(), &mut object["metadata"]);
    let others = metadata["annotations"].as_object().into_iter().flatten();
    let used: usize = others.map(|(key, text)| key.len() + text.as_str().map_or(0, str::len)).sum();
    if used + key.len() + text.len() <= ROOM {
        return metadata["annotations"][key] = text.into();
    }
    for (n, piece) in text.as_bytes().chunks(PIECE).enumerate() {
        metadata["labels"][format!("{key}-{n}")] = format!("0{}0", BASE64.encode(piece)).into();
    }
}

pub fn take<T: DeserializeOwned>(object: &mut Value, key: &str) -> Option<T> {
    let metadata = object.get_mut("metadata")?.as_object_mut()?;
    let mut json = Vec::new();
    for piece in (0..).map_while(|n| remove(metadata, "labels", &format!("{key}-{n}"))) {
        _ = BASE64.decode_vec(piece.get(1..piece.len().max(1) - 1).unwrap_or_default(), &mut json);
    }
    serde_json::from_slice(&remove(metadata, "annotations", key).map_or(json, Vec::from)).ok()
}

fn remove(metadata: &mut Map<String, Value>, field: &str, key: &str) -> Option<String> {
    let entries = metadata.get_mut(field)?.as_object_mut()?;
    let text = entries.remove(key)?;
    if entries.is_empty() {
        metadata.remove(field);
    }
    serde_json::from_value(text).ok()
}
