//! As much of the server's encodings as the proxy needs: where an event ends, whom it is about, and how
//! one says 410.

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, header};
use serde::Deserialize;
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

/// Which object some bytes hold. Empty where they don't say.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Identity {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonObject {
    metadata: Identity,
}

#[derive(Default, Deserialize)]
struct JsonEvent {
    r#type: String,
    object: JsonObject,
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

    pub fn identity(self, object: &[u8]) -> Identity {
        if self != Self::Protobuf {
            return serde_json::from_slice::<JsonObject>(object).unwrap_or_default().metadata;
        }
        let envelope = object.strip_prefix(MAGIC).unwrap_or_default();
        let [name, namespace, resource_version] =
            [1, 3, 6].map(|field| text(envelope, &[2, 1, field]));
        Identity { namespace, name, resource_version }
    }

    /// An event's type, such as `ADDED`, and its object.
    pub fn describe(self, event: &[u8]) -> (String, Identity) {
        if self != Self::Protobuf {
            let event = serde_json::from_slice::<JsonEvent>(event).unwrap_or_default();
            return (event.r#type, event.object.metadata);
        }
        let event = event.get(4..).unwrap_or_default();
        (text(event, &[1]), self.identity(nested(event, &[2, 1])))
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

fn text(message: &[u8], path: &[u64]) -> String {
    String::from_utf8_lossy(nested(message, path)).into_owned()
}

/// Follows field numbers down through messages. Whatever is missing or malformed is empty.
fn nested<'a>(message: &'a [u8], path: &[u64]) -> &'a [u8] {
    path.iter().try_fold(message, |message, &number| field(message, number)).unwrap_or_default()
}

fn field(mut message: &[u8], number: u64) -> Option<&[u8]> {
    loop {
        let (tag, length) = (take_varint(&mut message)?, take_varint(&mut message)?);
        match tag & 7 {
            0 => {}
            2 if tag >> 3 == number => return message.get(..usize::try_from(length).ok()?),
            2 => message = message.get(usize::try_from(length).ok()?..)?,
            _ => return None,
        }
    }
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    Some(
        bytes
            .split_off(..=last)?
            .iter()
            .rev()
            .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_taken_only_once_it_is_whole_and_a_truncated_one_is_harmless() {
        for encoding in [Encoding::Json, Encoding::Protobuf] {
            let event = encoding.expired().unwrap();
            for cut in 0..event.len() {
                assert_eq!(encoding.next_event(&mut BytesMut::from(&event[..cut])), None);
                assert_eq!(encoding.describe(&event[..cut]).1.name, "");
            }
            let mut two = BytesMut::from(&event.repeat(2)[..]);
            assert_eq!(encoding.next_event(&mut two), Some(event.clone()));
            assert_eq!(encoding.describe(&two).0, "ERROR");
        }
    }
}
