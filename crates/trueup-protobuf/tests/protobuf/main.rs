//! Protobuf must decode to what JSON decodes to, and bad input to an error.

mod hostile;
mod server;
mod types;
mod vectors;

use serde_json::Value;
use trueup_protobuf::{Error, ListMeta, ListReader};

/// Fails with the first path at which two values differ, since whole objects are too long to read.
#[track_caller]
fn assert_same(protobuf: &Value, json: &Value, path: &str) {
    match (protobuf, json) {
        (Value::Object(ours), Value::Object(theirs)) => {
            for key in ours.keys().chain(theirs.keys()) {
                match (ours.get(key), theirs.get(key)) {
                    (Some(ours), Some(theirs)) if ours == theirs => {}
                    (Some(ours), Some(theirs)) => {
                        assert_same(ours, theirs, &format!("{path}.{key}"))
                    }
                    (ours, theirs) => panic!("{path}.{key}: protobuf {ours:?}, JSON {theirs:?}"),
                }
            }
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            for (index, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
                assert_same(ours, theirs, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(protobuf, json, "{path}"),
    }
}

/// A length-delimited record, for fields below 16.
fn record(number: u8, payload: &[u8]) -> Vec<u8> {
    let mut record = vec![number << 3 | 2];
    let mut length = payload.len();
    while length >= 0x80 {
        record.push(length as u8 | 0x80);
        length >>= 7;
    }
    record.push(length as u8);
    record.extend(payload);
    record
}

fn read_in_chunks(page: &[u8], size: usize) -> Result<(Vec<Vec<u8>>, ListMeta), Error> {
    let (mut reader, mut items) = (ListReader::default(), Vec::new());
    for chunk in page.chunks(size) {
        reader.push(chunk, |item| items.push(item.to_vec()))?;
    }
    Ok((items, reader.finish()?))
}
