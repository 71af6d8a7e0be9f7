//! How a store keeps one view.

use std::{
    any::TypeId,
    borrow::Cow,
    fmt,
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value};
use smol_str::SmolStr;
use trueup_protobuf::{Schema, Sight};

use super::{Cell, Notes, Version};
use crate::{View, types::error::describe_panic};

/// One object as the server sent it.
#[derive(Clone)]
pub struct Raw<B = Bytes> {
    pub bytes: B,
    /// Set if the bytes are protobuf rather than JSON.
    pub schema: Option<Schema>,
}

/// The operations on one view's cells, without the view's type.
pub trait Column: Send + Sync {
    /// Equal for columns that can stand in for each other.
    fn id(&self) -> TypeId;
    fn metadata_only(&self) -> bool;
    /// What the view reads of a kind, unless looking for that panics.
    fn sight(&self, schema: Schema) -> Option<Sight>;
    /// Whether opening a cell may have to decode it.
    fn is_lazy(&self) -> bool {
        false
    }
    /// An object that doesn't fit the view gets a cell too, which fails to open.
    fn fill(&self, raw: &Raw<&[u8]>) -> Cell;
    fn same(&self, a: &Cell, b: &Cell) -> bool;
    /// The view in a cell, or why there is none.
    fn open(&self, cell: &Cell) -> Result<Cell, String>;
    /// The same, for a program whose read has found this many objects, and may well find them again.
    fn read(&self, cell: &Cell, _found: usize) -> Result<Cell, String> {
        self.open(cell)
    }
    /// Lets go of an opened view now, while that is cheap: its memory is in this core's cache.
    fn close(&self, _: &Cell) {}
    /// Only a lazy column keeps any.
    fn notes<'a>(&self, _: &'a Cell) -> Option<&'a Mutex<Notes>> {
        None
    }
    /// The object as the server sent it, if it is kept so and the view is all that was asked for.
    fn raw<'a>(&self, _: &'a Cell) -> Option<Raw<Cow<'a, [u8]>>> {
        None
    }
    /// An opened view as JSON.
    fn json(&self, view: &Cell) -> Value;
}

/// Keeps the decoded view.
pub struct Plain<V> {
    /// The first few values of a view that is only a few flags, which equal views then share.
    common: [OnceLock<Arc<V>>; 8],
}

#[derive(PartialEq)]
struct Undecodable(String);

impl Raw {
    pub fn json(bytes: Bytes) -> Self {
        Self { bytes, schema: None }
    }
}

impl<B: AsRef<[u8]>> Raw<B> {
    pub fn borrowed(&self) -> Raw<&[u8]> {
        Raw { bytes: self.bytes.as_ref(), schema: self.schema }
    }

    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T, String> {
        let bytes = self.bytes.as_ref();
        match self.schema {
            Some(schema) => schema.decode(bytes).map_err(|error| error.to_string()),
            None => serde_json::from_slice(bytes).map_err(|error| error.to_string()),
        }
    }

    /// Decodes the metadata, and reads no further.
    pub fn metadata<'a, T: Deserialize<'a>>(&'a self) -> Result<T, String> {
        #[derive(Deserialize)]
        struct Object<T> {
            metadata: T,
        }

        struct Until<'a, T>(&'a mut Option<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Until<'_, T> {
            type Value = ();

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
                while let Some(key) = map.next_key::<SmolStr>()? {
                    if key == "metadata" {
                        return map.next_value().map(|metadata| *self.0 = Some(metadata));
                    }
                    map.next_value::<IgnoredAny>()?;
                }
                Err(de::Error::missing_field("metadata"))
            }
        }

        if self.schema.is_some() {
            return self.decode().map(|Object { metadata }| metadata);
        }
        // Once it is found, the parser's complaint is only that the rest went unread.
        let (mut found, mut json) =
            (None, serde_json::Deserializer::from_slice(self.bytes.as_ref()));
        let ended = json.deserialize_map(Until(&mut found));
        found.ok_or_else(|| ended.err().map(|error| error.to_string()).unwrap_or_default())
    }

    pub fn without_managed_fields(&self) -> Option<Value> {
        #[derive(Deserialize)]
        struct Whole {
            metadata: Unmanaged,
            #[serde(flatten)]
            rest: Map<String, Value>,
        }

        let Whole { metadata, mut rest } = self.decode().ok()?;
        rest.insert("metadata".into(), metadata.rest.into());
        Some(rest.into())
    }

    /// Anyone who writes the object can plant managed fields that don't decode, so it is tried without them
    /// too. An error then names the field: a position would differ after any change to the object.
    fn decode_somehow<T: DeserializeOwned>(&self) -> Result<T, String> {
        self.decode().or_else(|reason| {
            let object = self.without_managed_fields().ok_or(reason)?;
            serde_path_to_error::deserialize(object).map_err(|error| error.to_string())
        })
    }

    /// Nothing of the object but who owns which field.
    pub fn managed_fields_only(&self) -> Option<Raw> {
        #[derive(Deserialize, Serialize)]
        struct Object {
            metadata: Metadata,
        }

        #[derive(Deserialize, Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            managed_fields: Option<Value>,
        }

        Some(Raw::json(serde_json::to_vec(&self.decode::<Object>().ok()?).ok()?.into()))
    }

    pub fn version(&self) -> Result<Version, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            resource_version: SmolStr,
        }

        Version::parse(&self.metadata::<Metadata>()?.resource_version)
    }
}

/// An object's metadata without the managed fields, which are most of it.
#[derive(Deserialize)]
pub struct Unmanaged {
    #[serde(rename = "managedFields")]
    _managers: Option<IgnoredAny>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl<V> Default for Plain<V> {
    fn default() -> Self {
        Self { common: Default::default() }
    }
}

impl<V: View> Plain<V> {
    fn share(&self, view: V) -> Arc<V> {
        if size_of::<V>() > size_of::<u32>() {
            return Arc::new(view);
        }
        let mut known = self.common.iter().map_while(OnceLock::get);
        if let Some(common) = known.find(|common| ***common == view) {
            return common.clone();
        }
        let view = Arc::new(view);
        if let Some(free) = self.common.iter().find(|slot| slot.get().is_none()) {
            _ = free.set(view.clone());
        }
        view
    }
}

impl<V: View> Column for Plain<V> {
    fn id(&self) -> TypeId {
        TypeId::of::<Self>()
    }

    fn metadata_only(&self) -> bool {
        V::METADATA_ONLY
    }

    fn sight(&self, schema: Schema) -> Option<Sight> {
        std::panic::catch_unwind(|| schema.sight_of::<V>()).ok()
    }

    fn fill(&self, raw: &Raw<&[u8]>) -> Cell {
        match std::panic::catch_unwind(AssertUnwindSafe(|| {
            raw.decode_somehow().map(|view| self.share(view))
        })) {
            Ok(Ok(view)) => view,
            Ok(Err(reason)) => Arc::new(Undecodable(reason)),
            Err(panic) => Arc::new(Undecodable(describe_panic(&*panic))),
        }
    }

    fn same(&self, a: &Cell, b: &Cell) -> bool {
        a.downcast_ref::<V>() == b.downcast_ref::<V>()
            && a.downcast_ref::<Undecodable>() == b.downcast_ref::<Undecodable>()
    }

    fn open(&self, cell: &Cell) -> Result<Cell, String> {
        match cell.downcast_ref() {
            Some(Undecodable(reason)) => Err(reason.clone()),
            None => Ok(cell.clone()),
        }
    }

    fn json(&self, view: &Cell) -> Value {
        serde_json::to_value(view.downcast_ref::<V>()).unwrap_or_default()
    }
}
