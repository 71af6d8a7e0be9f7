//! A column that keeps what the server sent, compressed.

use std::{any::TypeId, io, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use trueup_protobuf::Schema;
use zstd::{
    bulk::{Compressor, Decompressor},
    dict::DecoderDictionary,
};

use super::{Cell, Column, Plain, Raw, Version};
use crate::View;

/// A dictionary is made of this many objects, after which it is replaced, twice: one object gives
/// a good start, and a sample of a big store then covers its other shapes.
const SAMPLES: [usize; 3] = [1, 8, 32];
/// Neighbours in a list are siblings, so the samples are taken this far apart.
const STRIDE: usize = 97;
const LARGEST_SAMPLE: usize = 16 << 10;

pub struct Packed<V> {
    plain: Plain<V>,
    /// One for JSON and one for protobuf, which have few bytes in common.
    packers: [Mutex<Packer>; 2],
}

#[derive(Default)]
struct Packer {
    seen: usize,
    samples: Vec<u8>,
    current: Option<(Compressor<'static>, Arc<Codec>)>,
}

struct Codec {
    dictionary: DecoderDictionary<'static>,
    schema: Option<Schema>,
}

struct Parcel {
    version: Option<Version>,
    length: usize,
    bytes: Box<[u8]>,
    codec: Arc<Codec>,
}

impl<V> Default for Packed<V> {
    fn default() -> Self {
        Self { plain: Plain::default(), packers: Default::default() }
    }
}

impl<V: View> Column for Packed<V> {
    fn id(&self) -> TypeId {
        TypeId::of::<Self>()
    }

    fn metadata_only(&self) -> bool {
        V::METADATA_ONLY
    }

    fn fill(&self, raw: &Raw) -> Cell {
        match self.packers[usize::from(raw.schema.is_some())].lock().pack(raw) {
            Ok(parcel) => Arc::new(parcel),
            Err(_) => self.plain.fill(raw),
        }
    }

    fn same(&self, a: &Cell, b: &Cell) -> bool {
        let version = |cell: &Cell| cell.downcast_ref::<Parcel>()?.version;
        version(a).is_some() && version(a) == version(b)
    }

    fn open(&self, cell: &Cell) -> Result<Cell, String> {
        let Some(parcel) = cell.downcast_ref::<Parcel>() else { return self.plain.open(cell) };
        let bytes = Decompressor::with_prepared_dictionary(&parcel.codec.dictionary)
            .and_then(|mut decompressor| decompressor.decompress(&parcel.bytes, parcel.length))
            .map_err(|error| error.to_string())?;
        self.plain.open(&self.plain.fill(&Raw { bytes: bytes.into(), schema: parcel.codec.schema }))
    }

    fn json(&self, view: &Cell) -> Value {
        self.plain.json(view)
    }
}

impl Packer {
    fn pack(&mut self, raw: &Raw) -> io::Result<Parcel> {
        self.learn(raw)?;
        let (compressor, codec) = self.current.as_mut().ok_or(io::ErrorKind::NotFound)?;
        // A copy, since shrinking the oversized output in place would fragment the heap.
        let bytes = compressor.compress(&raw.bytes)?.as_slice().into();
        Ok(Parcel {
            version: raw.version().ok(),
            length: raw.bytes.len(),
            bytes,
            codec: codec.clone(),
        })
    }

    fn learn(&mut self, raw: &Raw) -> io::Result<()> {
        let (taken, due) = (self.seen / STRIDE + 1, self.seen.is_multiple_of(STRIDE));
        self.seen += 1;
        if due && SAMPLES.iter().any(|&size| taken <= size) {
            self.samples.extend(raw.bytes.iter().take(LARGEST_SAMPLE));
            if SAMPLES.contains(&taken) {
                let codec = Codec {
                    dictionary: DecoderDictionary::copy(&self.samples),
                    schema: raw.schema,
                };
                self.current =
                    Some((Compressor::with_dictionary(3, &self.samples)?, Arc::new(codec)));
            }
        }
        Ok(())
    }
}
