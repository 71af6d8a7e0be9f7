//! As much of the server's encodings as the proxy needs: where an event ends, and how one says 410.

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, header};
use serde_json::json;

use super::reply;

const MAGIC: &[u8] = b"k8s\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    /// One event a line.
    Json,
    /// Each event after its length, in four bytes.
    Protobuf,
    /// Passed on as it comes.
    Other,
}

impl Encoding {
    pub fn of(headers: &HeaderMap) -> Self {
        match headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()) {
            Some(value) if value.starts_with(reply::JSON) => Self::Json,
            Some(value) if value.starts_with("application/vnd.kubernetes.protobuf") => {
                Self::Protobuf
            }
            _ => Self::Other,
        }
    }

    /// Takes the first event off `buffer`, if all of it is there.
    pub fn next_event(self, buffer: &mut BytesMut) -> Option<Bytes> {
        let length = match self {
            Self::Json => buffer.iter().position(|&byte| byte == b'\n')? + 1,
            Self::Protobuf => u32::from_be_bytes(*buffer.first_chunk()?) as usize + 4,
            Self::Other => buffer.len().max(1),
        };
        (length <= buffer.len()).then(|| buffer.split_to(length).freeze())
    }

    /// The event with which the server says that a watch's version is too old.
    pub fn expired(self) -> Option<Bytes> {
        match self {
            Self::Json => Some(
                format!("{}\n", json!({"type": "ERROR", "object": reply::status_object(410)}))
                    .into(),
            ),
            Self::Protobuf => {
                let mut status = message(&[
                    (1, b""),
                    (2, b"Failure"),
                    (3, reply::MESSAGE.as_bytes()),
                    (4, b"Expired"),
                ]);
                put_varint(&mut status, 6 << 3);
                put_varint(&mut status, 410);
                let kind = message(&[(1, b"v1"), (2, b"Status")]);
                let object = [MAGIC, &message(&[(1, &kind), (2, &status)])].concat();
                let event = message(&[(1, b"ERROR"), (2, &message(&[(1, &object)]))]);
                Some([&(event.len() as u32).to_be_bytes()[..], &event].concat().into())
            }
            Self::Other => None,
        }
    }
}

/// A protobuf message of length-delimited fields.
fn message(fields: &[(u64, &[u8])]) -> Vec<u8> {
    let mut out = Vec::new();
    for (number, value) in fields {
        put_varint(&mut out, number << 3 | 2);
        put_varint(&mut out, value.len() as u64);
        out.extend_from_slice(value);
    }
    out
}

fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
