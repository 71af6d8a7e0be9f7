//! The promises, checked at every request, reply and event.

use std::{collections::BTreeMap, marker::PhantomData};

use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;
use trueup::{View, internals::Probe};
use trueup_controllers::pod_set::PodSet;
use trueup_judge::Change;
use trueup_sim::internals::{Call, Reply};

use crate::world::{RENEW_DEADLINE, World};

/// A view that says which state of an object a store holds. No pass reads it.
#[derive(Deserialize, Serialize)]
#[serde(bound = "")]
pub struct Stamp<K> {
    metadata: Version,
    #[serde(skip)]
    of: PhantomData<fn() -> K>,
}

#[derive(Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: String,
}

impl<K: Resource + 'static> View for Stamp<K> {
    type Of = K;
}

impl<K> Stamp<K> {
    pub fn version(&self) -> u64 {
        self.metadata.resource_version.parse().unwrap()
    }
}

impl<K> PartialEq for Stamp<K> {
    fn eq(&self, other: &Self) -> bool {
        self.metadata == other.metadata
    }
}

/// The circumstances in which a request left.
#[derive(Clone)]
pub struct Sent {
    pub process: usize,
    at: Instant,
    pass: u64,
    pods_seen: u64,
}

impl World {
    pub fn check_sending(&mut self, process: usize, call: &Call) -> Sent {
        if call.resource != "leases" {
            self.check_store(process);
        }
        let (sender, at) = (&self.processes[process], Instant::now());
        let sent = Sent { process, at, pass: self.passes(process), pods_seen: sender.pods_seen };
        if self.elected && !["", "leases"].contains(&call.resource.as_str()) {
            match sender.renewed {
                None => self
                    .log
                    .violate(format!("handover: {process} used {} before it led", call.resource)),
                Some(renewed) if call.is_write() && at >= renewed + RENEW_DEADLINE => {
                    self.log.violate(format!("handover: {process} wrote after its deadline"));
                }
                Some(_) => {}
            }
        }
        self.writes += usize::from(is_controllers_write(call));
        sent
    }

    /// Charges a create or a delete that took effect, unless one of the stated limits excuses it.
    pub fn landed(&mut self, sent: &Sent, call: &Call, pods_before: usize, late: bool) {
        let sender = &self.processes[sent.process];
        let deposed = sender.dead
            || (self.elected
                && sender.renewed.is_none_or(|renewed| renewed.elapsed() >= RENEW_DEADLINE));
        let excused = match self.live_pods().len().cmp(&pods_before) {
            std::cmp::Ordering::Equal => return,
            // A delayed create can land once its name, or a lower slot, has been freed. Only slot
            // names fence one that is delayed past a handover.
            std::cmp::Ordering::Greater => {
                self.budget.creates -= 1;
                (deposed && !self.slot_names)
                    || ((late || deposed) && self.budget.shrunk > sent.pods_seen)
            }
            // By the time that a delayed delete lands, another pod may have been chosen.
            std::cmp::Ordering::Less => {
                self.budget.deletes -= 1;
                self.budget.shrunk = self.store().version();
                late || deposed
            }
        };
        self.budget.creates += i64::from(excused);
        self.budget.deletes += i64::from(excused);
        if self.budget.creates < 0 || self.budget.deletes < 0 {
            self.log.violate(format!("no write to spare: {call} had no grounds"));
        }
    }

    pub fn check_reply(&mut self, sent: &Sent, call: &Call, answer: Option<&Reply>) {
        if is_controllers_write(call)
            && !self.processes[sent.process].dead
            && self.passes(sent.process) != sent.pass
        {
            self.log.violate(format!("one at a time: a pass began before the reply to {call}"));
        }
        self.check_store(sent.process);
        let Some((200 | 201, object)) = answer.filter(|_| call.is_write()) else {
            return;
        };
        let process = &mut self.processes[sent.process];
        let version =
            object["metadata"]["resourceVersion"].as_str().map(|text| text.parse().unwrap());
        match (call.resource.as_str(), version) {
            ("leases", _) => process.renewed = Some(sent.at),
            ("pods" | "podsets", Some(version)) => process.replies.push((
                Instant::now(),
                (call.resource.clone(), call.object_name().to_owned()),
                version,
            )),
            _ => {}
        }
    }

    /// What a store shows of each name must be a state that the name has had, no older than the
    /// one that it showed before, and no older than any write that has been answered.
    pub fn check_store(&mut self, id: usize) {
        let process = &mut self.processes[id];
        let Some(probe) = process.probe.as_ref().filter(|_| !process.dead) else { return };
        let (Some(pods), Some(sets)) = (stamps::<Pod>(probe), stamps::<PodSet>(probe)) else {
            return;
        };
        let held: BTreeMap<_, _> = pods.chain(sets).collect();
        // The clock moves only when every task is idle, so these replies have been dealt with.
        let answered: Vec<_> =
            process.replies.extract_if(.., |(at, ..)| *at < Instant::now()).collect();
        for name in held.keys().chain(answered.iter().map(|(_, name, _)| name)) {
            process.shown.entry(name.clone()).or_default();
        }

        let mut violations = Vec::new();
        for (name, shown) in &mut process.shown {
            let deletions = self
                .cluster
                .server
                .store
                .log
                .iter()
                .filter(|event| {
                    event.stored.change == Change::Deleted && event.stored.name() == name.1
                })
                .map(|event| event.version);
            let absent_since = |floor: u64| {
                [0].into_iter().chain(deletions.clone()).find(|version| *version >= floor)
            };
            let since = |floor: u64| {
                held.get(name).map_or_else(
                    || absent_since(floor),
                    |held| Some(*held).filter(|held| *held >= floor),
                )
            };
            let written = answered
                .iter()
                .filter(|(_, written, _)| written == name)
                .map(|(.., version)| *version)
                .fold(*shown, u64::max);
            match (since(*shown), since(written)) {
                (_, Some(version)) => *shown = version,
                (None, _) => violations.push(format!(
                    "no going back: {id} shows {name:?} at {:?} after {shown}",
                    held.get(name)
                )),
                (_, None) => violations.push(format!(
                    "own writes: {id} shows {name:?} at {:?} after writing {written}",
                    held.get(name)
                )),
            }
        }
        violations.into_iter().for_each(|violation| self.log.violate(violation));
    }

    pub fn live_pods(&self) -> Vec<&Value> {
        self.pods().filter(|pod| pod["metadata"].get("deletionTimestamp").is_none()).collect()
    }

    pub fn passes(&self, process: usize) -> u64 {
        self.processes[process].probe.as_ref().map_or(0, Probe::passes)
    }
}

fn is_controllers_write(call: &Call) -> bool {
    call.is_write() && call.resource != "leases"
}

fn stamps<K: Resource<DynamicType = ()> + 'static>(
    probe: &Probe,
) -> Option<impl Iterator<Item = ((String, String), u64)>> {
    let stamp = |object: trueup::Object<Stamp<K>>| {
        ((K::plural(&()).into_owned(), object.name().to_owned()), object.version())
    };
    Some(probe.objects()?.into_iter().map(stamp))
}
