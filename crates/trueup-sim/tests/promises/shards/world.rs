//! The server and the network under several replicas, and what must hold between them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;
use trueup_sim::internals::{
    Answer, Call, Cluster, Director, Event, Fate, Loss, Passage, Reply, Shared,
};

use crate::{
    common::{self, Log},
    world::{RENEW_DEADLINE, Weather, up_to},
};

pub type Handle = Shared<World>;

pub struct World {
    pub cluster: Cluster,
    pub processes: Vec<Process>,
    pub weather: Weather,
    /// Whether a request can land after its sender has given up on it.
    pub has_late_commits: bool,
    /// By name, which no two share.
    pub sets: BTreeMap<String, Set>,
    pub log: Log,
}

#[derive(Default)]
pub struct Process {
    pub dead: bool,
    pub lease_blocked: bool,
    /// Until then nothing leaves it and nothing reaches it.
    pub thaw: Option<Instant>,
    /// When it sent the last Lease write that it knows to have succeeded.
    renewed: Option<Instant>,
}

#[derive(Default)]
pub struct Set {
    pub namespace: String,
    /// How many pod creates and deletes there have been grounds for, less those that were made.
    pub creates: i64,
    pub deletes: i64,
    /// A process for each pass that is running, and for each write that has yet to land.
    pub workers: Vec<usize>,
}

#[derive(Clone)]
pub struct Ticket {
    process: usize,
    at: Instant,
    /// The set that a write is for.
    set: Option<String>,
}

impl World {
    pub fn new(traced: bool) -> Self {
        Self {
            cluster: common::cluster(),
            processes: Vec::new(),
            weather: Weather::default(),
            has_late_commits: false,
            sets: BTreeMap::new(),
            log: Log::new(traced),
        }
    }

    pub fn set(&self, name: &str) -> &Value {
        let store = &self.cluster.server.store;
        store.get("podsets.trueup.dev", &self.sets[name].namespace, name).unwrap().object()
    }

    pub fn live_pods(&self, set: &str) -> Vec<&Value> {
        let pods = self.cluster.server.store.of("pods").map(|event| event.object());
        let is_live = |pod: &&Value| {
            pod["metadata"]["ownerReferences"][0]["name"] == set
                && pod["metadata"].get("deletionTimestamp").is_none()
        };
        pods.filter(is_live).collect()
    }

    pub fn begin_work(&mut self, process: usize, set: &str) {
        let workers = &mut self.sets.get_mut(set).unwrap().workers;
        let other = workers.iter().copied().find(|other| *other != process);
        workers.push(process);
        if let Some(other) = other {
            self.log.violate(format!("no overlap: {process} works on {set} while {other} does"));
        }
    }

    pub fn end_work(&mut self, process: usize, set: &str) {
        let workers = &mut self.sets.get_mut(set).unwrap().workers;
        workers.remove(workers.iter().position(|worker| *worker == process).unwrap());
    }

    fn frozen_for(&self, process: usize) -> Duration {
        self.processes[process].thaw.map_or(Duration::ZERO, |thaw| thaw - Instant::now())
    }
}

impl Director for World {
    type Ticket = Ticket;

    fn cluster(&mut self) -> &mut Cluster {
        &mut self.cluster
    }

    fn sending(&mut self, process: usize, call: &Arc<Call>) -> Option<(Fate, Ticket)> {
        let (sender, weather, at) = (&self.processes[process], self.weather, Instant::now());
        let (is_lease, frozen) = (call.resource == "leases", self.frozen_for(process));
        if sender.dead || (sender.lease_blocked && is_lease) {
            return None;
        }
        let set = (call.is_write() && ["pods", "podsets"].contains(&call.resource.as_str()))
            .then(|| call.object_name().split('-').next().unwrap().to_owned());
        let deadline = sender.renewed.map_or(at, |renewed| renewed + RENEW_DEADLINE);
        if set.is_some() && at >= deadline {
            self.log.violate(format!("handover: {process} wrote after its deadline"));
        }
        // Timers can't be stopped for one process. One that was truly frozen would come to this write
        // only when it thawed, and would look at its deadline then.
        if set.is_some() && at + frozen >= deadline {
            return None;
        }
        let mut fate =
            Fate { there: up_to(weather.latency), back: up_to(weather.latency), loss: None };
        let rarity = if set.is_some() { 1 } else { 6 };
        if !call.resource.is_empty() && fastrand::u8(..100) < weather.fault_percent / rarity {
            match fastrand::u8(..4) {
                0 => fate.loss = Some(Loss::Request),
                _ if call.verb == "watch" => {}
                1 => fate.loss = Some(Loss::Reply),
                2 if self.has_late_commits || is_lease => {
                    (fate.there, fate.loss) = (up_to(weather.lateness), Some(Loss::Patience));
                }
                _ => fate.back = up_to(weather.lateness),
            }
        }
        fate.there += frozen;
        self.log.note(|| format!("{process} sends {call}: {fate:?}"));
        let set = set.filter(|_| fate.loss != Some(Loss::Request));
        set.iter().for_each(|set| self.begin_work(process, set));
        Some((fate, Ticket { process, at, set }))
    }

    fn landing(&mut self, ticket: &Ticket, call: &Arc<Call>) -> Option<Answer> {
        let mut call = call.clone();
        if call.query.get("limit").is_some_and(|limit| limit != "1") {
            Arc::make_mut(&mut call).query.insert("limit".into(), "5".into());
        }
        let count = |world: &Self| ticket.set.as_ref().map_or(0, |set| world.live_pods(set).len());
        let before = count(self) as i64;
        let answer = self.cluster.server.handle(&call);
        let answer =
            answer.map_err(|gap| self.log.violate(format!("{call} meets {gap:?}"))).ok()?;
        if let Answer::Reply((code, object)) = &answer {
            let table = &object["metadata"]["annotations"]["trueup.dev/shards"];
            let table = table.as_str().unwrap_or_default();
            self.log.note(|| format!("  {call} of {} lands: {code} {table}", ticket.process));
        }
        if let Some(name) = &ticket.set {
            self.end_work(ticket.process, name);
            let change = count(self) as i64 - before;
            let set = self.sets.get_mut(name).unwrap();
            (set.creates, set.deletes) = (set.creates - change.max(0), set.deletes + change.min(0));
            if set.creates < 0 || set.deletes < 0 {
                self.log.violate(format!("no write to spare: {call} had no grounds"));
            }
        }
        Some(answer)
    }

    fn replying(&mut self, ticket: &Ticket, call: &Call, reply: Option<&Reply>) -> bool {
        if call.resource == "leases" && call.is_write() && matches!(reply, Some((200 | 201, _))) {
            self.processes[ticket.process].renewed = Some(ticket.at);
        }
        true
    }

    fn passage(&mut self, process: usize, _: &str, event: &Event) -> Passage {
        let Weather { pod_lag, root_lag, .. } = self.weather;
        let lag = if &*event.stored.resource == "pods" { pod_lag } else { root_lag };
        Passage::After(up_to(lag) + self.frozen_for(process))
    }

    fn delivering(&mut self, _: usize, _: &str, _: &Event) -> bool {
        true
    }
}
