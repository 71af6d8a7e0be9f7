//! The record of one run.

use std::{collections::HashSet, ops::Range, time::Instant};

use trueup_judge::Secrets;

use super::stored::StoredChange;
use crate::{Request, Verb, feed::version_of, proxy::Delivery};

#[derive(Debug)]
pub(super) struct Recording {
    pub start: Instant,
    /// Those that have ended.
    pub phases: Vec<Phase>,
    /// The operator's requests, but for those to ignored resources.
    pub calls: Vec<Request>,
    pub deliveries: Vec<Delivery>,
    /// In the server's order.
    pub changes: Vec<StoredChange>,
    /// What the engine did.
    pub marks: Vec<(Instant, String)>,
    /// The uids of the objects that came from manifests.
    pub applied: HashSet<String>,
    /// The end of the operator's output.
    pub output: Option<String>,
    pub secrets: Secrets,
}

#[derive(Clone, Debug)]
pub(super) struct Phase {
    pub time: Range<Instant>,
    /// The server's changes belong to a phase by version, since a ledger may hear of them late.
    pub versions: Range<u64>,
    /// The versions up to the operator's first rest. A control run goes on after it.
    pub until_first_quiet: Range<u64>,
    pub went_quiet: bool,
}

impl Recording {
    /// The writes that the server accepted.
    pub fn writes(&self) -> impl Iterator<Item = &Request> {
        self.calls.iter().filter(|call| {
            call.verb.is_write()
                && matches!(call.server_status, Some(200..300))
                && call.query("dryRun").is_none()
        })
    }

    pub fn writes_in(&self, phase: usize) -> impl Iterator<Item = &Request> {
        self.writes().filter(move |write| self.phases[phase].time.contains(&write.at))
    }

    pub fn watches(&self, resource: &str) -> bool {
        self.calls.iter().any(|call| call.verb == Verb::Watch && call.resource == resource)
    }

    /// The changes up to the end of `phase`.
    pub fn changes_through(&self, phase: usize) -> impl Iterator<Item = &StoredChange> {
        self.changes_in(0..self.phases[phase].versions.end)
    }

    pub fn changes_in(&self, versions: Range<u64>) -> impl Iterator<Item = &StoredChange> {
        self.changes.iter().filter(move |stored| versions.contains(&version_of(&*stored.object)))
    }

    pub fn seconds(&self, at: Instant) -> f64 {
        at.saturating_duration_since(self.start).as_millis() as f64 / 1000.0
    }
}
