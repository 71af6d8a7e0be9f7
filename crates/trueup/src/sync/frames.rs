//! Cutting a watch's byte stream into events. Chunk boundaries mean nothing.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use kube::core::Status;
use serde::Deserialize;
use serde_json::value::RawValue;
use smol_str::SmolStr;
use trueup_protobuf::Schema;

use crate::{
    cluster::{Trouble, transport},
    object::{Collection, Raw},
};

/// Far above what etcd stores. A longer event means that the stream is garbage.
const LONGEST: usize = 256 << 20;

pub struct Frames {
    buffer: BytesMut,
    /// How much of the buffer is known to hold no newline.
    scanned: usize,
    /// Set if the stream is protobuf.
    schema: Option<Schema>,
}

pub struct Event {
    pub kind: SmolStr,
    /// A copy, so that keeping it doesn't pin the whole buffer.
    pub object: Raw,
}

impl Event {
    /// What an `ERROR` event says.
    pub fn into_trouble(self) -> Trouble {
        let answered = |status: Box<Status>| {
            let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
            let retry_after = Some(Duration::from_secs(seconds.min(120).into()));
            Trouble::Answered { status, retry_after }
        };
        self.object.decode().map_or_else(Trouble::Garbled, answered)
    }
}

impl Frames {
    pub fn of<B>(collection: &Collection, response: &http::Response<B>) -> Self {
        Self::new(collection.schema().filter(|_| transport::is_protobuf(response)))
    }

    fn new(schema: Option<Schema>) -> Self {
        Self { buffer: BytesMut::new(), scanned: 0, schema }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    pub fn next(&mut self) -> Result<Option<Event>, String> {
        let event = if self.schema.is_some() { self.next_protobuf() } else { self.next_json() }?;
        if event.is_none() && self.buffer.len() > LONGEST {
            return Err("an event is endlessly long".into());
        }
        Ok(event)
    }

    fn next_protobuf(&mut self) -> Result<Option<Event>, String> {
        let Some((length, rest)) = self.buffer.split_first_chunk() else { return Ok(None) };
        let Some(frame) = rest.get(..u32::from_be_bytes(*length) as usize) else { return Ok(None) };
        let event = trueup_protobuf::event(frame).map_err(|error| error.to_string())?;
        let schema = if event.kind == "ERROR" { Schema::of("v1", "Status") } else { self.schema };
        let event = Event {
            kind: event.kind.into(),
            object: Raw { bytes: Bytes::copy_from_slice(event.object), schema },
        };
        self.buffer.advance(length.len() + frame.len());
        Ok(Some(event))
    }

    fn next_json(&mut self) -> Result<Option<Event>, String> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: SmolStr,
            #[serde(borrow)]
            object: &'a RawValue,
        }

        while let Some(end) = memchr::memchr(b'\n', &self.buffer[self.scanned..]) {
            let line = self.buffer.split_to(std::mem::take(&mut self.scanned) + end + 1);
            if !line.trim_ascii().is_empty() {
                let Line { r#type, object } =
                    serde_json::from_slice(&line).map_err(|error| error.to_string())?;
                return Ok(Some(Event {
                    kind: r#type,
                    object: Raw::json(Bytes::copy_from_slice(object.get().as_bytes())),
                }));
            }
        }
        self.scanned = self.buffer.len();
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_survive_any_chunking() {
        let stream = b"{\"type\":\"ADDED\",\"object\":{\"a\":1}}\n\n{\"object\":{},\"type\":\"DELETED\"}\n{\"type\":";
        for size in 1..=stream.len() {
            let (mut frames, mut events) = (Frames::new(None), Vec::new());
            for chunk in stream.chunks(size) {
                frames.push(chunk);
                while let Some(event) = frames.next().unwrap() {
                    events.push((event.kind, event.object.bytes));
                }
            }
            assert_eq!(
                events,
                [("ADDED".into(), r#"{"a":1}"#.into()), ("DELETED".into(), "{}".into())]
            );
        }
    }
}
