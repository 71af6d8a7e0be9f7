//! Makes a pod by copying its app's encoded template and overwriting what is unique to it.
//!
//! Every blank has a fixed width, so no length changes in either encoding. That keeps the replay
//! server cheap, which matters because it shares the machine with what it measures.

use std::io::Write;

use memchr::memmem;
use serde_json::Value;
use trueup_protobuf::Schema;

/// Resource versions start here, and so have eight digits.
pub const FIRST_VERSION: u32 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Json,
    Protobuf,
}

/// The part of a pod that changes.
#[derive(Clone, Copy)]
pub struct PodState {
    pub version: u32,
    pub ready: bool,
}

/// A value that differs between the pods of an app.
#[derive(Clone, Copy)]
pub enum Blank {
    Suffix,
    Uid,
    Version,
    Node,
    HostIp,
    PodIp,
    TokenSuffix,
    ContainerId,
    Created,
    Started,
    Changed,
    Index,
}

use Blank::*;

const BLANKS: [Blank; 12] = [
    Suffix,
    Uid,
    Version,
    Node,
    HostIp,
    PodIp,
    TokenSuffix,
    ContainerId,
    Created,
    Started,
    Changed,
    Index,
];

/// 2026-03-01T00:00:00Z. Pods' times fall in that month.
const MARCH: u64 = 1_772_323_200;
const DAY: u64 = 86_400;

impl Blank {
    /// What the template holds in its place.
    pub fn text(self) -> String {
        String::from_utf8(self.placeholder(Encoding::Json)).expect("placeholders are ASCII")
    }

    fn placeholder(self, encoding: Encoding) -> Vec<u8> {
        let width = match self {
            Suffix | TokenSuffix => 5,
            Uid => 36,
            Version => 8,
            Node => 4,
            Index => 3,
            HostIp | PodIp => 14,
            ContainerId => 64,
            Created | Started | Changed => {
                let mut time = vec![0; if encoding == Encoding::Json { 20 } else { 5 }];
                write_time(30 * DAY + self as u64, encoding, &mut time);
                return time;
            }
        };
        format!("{:@<width$}", format!("~{}", self as u8)).into_bytes()
    }

    /// `nth` tells apart the places that a blank has in one pod.
    fn fill(self, pod: u64, nth: u64, state: PodState, encoding: Encoding, mut out: &mut [u8]) {
        let mut rng = fastrand::Rng::with_seed(pod << 8 | self as u64);
        let node = pod * 7919 % 5000;
        let created = fastrand::Rng::with_seed(pod).u64(..20 * DAY);
        let octets = |n: u64| (100 + n / 22_500 % 150, 100 + n / 150 % 150, 100 + n % 150);
        match self {
            // The factor is coprime to the number of suffixes, so no two pods share one.
            Suffix => write_suffix(pod * 5_915_587, out),
            TokenSuffix => write_suffix(rng.u64(..), out),
            Uid => {
                write_hex(&mut rng, out);
                [8, 13, 18, 23].into_iter().for_each(|dash| out[dash] = b'-');
                (out[14], out[19]) = (b'4', b'a');
            }
            ContainerId => write_hex(&mut fastrand::Rng::with_seed(rng.u64(..) ^ nth), out),
            Version => write!(out, "{}", state.version).expect("eight digits"),
            Node => write!(out, "{node:04}").expect("four digits"),
            Index => write!(out, "{}", 100 + pod % 900).expect("three digits"),
            HostIp | PodIp => {
                let (a, b, c) =
                    octets(if matches!(self, HostIp) { node } else { 22_500 + pod * 7 });
                write!(out, "10.{a}.{b}.{c}").expect("three digits each");
            }
            Created => write_time(created, encoding, out),
            Started => write_time(created + rng.u64(1..20), encoding, out),
            Changed => write_time(21 * DAY + u64::from(state.version) % (7 * DAY), encoding, out),
        }
    }
}

/// One template in both encodings.
pub struct EncodedTemplate([Encoded; 2]);

struct Encoded {
    bytes: Vec<u8>,
    blanks: Vec<(Blank, std::ops::Range<usize>)>,
}

impl EncodedTemplate {
    pub fn new(template: &Value) -> Self {
        let encoded = |encoding, bytes: Vec<u8>| {
            let mut blanks = Vec::new();
            for blank in BLANKS {
                let placeholder = blank.placeholder(encoding);
                let places = memmem::find_iter(&bytes, &placeholder);
                blanks.extend(places.map(|at| (blank, at..at + placeholder.len())));
            }
            Encoded { bytes, blanks }
        };
        Self([
            encoded(Encoding::Json, template.to_string().into_bytes()),
            encoded(Encoding::Protobuf, schema().encode(template).expect("the template is a pod")),
        ])
    }

    pub fn len(&self, encoding: Encoding) -> usize {
        self.0[encoding as usize].bytes.len()
    }

    pub fn write(&self, pod: usize, state: PodState, encoding: Encoding, out: &mut Vec<u8>) {
        let Encoded { bytes, blanks } = &self.0[encoding as usize];
        let start = out.len();
        out.extend(bytes);
        for (nth, (blank, place)) in (0..).zip(blanks) {
            blank.fill(pod as u64, nth, state, encoding, &mut out[start..][place.clone()]);
        }
    }
}

pub fn schema() -> Schema {
    Schema::of("v1", "Pod").expect("pods have a schema")
}

fn write_suffix(mut number: u64, out: &mut [u8]) {
    for byte in out {
        *byte = b"bcdfghjklmnpqrstvwxz2456789"[(number % 27) as usize];
        number /= 27;
    }
}

fn write_hex(rng: &mut fastrand::Rng, out: &mut [u8]) {
    out.fill_with(|| b"0123456789abcdef"[usize::from(rng.u8(..) & 15)]);
}

fn write_time(seconds: u64, encoding: Encoding, mut out: &mut [u8]) {
    match encoding {
        Encoding::Json => {
            let (day, hour, minute) = (1 + seconds / DAY, seconds / 3600 % 24, seconds / 60 % 60);
            write!(out, "2026-03-{day:02}T{hour:02}:{minute:02}:{:02}Z", seconds % 60)
                .expect("it fits");
        }
        Encoding::Protobuf => {
            for (index, byte) in out.iter_mut().enumerate() {
                *byte = ((MARCH + seconds) >> (7 * index)) as u8 & 0x7f | u8::from(index < 4) << 7;
            }
        }
    }
}
