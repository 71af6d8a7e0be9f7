//! The record of one run.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
    time::Instant,
};

use trueup_judge::{Difference, Scrubber, Secrets, is_built_in};

use trueup_judge::Fault as FaultKind;

use super::stored::StoredChange;
use crate::{Change, Request, Verb, proxy::Delivery};

#[derive(Debug)]
pub(super) struct Recording {
    pub start: Instant,
    pub fault: Option<FaultKind>,
    /// Each time that the fault struck.
    pub strikes: Vec<Instant>,
    /// Those that have ended.
    pub phases: Vec<Phase>,
    /// The operator's requests, but for those to what is ignored.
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
    /// How the roots have suffered, if an upheaval ended the run.
    pub casualties: Option<Vec<Difference>>,
}

#[derive(Clone, Debug)]
pub(super) struct Phase {
    pub time: Range<Instant>,
    /// The server's changes belong to a phase by version, since a ledger may hear of them late.
    pub versions: Range<u64>,
    /// The versions up to the operator's first rest. A control run goes on after it.
    pub until_first_quiet: Range<u64>,
    /// The version at which the step had been applied.
    pub landed: u64,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Quiet,
    Busy,
    /// The next step came before the operator had seen this one.
    Missed,
}

impl Recording {
    /// The writes that the server accepted.
    pub fn writes(&self) -> impl Iterator<Item = &Request> {
        self.calls.iter().filter(|call| call.is_accepted_write())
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
        self.changes.iter().filter(move |stored| versions.contains(&stored.version()))
    }

    /// The changes among `versions` that the operator made: its request, the object before, and after.
    pub fn authored(
        &self,
        versions: &Range<u64>,
    ) -> Vec<(&Request, Option<&StoredChange>, &StoredChange)> {
        let mut writes = HashMap::<_, Vec<_>>::new();
        for write in self.writes() {
            writes.entry((&*write.resource, &*write.name)).or_default().push(write);
        }
        // By uid: the object, and since when it has been alive or, once it is leaving, has been that.
        let mut lives = HashMap::<_, (&StoredChange, Instant)>::new();
        let mut authored = Vec::new();
        for stored in self.changes_in(0..versions.end) {
            let (address, life) = (stored.address(), lives.get(stored.judged().uid()).copied());
            let candidates = [address.name, ""].map(|name| writes.get(&(address.resource, name)));
            let mut candidates =
                (candidates.into_iter().flatten().flatten().copied()).filter(|call| {
                    call.at <= stored.at && [address.namespace, ""].contains(&&*call.namespace)
                });
            let was_leaving = life.is_some_and(|(before, _)| before.judged().is_leaving());
            let leaves = stored.judged().is_leaving() && !was_leaving;
            let is_recent = |call: &Request| life.is_none_or(|(_, since)| call.at >= since);
            // The answer to a deletion has no version. A write that changes nothing has another's.
            let call = match stored.change {
                Change::Existed => None,
                _ if leaves => candidates.rfind(|call| is_deletion(call) && is_recent(call)),
                Change::Deleted => candidates.rfind(|call| {
                    !is_deletion(call) && call.subresource.is_empty() && is_recent(call)
                }),
                _ => candidates
                    .find(|call| call.stored_version == stored.version() && !is_deletion(call))
                    .filter(|call| {
                        call.subresource == "status"
                            || !life.is_some_and(|(before, _)| stored.is_status_write(before))
                    }),
            };
            let since = match life {
                Some(_) if leaves => stored.at,
                Some((_, since)) => since,
                None if stored.change == Change::Existed => self.start,
                None => call.map_or(stored.at, |call| call.at),
            };
            lives.insert(stored.judged().uid(), (stored, since));
            let call = call.filter(|_| versions.contains(&stored.version()));
            authored.extend(call.map(|call| (call, life.map(|(before, _)| before), stored)));
        }
        authored
    }

    /// The custom resources from manifests that are alive before the version `end`.
    pub fn roots(&self, end: u64) -> Vec<&StoredChange> {
        let is_root = |stored: &&StoredChange| {
            !is_built_in(&stored.resource.group) && self.applied.contains(stored.judged().uid())
        };
        let latest = BTreeMap::from_iter(
            self.changes_in(0..end).filter(is_root).map(|it| (it.judged().uid(), it)),
        );
        latest.into_values().filter(|stored| !stored.judged().is_leaving()).collect()
    }

    pub fn scrubber(&self) -> Scrubber {
        Scrubber::new(self.changes.iter().map(StoredChange::judged), &self.applied)
    }

    pub fn seconds(&self, at: Instant) -> f64 {
        at.saturating_duration_since(self.start).as_millis() as f64 / 1000.0
    }
}

fn is_deletion(call: &Request) -> bool {
    call.verb == Verb::Delete || call.subresource == "eviction"
}
