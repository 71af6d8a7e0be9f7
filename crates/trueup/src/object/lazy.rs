//! A column that keeps what the server sent, and decodes it when someone looks inside.
//!
//! A decoded object is up to twenty times the size of its bytes, so only the latest few stay decoded. What
//! tallies and indexes make of an object is noted beside it, and none of them decodes it again.

use std::{
    any::TypeId,
    borrow::Cow,
    collections::VecDeque,
    io,
    sync::{Arc, LazyLock, OnceLock, Weak},
};

use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use trueup_protobuf::{Schema, Sight};

use super::{Cell, Column, Notes, Plain, Raw, trees};
use crate::View;

/// Objects stay decoded until this many bytes of others have been: long enough for an event to go
/// through all its tallies, and to be described.
const KEPT_BRIEFLY: usize = 32 << 10;

/// Decoded, so many bytes take about a quarter of the container's memory, or of the machine's.
static MOST_FOR_WALKS: LazyLock<usize> = LazyLock::new(|| {
    let number = |path: &str| {
        std::fs::read_to_string(path)
            .ok()?
            .split_whitespace()
            .find_map(|word| word.parse::<usize>().ok())
    };
    let limits =
        ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"].map(number);
    let machine = number("/proc/meminfo").map(|kib| kib << 10);
    limits.into_iter().chain([machine]).flatten().min().unwrap_or(0) / 80
});

/// How an object's bytes are kept.
pub trait Wrapping: Default + Send + Sync + 'static {
    type Wrapped: Send + Sync;
    /// The same as [`KEPT_BRIEFLY`], for objects that a program has listed and looked inside. It grows for
    /// a program that keeps walking more.
    const KEPT_FOR_READS: usize;
    /// Whether the metadata will do, whatever the view.
    const METADATA_ONLY: bool = false;

    fn wrap(&self, raw: &Raw<&[u8]>) -> io::Result<Self::Wrapped>;
    fn unwrap<'a>(&self, wrapped: &'a Self::Wrapped) -> Result<Raw<Cow<'a, [u8]>>, String>;
}

/// Keeps the bytes as they came.
#[derive(Default)]
pub struct Verbatim<const METADATA_ONLY: bool = false>;

pub struct Lazy<V, W: Wrapping> {
    plain: Plain<V>,
    wrapping: W,
    briefly: Mutex<Decoded<W::Wrapped>>,
    for_reads: Mutex<Decoded<W::Wrapped>>,
    /// Whether views of two versions of an object always differ, as those with all its metadata do.
    sees_version: OnceLock<bool>,
}

#[derive(Deserialize, PartialEq)]
struct Head<M> {
    metadata: M,
}

struct Parcel<T> {
    wrapped: T,
    notes: Mutex<Notes>,
}

/// The parcels that hold their views, oldest first, each with its size in bytes.
struct Decoded<T> {
    parcels: VecDeque<(Weak<Parcel<T>>, usize)>,
    bytes: usize,
    budget: usize,
}

impl<V: View, W: Wrapping> Column for Lazy<V, W> {
    fn id(&self) -> TypeId {
        TypeId::of::<Self>()
    }

    fn metadata_only(&self) -> bool {
        V::METADATA_ONLY || W::METADATA_ONLY
    }

    fn sight(&self, schema: Schema) -> Option<Sight> {
        self.plain.sight(schema)
    }

    fn is_lazy(&self) -> bool {
        true
    }

    fn fill(&self, raw: &Raw<&[u8]>) -> Cell {
        match self.wrapping.wrap(raw) {
            Ok(wrapped) => Arc::new(Parcel { wrapped, notes: Mutex::default() }),
            Err(_) => self.plain.fill(raw),
        }
    }

    fn same(&self, a: &Cell, b: &Cell) -> bool {
        let raw = |cell| self.wrapping.unwrap(&Self::parcel(cell)?.wrapped).ok();
        let Some((one, other)) = raw(a).zip(raw(b)) else { return false };
        // One version can come in two encodings, whole or not, and after a restore, with two contents.
        let metadata = |raw: &Raw<Cow<[u8]>>| raw.decode::<Head<ObjectMeta>>().ok();
        let looks_the_same = || match W::METADATA_ONLY {
            true => metadata(&one) == metadata(&other),
            false => self.plain.same(&self.decode(&one), &self.decode(&other)),
        };
        one.bytes == other.bytes
            || ((!self.sees_version(&one) || one.version() == other.version()) && looks_the_same())
    }

    fn open(&self, cell: &Cell) -> Result<Cell, String> {
        self.open_for(cell, &self.briefly, 0)
    }

    fn read(&self, cell: &Cell, found: usize) -> Result<Cell, String> {
        match found > 1 && W::KEPT_FOR_READS > 0 {
            true => self.open_for(cell, &self.for_reads, found),
            false => self.open(cell),
        }
    }

