//! Compressing objects against a dictionary of their like.
//!
//! The best dictionary is a sibling, which halves the size and the time. Siblings come one after
//! another in a list, so one of each run is packed against a sample of the store, and the rest against it.

use std::{borrow::Cow, cell::RefCell, io, sync::Arc};

use parking_lot::Mutex;
use trueup_protobuf::{Metadata, Schema};
use zstd::{
    bulk::Compressor,
    dict::DecoderDictionary,
    zstd_safe::{DCtx, get_error_name},
};

use super::{Raw, Uid, lazy::Wrapping};

/// A dictionary is made of this many objects, after which it is replaced, twice: one object gives
/// a good start, and a sample of a big store then covers its other shapes.
const SAMPLES: [usize; 3] = [1, 8, 32];
/// Neighbours in a list are siblings, so the samples are taken this far apart.
const STRIDE: usize = 97;
const LARGEST_SAMPLE: usize = 16 << 10;
/// Higher levels take longer, and make pods no smaller.
const SAMPLED_LEVEL: i32 = 1;
/// What siblings don't share is mostly random, so this skips the coding of single bytes.
const SIBLING_LEVEL: i32 = -1;

thread_local! {
    /// Making a context costs more than using it.
    static UNPACKER: RefCell<Unpacker> = RefCell::default();
}

/// One packer for JSON and one for protobuf, which have few bytes in common.
#[derive(Default)]
pub struct Packing([Mutex<Packer>; 2]);

#[derive(Clone)]
pub struct Packed {
    length: usize,
    bytes: Arc<[u8]>,
    codec: Arc<Codec>,
}

enum Codec {
    Sampled { dictionary: DecoderDictionary<'static>, schema: Option<Schema> },
    Sibling(Packed),
}

#[derive(Default)]
struct Packer {
    seen: usize,
    samples: Vec<u8>,
    sampled: Option<Keyed>,
    /// The first owner of the last object.
    owner: Option<Uid>,
    /// From the second object in a row with that owner.
    sibling: Option<Keyed>,
}

struct Keyed(Compressor<'static>, Arc<Codec>);

#[derive(Default)]
struct Unpacker {
    context: DCtx<'static>,
    /// The last sibling that served as a dictionary.
    sibling: Option<(Arc<Codec>, Raw<Vec<u8>>)>,
}

impl Wrapping for Packing {
    type Wrapped = Packed;
    const KEPT_FOR_READS: usize = 0;

    fn wrap(&self, raw: &Raw<&[u8]>) -> io::Result<Packed> {
        self.0[usize::from(raw.schema.is_some())].lock().pack(raw)
    }

    fn unwrap<'a>(&self, packed: &'a Packed) -> Result<Raw<Cow<'a, [u8]>>, String> {
        let Raw { bytes, schema } = UNPACKER.with_borrow_mut(|unpacker| unpacker.unpack(packed))?;
        Ok(Raw { bytes: bytes.into(), schema })
    }
}

impl Packer {
    fn pack(&mut self, raw: &Raw<&[u8]>) -> io::Result<Packed> {
        self.learn(raw)?;
        let owner = raw.schema.and_then(|_| Metadata::of(raw.bytes)?.owners().next()?);
        let owner = owner.map(|(_, uid, _)| Uid::from(uid));
        let follows = owner.is_some() && owner == self.owner;
        self.owner = owner;
        self.sibling.take_if(|_| !follows);
        let keyed = self.sibling.as_mut().or(self.sampled.as_mut());
        let Keyed(compressor, codec) = keyed.ok_or(io::ErrorKind::NotFound)?;
        let bytes = compressor.compress(raw.bytes)?.into();
        let packed = Packed { length: raw.bytes.len(), bytes, codec: codec.clone() };
        if follows && self.sibling.is_none() {
            let compressor = Compressor::with_dictionary(SIBLING_LEVEL, raw.bytes)?;
            self.sibling = Some(Keyed(compressor, Arc::new(Codec::Sibling(packed.clone()))));
        }
        Ok(packed)
    }

    fn learn(&mut self, raw: &Raw<&[u8]>) -> io::Result<()> {
        let (taken, due) = (self.seen / STRIDE + 1, self.seen.is_multiple_of(STRIDE));
        self.seen += 1;
        if due && SAMPLES.iter().any(|&size| taken <= size) {
            self.samples.extend(raw.bytes.iter().take(LARGEST_SAMPLE));
            if SAMPLES.contains(&taken) {
                let dictionary = DecoderDictionary::copy(&self.samples);
                let codec = Arc::new(Codec::Sampled { dictionary, schema: raw.schema });
                let compressor = Compressor::with_dictionary(SAMPLED_LEVEL, &self.samples)?;
                self.sampled = Some(Keyed(compressor, codec));
            }
        }
        Ok(())
    }
}

impl Unpacker {
    fn unpack(&mut self, packed: &Packed) -> Result<Raw<Vec<u8>>, &'static str> {
        let mut bytes = Vec::with_capacity(packed.length);
        let (result, schema) = match &*packed.codec {
            Codec::Sampled { dictionary, schema } => {
                let dictionary = dictionary.as_ddict();
                (
                    self.context.decompress_using_ddict(&mut bytes, &packed.bytes, dictionary),
                    *schema,
                )
            }
            Codec::Sibling(sibling) => {
                let known =
                    self.sibling.take().filter(|(codec, _)| Arc::ptr_eq(codec, &packed.codec));
                let raw = known.map_or_else(|| self.unpack(sibling), |(_, raw)| Ok(raw))?;
                let (_, raw) = self.sibling.insert((packed.codec.clone(), raw));
                (
                    self.context.decompress_using_dict(&mut bytes, &packed.bytes, &raw.bytes),
                    raw.schema,
                )
            }
        };
        result.map(|_| Raw { bytes, schema }).map_err(get_error_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(number: u8, payload: &[u8]) -> Vec<u8> {
        [&[number << 3 | 2, u8::try_from(payload.len()).unwrap()], payload].concat()
    }

    #[test]
    fn objects_unpack_in_any_order_whichever_of_their_siblings_are_left() {
        let (packing, mut random) = (Packing::default(), fastrand::Rng::with_seed(0));
        let (schema, mut owner, mut all) = (Schema::of("v1", "Pod"), 0, Vec::new());
        for name in 0..1_000 {
            owner += u32::from(random.u8(..4) == 0);
            let reference = field(13, &field(4, format!("owner-{owner}").as_bytes()));
            let pod = field(1, &[field(1, format!("pod-{name}").as_bytes()), reference].concat());
            all.push((packing.wrap(&Raw { bytes: &pod, schema }).unwrap(), pod));
        }
        random.shuffle(&mut all);
        assert!(all.iter().any(|(packed, _)| matches!(*packed.codec, Codec::Sibling(_))));
        for (packed, pod) in all {
            let raw = packing.unwrap(&packed).unwrap();
            assert_eq!((&*raw.bytes, raw.schema.is_some()), (&pod[..], true));
        }
    }
}
