//! The API server's framing of lists and watch events, in both encodings.

use std::convert::Infallible;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::{Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use trueup_protobuf::{CONTENT_TYPE, Schema};

use crate::fleet::Encoding;

pub type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub fn json(value: &Value) -> Reply {
    whole(Encoding::Json, value.to_string().into_bytes())
}

pub fn whole(encoding: Encoding, body: Vec<u8>) -> Reply {
    let content_type = if encoding == Encoding::Json { "application/json" } else { CONTENT_TYPE };
    reply(content_type, Full::from(body).boxed_unsync())
}

/// A watch that sends `first`, and then each chunk of `rest`.
pub fn watch(
    encoding: Encoding,
    first: impl Iterator<Item = Vec<u8>> + Send + 'static,
    rest: impl Stream<Item = Vec<u8>> + Send + 'static,
) -> Reply {
    let frames = stream::iter(first).chain(rest).map(|chunk| Ok(Frame::data(chunk.into())));
    let content_type = match encoding {
        Encoding::Json => "application/json".into(),
        Encoding::Protobuf => format!("{CONTENT_TYPE};stream=watch"),
    };
    reply(&content_type, StreamBody::new(frames).boxed_unsync())
}

pub fn failure(code: StatusCode, message: &str) -> Reply {
    let mut reply = json(&status(code, message));
    *reply.status_mut() = code;
    reply
}

/// The event that ends a watch whose resource version is too old.
pub fn expired(encoding: Encoding) -> Vec<u8> {
    let mut status = status(StatusCode::GONE, "too old resource version");
    status["reason"] = "Expired".into();
    event_of(encoding, "ERROR", &status)
}

/// The bookmark that ends the initial events of a streaming list.
pub fn end_of_list(encoding: Encoding, api_version: &str, kind: &str, version: usize) -> Vec<u8> {
    let annotations = json!({"k8s.io/initial-events-end": "true"});
    let metadata = json!({"resourceVersion": version.to_string(), "annotations": annotations});
    event_of(
        encoding,
        "BOOKMARK",
        &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}),
    )
}

pub fn event_of(encoding: Encoding, change: &str, object: &Value) -> Vec<u8> {
    let kind = object["kind"].as_str().unwrap_or_default();
    let encoded = match encoding {
        Encoding::Json => object.to_string().into_bytes(),
        Encoding::Protobuf => {
            let schema = Schema::of("v1", kind).expect("only core kinds are sent as protobuf");
            schema.encode(object).expect("the object fits its kind")
        }
    };
    let mut out = Vec::new();
    write_event(encoding, change, kind, &encoded, &mut out);
    out
}

pub fn write_event(encoding: Encoding, change: &str, kind: &str, object: &[u8], out: &mut Vec<u8>) {
    if encoding == Encoding::Json {
        let parts = [br#"{"type":""#, change.as_bytes(), br#"","object":"#, object, b"}\n"];
        return parts.into_iter().for_each(|part| out.extend(part));
    }
    let envelope = envelope_head(kind, object.len());
    let raw = head(1, envelope.len() + object.len());
    let extension = head(2, raw.len() + envelope.len() + object.len());
    let parts = [&record(1, change.as_bytes())[..], &extension, &raw, &envelope, object];
    out.extend((parts.iter().map(|part| part.len()).sum::<usize>() as u32).to_be_bytes());
    parts.into_iter().for_each(|part| out.extend(part));
}

/// What comes before a core kind's message of this length.
pub fn envelope_head(kind: &str, length: usize) -> Vec<u8> {
    let type_meta = [record(1, b"v1"), record(2, kind.as_bytes())].concat();
    [b"k8s\0".to_vec(), record(1, &type_meta), head(2, length)].concat()
}

pub fn record(number: u8, payload: &[u8]) -> Vec<u8> {
    [&head(number, payload.len()), payload].concat()
}

/// The tag and length of a protobuf record.
pub fn head(number: u8, mut length: usize) -> Vec<u8> {
    let mut head = vec![number << 3 | 2];
    while length >= 0x80 {
        head.push(length as u8 | 0x80);
        length >>= 7;
    }
    head.push(length as u8);
    head
}

fn status(code: StatusCode, message: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": code.as_u16(), "message": message,
        "reason": code.canonical_reason().unwrap_or_default().replace(' ', ""),
    })
}

fn reply(content_type: &str, body: UnsyncBoxBody<Bytes, Infallible>) -> Reply {
    Response::builder()
        .header("content-type", content_type)
        .body(body)
        .expect("the header is valid")
}
