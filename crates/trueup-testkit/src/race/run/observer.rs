//! Watching the operator and the server, to know when they are quiet and what they did.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use kube::{
    Api,
    core::{ApiResource, DynamicObject, GroupVersionKind},
};

use super::cluster::Cluster;
use crate::{
    Counts, Ledger, Proxy, Request, Verb,
    feed::version_of,
    race::{error::Result, schedule::Scenario, stored::StoredChange},
};

/// A request that has been made this often since the last change is polling, not progress.
const REPEATS: usize = 3;
/// A write that is unanswered for longer has failed on the way.
const LONGEST_WRITE: Duration = Duration::from_secs(10);

pub(super) struct Observer {
    /// By group and plural name.
    ledgers: BTreeMap<(String, String), Observed>,
    /// How many requests have been looked at, and how many at the start of the log have been answered.
    seen: usize,
    answered: usize,
    repeats: HashMap<(Verb, String), usize>,
    active: Instant,
}

struct Observed {
    resource: Arc<ApiResource>,
    ledger: Ledger<DynamicObject>,
    counts: Counts,
}

impl Observer {
    pub fn new() -> Self {
        Self {
            ledgers: BTreeMap::new(),
            seen: 0,
            answered: 0,
            repeats: HashMap::new(),
            active: Instant::now(),
        }
    }

    /// How long nothing new has happened, as of the last [`look`](Self::look).
    pub fn silence(&self) -> Duration {
        self.active.elapsed()
    }

    /// Notes that something has just happened.
    pub fn note_activity(&mut self) {
        self.active = Instant::now();
        self.repeats.clear();
    }

    /// Starts on the log of a new proxy.
    pub fn change_proxy(&mut self) {
        (self.seen, self.answered) = (0, 0);
    }

    pub fn writing(&self) -> bool {
        self.answered < self.seen
    }

    pub async fn look(&mut self, cluster: &Cluster, proxy: &Proxy, scenario: &Scenario) {
        for ApiResource { group, version, plural, .. } in cluster.resources() {
            if !scenario.ignores(group, plural) {
                self.observe(cluster, group, version, plural).await;
            }
        }
        let recent = proxy.requests_from(self.answered);
        let new = &recent[self.seen - self.answered..];
        for call in new.iter().filter(|call| !scenario.ignores(&call.group, &call.resource)) {
            if call.verb.is_write() {
                self.observe(cluster, &call.group, &call.version, &call.resource).await;
            }
            let repeats = self.repeats.entry((call.verb, call.uri.path().into())).or_default();
            *repeats += 1;
            if *repeats <= REPEATS {
                self.active = Instant::now();
            }
        }
        self.seen += new.len();
        self.answered += recent.iter().take_while(|call| !in_flight(call)).count();

        let mut changed = false;
        for Observed { ledger, counts, .. } in self.ledgers.values_mut() {
            changed |= std::mem::replace(counts, ledger.counts()) != *counts;
        }
        if changed {
            self.note_activity();
        }
    }

    /// Starts a ledger, from the start of the run, unless there is one or the resource can't be listed.
    /// In the report, what has happened so far gets the present time, so the sooner the better.
    pub async fn observe(&mut self, cluster: &Cluster, group: &str, version: &str, plural: &str) {
        let key = (group.to_owned(), plural.to_owned());
        if self.ledgers.contains_key(&key) {
            return;
        }
        let start = async {
            let listed = match group {
                "" => cluster.client.list_core_api_resources(version).await,
                _ => cluster.client.list_api_group_resources(&format!("{group}/{version}")).await,
            };
            let kind =
                listed.ok()?.resources.into_iter().find(|resource| resource.name == plural)?.kind;
            let resource = ApiResource::from_gvk_with_plural(
                &GroupVersionKind::gvk(group, version, &kind),
                plural,
            );
            let ledger = Ledger::start_from(
                Api::all_with(cluster.client.clone(), &resource),
                Some(cluster.start),
            )
            .await;
            Some(Observed {
                resource: Arc::new(resource),
                ledger: ledger.ok()?,
                counts: Counts::default(),
            })
        };
        if let Some(observed) = start.await {
            self.ledgers.insert(key, observed);
            self.note_activity();
        }
    }

    pub async fn sync(&self) -> Result<()> {
        futures::future::try_join_all(self.ledgers.values().map(|observed| observed.ledger.sync()))
            .await?;
        Ok(())
    }

    pub fn changes(&self) -> Vec<StoredChange> {
        let mut changes = Vec::new();
        for Observed { resource, ledger, .. } in self.ledgers.values() {
            changes.extend(
                ledger
                    .history()
                    .into_iter()
                    .map(|entry| StoredChange::new(resource.clone(), entry)),
            );
        }
        changes.sort_by_key(|stored| version_of(&*stored.object));
        changes
    }
}

fn in_flight(call: &Request) -> bool {
    call.verb.is_write()
        && call.fault.is_none()
        && call.server_status.is_none()
        && call.at.elapsed() < LONGEST_WRITE
}
