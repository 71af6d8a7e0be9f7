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
use trueup_judge::Stored;

use super::cluster::Cluster;
use crate::{
    Ledger, Proxy, Request, Result, Verb,
    race::{
        ignore::{Ignored, is_lock},
        scenario::Scenario,
        stored::StoredChange,
    },
};

/// A request that has been made this often since the last change is polling, not progress.
const REPEATS: usize = 3;
/// A write that is unanswered for longer has failed on the way.
const LONGEST_WRITE: Duration = Duration::from_secs(10);

pub(in crate::race) struct Observer {
    /// By group and plural name.
    ledgers: BTreeMap<(String, String), Observed>,
    /// Without what is ignored.
    changes: Vec<StoredChange>,
    /// By uid, the latest of those.
    latest: HashMap<String, usize>,
    /// Whole, since even an ignored value must be hidden.
    secrets: Vec<Stored>,
    /// How many requests have been looked at, and how many at the start of the log have been answered.
    seen: usize,
    answered: usize,
    repeats: HashMap<(Verb, String), usize>,
    active: Instant,
}

struct Observed {
    resource: Arc<ApiResource>,
    ledger: Ledger<DynamicObject>,
    /// How many of its entries have been taken.
    taken: usize,
}

impl Observer {
    pub fn new() -> Self {
        Self {
            ledgers: BTreeMap::new(),
            changes: Vec::new(),
            latest: HashMap::new(),
            secrets: Vec::new(),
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
        for ApiResource { group, version, plural, .. } in cluster.resources(scenario) {
            self.observe(cluster, scenario, group, version, plural).await;
        }
        let recent = proxy.requests_from(self.answered);
        let new = &recent[self.seen - self.answered..];
        for call in new.iter().filter(|call| !scenario.ignored.has_request(call)) {
            if call.verb.is_write() {
                self.observe(cluster, scenario, &call.group, &call.version, &call.resource).await;
            }
            let repeats = self.repeats.entry((call.verb, call.uri.path().into())).or_default();
            *repeats += 1;
            if *repeats <= REPEATS {
                self.active = Instant::now();
            }
        }
        self.seen += new.len();
        self.answered += recent.iter().take_while(|call| !in_flight(call)).count();
        self.take_changes(&scenario.ignored);
    }

    /// Starts a ledger, from the start of the run, unless there is one or there should be none.
    /// In the report, what has happened so far gets the present time, so the sooner the better.
    pub async fn observe(
        &mut self,
        cluster: &Cluster,
        scenario: &Scenario,
        group: &str,
        version: &str,
        plural: &str,
    ) {
        let key = (group.to_owned(), plural.to_owned());
        if self.ledgers.contains_key(&key)
            || scenario.ignored.has_resource(group, plural) && plural != "secrets"
        {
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
            Some(Observed { resource: Arc::new(resource), ledger: ledger.ok()?, taken: 0 })
        };
        if let Some(observed) = start.await {
            self.ledgers.insert(key, observed);
            self.note_activity();
        }
    }

    /// Catches up with the server, on `only` one resource or on all.
    pub async fn sync(&mut self, only: Option<&str>, ignored: &Ignored) -> Result<()> {
        let due = self
            .ledgers
            .values()
            .filter(|observed| only.is_none_or(|only| observed.resource.plural == only));
        futures::future::try_join_all(Vec::from_iter(due.map(|observed| observed.ledger.sync())))
            .await?;
        self.take_changes(ignored);
        Ok(())
    }

    /// In the server's order.
    pub fn changes(&self) -> Vec<StoredChange> {
        let mut changes = self.changes.clone();
        changes.sort_by_key(StoredChange::version);
        changes
    }

    pub fn secrets(&self) -> &[Stored] {
        &self.secrets
    }

    fn take_changes(&mut self, ignored: &Ignored) {
        let mut new = Vec::new();
        for Observed { resource, ledger, taken } in self.ledgers.values_mut() {
            let entries = ledger.history_from(*taken);
            *taken += entries.len();
            new.extend(entries.into_iter().map(|entry| StoredChange::new(resource.clone(), entry)));
        }
        self.secrets.extend(
            new.iter().map(StoredChange::judged).filter(|stored| stored.is_secret()).cloned(),
        );
        new.retain(|stored| {
            !ignored.has_object(stored.address()) && !is_lock(&stored.judged().object)
        });
        for stored in new.into_iter().map(|stored| stored.without(ignored)) {
            let uid = stored.judged().uid();
            if !self.latest.get(uid).is_some_and(|&index| stored.repeats(&self.changes[index])) {
                self.latest.insert(uid.into(), self.changes.len());
                self.changes.push(stored);
                self.note_activity();
            }
        }
    }
}

fn in_flight(call: &Request) -> bool {
    call.verb.is_write()
        && call.fault.is_none()
        && call.server_status.is_none()
        && call.at.elapsed() < LONGEST_WRITE
}
