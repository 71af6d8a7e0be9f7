//! Decodes the protobuf that a Kubernetes API server sends into any serde type.
//!
//! A type that decodes an object's JSON decodes the same value from its protobuf, whether it is a
//! `k8s-openapi` type, a [`serde_json::Value`] or a struct of three fields. What the type does not
//! ask for is stepped over by its length, unread, and strings are borrowed from the input.
//!
//! ```
//! use trueup_protobuf::Schema;
//!
//! #[derive(serde::Deserialize)]
//! struct Pod<'a> {
//!     #[serde(borrow)]
//!     status: Status<'a>,
//! }
//!
//! #[derive(serde::Deserialize)]
//! struct Status<'a> {
//!     phase: &'a str,
//! }
//!
//! let schema = Schema::of("v1", "Pod").expect("pods are covered");
//! let pod: Pod = schema.decode(b"\x1a\x09\x0a\x07Running")?;
//! assert_eq!(pod.status.phase, "Running");
//! # Ok::<(), trueup_protobuf::Error>(())
//! ```
//!
//! # Where it differs from JSON
//!
//! - Protobuf carries field numbers, not names, so fields added after [`KUBERNETES_MINOR`] are
//!   skipped. Ask a newer server for JSON if the type [could see them](Schema::sight_of).
//! - Times and base64 are made while decoding, so they fit a `String` or a `Cow<str>`, not a `&str`.
//! - A derived struct is shown only the fields that it names, so `deny_unknown_fields` denies nothing.
//! - Protobuf can't tell an empty list from none. Where JSON always has the field, it is `null`.

mod access;
mod de;
#[cfg(feature = "encode")]
mod encode;
mod envelope;
mod error;
mod field;
mod list_reader;
mod metadata;
mod node;
mod probe;
mod scalar;
#[rustfmt::skip]
mod table;
mod wire;

use std::fmt;

use serde::{Deserialize, de::DeserializeOwned};

use crate::{field::Field, node::Node, probe::Probe, wire::Payload};

pub use envelope::{Event, event, unwrap};
pub use error::Error;
pub use list_reader::{ListMeta, ListReader};
#[doc(hidden)]
pub use metadata::Metadata;

/// The media type to put in `Accept`, and to look for at the start of `Content-Type`.
pub const CONTENT_TYPE: &str = "application/vnd.kubernetes.protobuf";

/// The newest Kubernetes 1.x whose fields this crate knows.
pub const KUBERNETES_MINOR: u32 = table::MINOR;

/// The field numbers of one kind.
#[derive(Clone, Copy)]
pub struct Schema(&'static (&'static str, &'static str, field::Type));

/// What a type reads of an object.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sight {
    /// It could see a field that was added after [`KUBERNETES_MINOR`]: it names one that this crate
    /// doesn't know, or takes any, as a `serde_json::Value` does.
    pub unknown_fields: bool,
    /// It reads `metadata.managedFields`.
    pub managed_fields: bool,
}

impl Schema {
    /// Finds a kind's schema. Without one, ask the server for JSON.
    pub fn of(api_version: &str, kind: &str) -> Option<Schema> {
        table::KINDS.iter().find(|entry| entry.1 == kind && entry.0 == api_version).map(Schema)
    }

    /// Decodes a bare message, as [`ListReader`], [`event`] and [`unwrap`] return them.
    ///
    /// `apiVersion` and `kind` are not in the message, and come from the schema.
    pub fn decode<'de, T: Deserialize<'de>>(self, message: &'de [u8]) -> Result<T, Error> {
        T::deserialize(Node { ty: &self.0.2, payload: Payload::Bytes(message) })
    }

    /// What `T` would read of this kind, whatever the object.
    pub fn sight_of<T: DeserializeOwned>(self) -> Sight {
        let (mut sight, mut paths) = (Sight::default(), vec![Vec::<&Field>::new()]);
        while let Some(path) = paths.pop() {
            let probe = Probe::new(&path);
            _ = T::deserialize(Node { ty: &self.0.2, payload: Payload::Probe(&probe) });
            if probe.is_reached.get() {
                sight.unknown_fields |= probe.is_open.get();
                sight.managed_fields |=
                    path.iter().map(|field| field.name).eq(["metadata", "managedFields"]);
                let message = probe::message(path.last().map_or(&self.0.2, |field| &field.ty));
                let inner = message.into_iter().flat_map(probe::fields);
                let inner = inner.filter(|field| probe::message(&field.ty).is_some());
                paths.extend(inner.map(|field| [&path[..], &[field]].concat()));
            }
        }
        sight
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Schema({} {})", self.0.0, self.0.1)
    }
}
