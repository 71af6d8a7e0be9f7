//! The state of one run: the server, the processes, and the weather between them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use tokio::{sync::mpsc, time::Instant};
use trueup::internals::Probe;

use crate::model::Server;

pub const RENEW_DEADLINE: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Handle(Arc<Mutex<World>>);

pub struct World {
    pub server: Server,
    pub processes: Vec<Process>,
    pub weather: Weather,
    pub budget: Budget,
    /// Whether pods get slot names, which hold across processes.
    pub slot_names: bool,
    pub elected: bool,
    /// How many writes the controller has sent.
    pub writes: usize,
    pub watchers: Vec<Watcher>,
    pub violation: Option<String>,
    pub trace: Option<Vec<String>>,
    began: Instant,
    published: usize,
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
    pub lease_blocked: bool,
    /// When it sent the last Lease write that it knows to have succeeded.
    pub renewed: Option<Instant>,
    /// The version of the last pod event that it was given.
    pub pods_seen: u64,
    /// For each name, the version of the state that its store last showed.
    pub shown: BTreeMap<(String, String), u64>,
    /// The replies to its writes that its store has yet to be checked against.
    pub replies: Vec<(Instant, (String, String), u64)>,
}

pub struct Watcher {
    pub resource: String,
    pub events: mpsc::UnboundedSender<(Instant, u64, Bytes)>,
}

impl Handle {
    pub fn new(traced: bool) -> Self {
        Self(Arc::new(Mutex::new(World {
            server: Server::new(),
            processes: Vec::new(),
            weather: Weather::default(),
            budget: Budget::default(),
            slot_names: false,
            elected: false,
            writes: 0,
            watchers: Vec::new(),
            violation: None,
            trace: traced.then(Vec::new),
            began: Instant::now(),
            published: 0,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }
}

impl World {
    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>9.3} {}", self.began.elapsed().as_secs_f64(), line()));
        }
    }

    pub fn violate(&mut self, violation: String) {
        self.note(|| format!("VIOLATION {violation}"));
        self.violation.get_or_insert(violation);
    }

    /// When an event that happens now reaches a watcher of `resource`.
    pub fn due(&self, resource: &str) -> Instant {
        Instant::now()
            + up_to(if resource == "pods" { self.weather.pod_lag } else { self.weather.root_lag })
    }

    /// Sends the server's new events on their way.
    pub fn publish(&mut self) {
        for event in &self.server.log[self.published..] {
            for watcher in self.watchers.iter().filter(|watcher| watcher.resource == event.resource)
            {
                _ = watcher.events.send((
                    self.due(&event.resource),
                    event.version,
                    event.line.clone(),
                ));
            }
        }
        self.published = self.server.log.len();
    }
}

pub fn up_to(milliseconds: u64) -> Duration {
    Duration::from_millis(fastrand::u64(0..=milliseconds))
}
