//! The state of one run: the server, the processes, and the weather between them.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;
use tokio::time::Instant;
use trueup::{Keeps, internals::Probe};
use trueup_sim::internals::{Cluster, Shared, Store};

use crate::common::{self, Log};

pub const RENEW_DEADLINE: Duration = Duration::from_secs(4);

pub type Handle = Shared<World>;

pub struct World {
    pub cluster: Cluster,
    pub processes: Vec<Process>,
    pub weather: Weather,
    pub budget: Budget,
    /// Whether pods get slot names, which hold across processes.
    pub slot_names: bool,
    /// Which pods the quickstart's source keeps. PodSet's keeps its children.
    pub keeps: Keeps,
    pub elected: bool,
    /// How many writes the controller has sent.
    pub writes: usize,
    pub log: Log,
}

/// The most that each delay can be, in milliseconds, and how often a request goes wrong.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub latency: u64,
    pub pod_lag: u64,
    pub root_lag: u64,
    pub lateness: u64,
    pub fault_percent: u8,
}

/// How many pod creates and deletes there have been grounds for, less those that were made.
#[derive(Default)]
pub struct Budget {
    pub creates: i64,
    pub deletes: i64,
    /// The version at which a pod last left, or began to.
    pub shrunk: u64,
}

#[derive(Default)]
pub struct Process {
    pub probe: Option<Probe>,
    pub dead: bool,
    pub cut_off_until: Option<Instant>,
    /// When it sent the last Lease write that it knows to have succeeded.
    pub renewed: Option<Instant>,
    /// The version of the last pod event that it was given.
    pub pods_seen: u64,
    /// For each name, the version of the state that its store last showed.
    pub shown: BTreeMap<(String, String), u64>,
    /// The replies to its writes that its store has yet to be checked against.
    pub replies: Vec<(Instant, (String, String), u64)>,
}

impl World {
    pub fn new(traced: bool) -> Self {
        Self {
            cluster: common::cluster(),
            processes: Vec::new(),
            weather: Weather::default(),
            budget: Budget::default(),
            slot_names: false,
            keeps: Keeps::All,
            elected: false,
            writes: 0,
            log: Log::new(traced),
        }
    }

    pub fn store(&self) -> &Store {
        &self.cluster.server.store
    }

    pub fn pods(&self) -> impl Iterator<Item = &Value> {
        self.store().of("pods").map(|event| event.object())
    }

    pub fn set(&self) -> &Value {
        self.store().get("podsets.trueup.dev", "default", "web").unwrap().object()
    }
}

pub fn up_to(milliseconds: u64) -> Duration {
    Duration::from_millis(fastrand::u64(0..=milliseconds))
}
