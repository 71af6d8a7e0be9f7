//! Compressing objects against a dictionary of their like.

use std::{borrow::Cow, io, sync::Arc};

use parking_lot::Mutex;
use trueup_protobuf::Schema;
use zstd::{
    bulk::Compressor,
    dict::DecoderDictionary,
    zstd_safe::{DCtx, get_error_name},
};

use super::{Raw, lazy::Wrapping};

/// A dictionary is made of this many objects, after which it is replaced, twice: one object gives
/// a good start, and a sample of a big store then covers its other shapes.
const SAMPLES: [usize; 3] = [1, 8, 32];
/// Neighbours in a list are siblings, so the samples are taken this far apart.
const STRIDE: usize = 97;
const LARGEST_SAMPLE: usize = 16 << 10;
/// Higher levels take longer, and make pods no smaller.
const LEVEL: i32 = 1;

#[derive(Default)]
pub struct Packing {
    /// One for JSON and one for protobuf, which have few bytes in common.
    packers: [Mutex<Packer>; 2],
    /// Making a context costs more than using it.
    unpacker: Mutex<DCtx<'static>>,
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

pub struct Packed {
    length: usize,
    bytes: Box<[u8]>,
    codec: Arc<Codec>,
}

impl Wrapping for Packing {
    type Wrapped = Packed;
    const KEPT_FOR_READS: usize = 0;

    fn wrap(&self, raw: &Raw<&[u8]>) -> io::Result<Packed> {
        self.packers[usize::from(raw.schema.is_some())].lock().pack(raw)
    }

    fn unwrap<'a>(&self, packed: &'a Packed) -> Result<Raw<Cow<'a, [u8]>>, String> {
        let Codec { dictionary, schema } = &*packed.codec;
        let (mut bytes, mut unpacker) = (Vec::with_capacity(packed.length), self.unpacker.lock());
        unpacker
            .decompress_using_ddict(&mut bytes, &packed.bytes, dictionary.as_ddict())
            .map_err(get_error_name)?;
        Ok(Raw { bytes: bytes.into(), schema: *schema })
    }
}

impl Packer {
    fn pack(&mut self, raw: &Raw<&[u8]>) -> io::Result<Packed> {
        self.learn(raw)?;
        let (compressor, codec) = self.current.as_mut().ok_or(io::ErrorKind::NotFound)?;
        // A copy, since shrinking the oversized output in place would fragment the heap.
        let bytes = compressor.compress(raw.bytes)?.as_slice().into();
        Ok(Packed { length: raw.bytes.len(), bytes, codec: codec.clone() })
    }

    fn learn(&mut self, raw: &Raw<&[u8]>) -> io::Result<()> {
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
                    Some((Compressor::with_dictionary(LEVEL, &self.samples)?, Arc::new(codec)));
            }
        }
        Ok(())
    }
}
