//! Telling when a cluster has come to rest, and when it never will.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::model::Event;

/// The most objects in a run.
const MOST_OBJECTS: usize = 2_000;
/// In one step an object may change this often, and ten times more for each object that there has been.
const MOST_CHANGES: usize = 200;
/// This many requests within a `BURST`, with no change among them, are a hot loop.
const MOST_IDLE_REQUESTS: usize = 2_000;
const BURST: Duration = Duration::from_secs(60);

pub struct Unrest {
    /// When the last change or fault was over.
    pub until: Instant,
    /// A request that the server will never take, and when it was last refused.
    pub refused: Option<(Instant, String)>,
    /// In this step, by resource and name.
    changes: BTreeMap<(String, String), usize>,
    most_objects: usize,
    idle_since: Instant,
    idle_requests: usize,
}

impl Unrest {
    pub fn after(earliest: Instant) -> Self {
        let now = Instant::now();
        Self {
            until: earliest.max(now),
            refused: None,
            changes: BTreeMap::new(),
            most_objects: 0,
            idle_since: now,
            idle_requests: 0,
        }
    }

    pub fn lasts(&mut self, longer: Duration) {
        self.until = self.until.max(Instant::now() + longer);
    }

    /// The error says why there will be no rest.
    pub fn changed(&mut self, event: &Event, objects: usize) -> Result<(), String> {
        self.lasts(Duration::ZERO);
        (self.idle_requests, self.most_objects) = (0, self.most_objects.max(objects));
        let name =
            event.object()["metadata"]["generateName"].as_str().unwrap_or(event.stored.name());
        let changes = self.changes.entry((event.kind.resource.clone(), name.into())).or_default();
        *changes += 1;
        match () {
            () if objects > MOST_OBJECTS => Err(format!(
                "there are over {MOST_OBJECTS} objects, which is the most that a run holds"
            )),
            () if *changes > MOST_CHANGES + 10 * self.most_objects => {
                Err(format!("{} keeps changing", event.stored.label()))
            }
            () => Ok(()),
        }
    }

    /// Whether this request makes a hot loop.
    pub fn is_spinning(&mut self) -> bool {
        if self.idle_since.elapsed() > BURST {
            (self.idle_since, self.idle_requests) = (Instant::now(), 0);
        }
        self.idle_requests += 1;
        self.idle_requests > MOST_IDLE_REQUESTS + 5 * self.changes.len()
    }
}