    fn raw<'a>(&self, cell: &'a Cell) -> Option<Raw<Cow<'a, [u8]>>> {
        let parcel = Self::parcel(cell).filter(|_| TypeId::of::<V>() == TypeId::of::<V::Of>())?;
        self.wrapping.unwrap(&parcel.wrapped).ok()
    }

    fn close(&self, cell: &Cell) {
        self.notes(cell)
            .and_then(|notes| notes.lock().view.take())
            .into_iter()
            .for_each(trees::recycle);
    }

    fn notes<'a>(&self, cell: &'a Cell) -> Option<&'a Mutex<Notes>> {
        Some(&Self::parcel(cell)?.notes)
    }

    fn json(&self, view: &Cell) -> Value {
        self.plain.json(view)
    }
}

impl<V: View, W: Wrapping> Lazy<V, W> {
    fn parcel(cell: &Cell) -> Option<&Parcel<W::Wrapped>> {
        cell.downcast_ref()
    }

    fn decode(&self, raw: &Raw<Cow<[u8]>>) -> Cell {
        let raw = &raw.borrowed();
        let is_pod = TypeId::of::<V>() == TypeId::of::<Pod>();
        is_pod
            .then(|| trees::decode_pod::<V>(raw))
            .flatten()
            .unwrap_or_else(|| self.plain.fill(raw))
    }

    fn sees_version(&self, sample: &Raw<Cow<[u8]>>) -> bool {
        *self.sees_version.get_or_init(|| {
            let mut object = sample.decode::<Value>().unwrap_or_default();
            let [one, other] = ["1", "2"].map(|version| {
                object
                    .pointer_mut("/metadata/resourceVersion")
                    .into_iter()
                    .for_each(|own| *own = version.into());
                self.plain.fill(&Raw { bytes: object.to_string().as_bytes(), schema: None })
            });
            !self.plain.same(&one, &other)
        })
    }

    fn open_for(
        &self,
        cell: &Cell,
        decoded: &Mutex<Decoded<W::Wrapped>>,
        found: usize,
    ) -> Result<Cell, String> {
        let Ok(parcel) = cell.clone().downcast::<Parcel<W::Wrapped>>() else {
            return self.plain.open(cell);
        };
        if let Some(view) = &parcel.notes.lock().view {
            return Ok(view.clone());
        }
        let raw = self.wrapping.unwrap(&parcel.wrapped)?;
        let view = self.plain.open(&self.decode(&raw))?;
        let is_walked_again = parcel.notes.lock().decoded(view.clone(), found > 1);
        let (mut decoded, bytes) = (decoded.lock(), raw.bytes.len());
        // With room to spare, since those that have changed since count too.
        let walk = bytes.saturating_mul(found + found / 2);
        if is_walked_again && walk > decoded.budget && walk <= *MOST_FOR_WALKS {
            decoded.budget = walk;
        }
        decoded.add(&parcel, bytes);
        Ok(view)
    }
}

impl<T> Decoded<T> {
    fn add(&mut self, parcel: &Arc<Parcel<T>>, bytes: usize) {
        self.bytes += bytes;
        while self.bytes > self.budget
            && let Some((oldest, bytes)) = self.parcels.pop_front()
        {
            self.bytes -= bytes;
            oldest.upgrade().inspect(|oldest| oldest.notes.lock().view = None);
        }
        self.parcels.push_back((Arc::downgrade(parcel), bytes));
    }
}

impl<const METADATA_ONLY: bool> Wrapping for Verbatim<METADATA_ONLY> {
    type Wrapped = Raw<Box<[u8]>>;
    /// About 3,000 pods.
    const KEPT_FOR_READS: usize = 16 << 20;
    const METADATA_ONLY: bool = METADATA_ONLY;

    fn wrap(&self, raw: &Raw<&[u8]>) -> io::Result<Self::Wrapped> {
        // A write's reply is the whole object.
        let bytes = match METADATA_ONLY && raw.schema.is_none() {
            true => {
                let Head::<&RawValue> { metadata } = serde_json::from_slice(raw.bytes)?;
                let kind = r#""apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata""#;
                format!(r#"{{{kind},"metadata":{metadata}}}"#).into_bytes()
            }
            false => raw.bytes.into(),
        };
        Ok(Raw { bytes: bytes.into(), schema: raw.schema })
    }

    fn unwrap<'a>(&self, raw: &'a Self::Wrapped) -> Result<Raw<Cow<'a, [u8]>>, String> {
        Ok(Raw { bytes: Cow::Borrowed(&raw.bytes), schema: raw.schema })
    }
}

impl<V, W: Wrapping> Default for Lazy<V, W> {
    fn default() -> Self {
        let decoded = |budget| Mutex::new(Decoded { parcels: VecDeque::new(), bytes: 0, budget });
        let (plain, wrapping, sees_version) = Default::default();
        Self {
            plain,
            wrapping,
            briefly: decoded(KEPT_BRIEFLY),
            for_reads: decoded(W::KEPT_FOR_READS),
            sees_version,
        }
    }
}
