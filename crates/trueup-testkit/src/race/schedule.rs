//! The file from which a finding is repeated.

use std::{io::Read, path::Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{injection::Injection, scenario::Scenario};
use crate::{
    Error, Result,
    manifests::read::{MAX_BYTES, read_text},
};

/// Format 2 adds to format 1: steps that delete, more aims, and packed objects. Format 3 adds
/// the upheavals, and is written only for those.
const FORMAT: u64 = 3;
/// An object with more JSON than this, which is mostly a CRD, is saved as gzip in base64.
const LARGEST_PLAIN: usize = 16 << 10;

/// The manifests, settings and fault that led to a finding, for [`Race::replay`](super::Race::replay).
/// It doesn't name the operator, so reading one never runs anything.
#[derive(Clone, Debug)]
pub struct Schedule(pub(super) ScheduleFile);

/// A schedule's file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ScheduleFile {
    format: u64,
    #[serde(rename = "aim")]
    pub injection: Option<Injection>,
    #[serde(flatten)]
    pub scenario: Scenario,
}

impl Schedule {
    /// Reads a file that holds [`to_json`](Self::to_json)'s text, of this or an earlier format.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (text, file) = (read_text(path.as_ref())?, path.as_ref().display());
        let text = text.trim_start_matches('\u{feff}');
        let broken = |error: serde_json::Error| {
            Error::input(
                format_args!("{file}:{}", error.line()),
                format_args!("not a schedule: {error}"),
            )
        };
        let mut schedule =
            match serde_json::from_str::<Value>(text).map_err(broken)?["format"].as_u64() {
                Some(1..=FORMAT) => serde_json::from_str(text).map(Self).map_err(broken),
                Some(other) => Err(Error::input(
                    &file,
                    format_args!("has format {other}; this version reads up to {FORMAT}"),
                )),
                None => Err(Error::input(&file, "not a schedule: it has no format version")),
            }?;
        let mut room = 4 * MAX_BYTES;
        for manifest in schedule.0.scenario.manifests_mut() {
            if let Value::String(packed) = &manifest.object {
                manifest.object = unpack(packed, &mut room).ok_or_else(|| {
                    Error::input(&file, "its packed objects are damaged, or larger than 128 MiB")
                })?;
            }
        }
        Ok(schedule)
    }

    /// The schedule as JSON, with a format version.
    pub fn to_json(&self) -> String {
        let mut file = self.0.clone();
        if file.format > 1 {
            for manifest in file.scenario.manifests_mut() {
                let text = manifest.object.to_string();
                if text.len() > LARGEST_PLAIN {
                    manifest.object = pack(&text).into();
                }
            }
        }
        serde_json::to_string_pretty(&file).expect("a schedule has only strings for keys") + "\n"
    }

    pub(super) fn new(scenario: &Scenario, injection: Option<&Injection>) -> Self {
        Self(ScheduleFile {
            format: if injection.is_some_and(|it| it.fault.upheaval().is_some()) {
                FORMAT
            } else {
                2
            },
            injection: injection.cloned(),
            scenario: scenario.clone(),
        })
    }
}

fn pack(text: &str) -> String {
    let mut packed = Vec::new();
    let read = GzEncoder::new(text.as_bytes(), Compression::default()).read_to_end(&mut packed);
    read.expect("a write to memory can't fail");
    BASE64_STANDARD.encode(packed)
}

/// Takes what it needs from `room`, in bytes.
fn unpack(packed: &str, room: &mut u64) -> Option<Value> {
    let (packed, mut text) = (BASE64_STANDARD.decode(packed).ok()?, Vec::new());
    *room -= GzDecoder::new(&packed[..]).take(*room).read_to_end(&mut text).ok()? as u64;
    serde_json::from_slice(&text).ok()
}
