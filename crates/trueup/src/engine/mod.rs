//! The runtime's logic, as state machines: inputs and time in, decisions out, and no IO.
//!
//! One [`Engine`] holds every store and key under one lock. That is what makes a read and its
//! recording, or a delta and its wake-ups, a single step.

mod doubt;
mod fate;
mod ids;
mod leadership;
mod readers;
mod reads;
mod schedule;
mod sources;
mod store;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use fastrand::Rng;
use hashbrown::HashMap;
use smol_str::SmolStr;
use tokio::time::Instant;

pub use self::{
    doubt::{Attempt, Doubt, Outcome, Sight, Step, Verdict},
    fate::{CHILDREN_FINALIZER, EFFECT_FINALIZER, Fate, PAUSED, REPLACING, is_runtimes},
    leadership::{
        assignment::{Assignment, FORMAT, Orders, Replica, Table},
        election::{Election, Move},
    },
    readers::{Answer, Criterion, Function, Question, Stage},
    reads::{
        cause::{Cause, Causes, Change},
        journal::Receipt,
        recording::Scope,
    },
    schedule::{
        backoff::backoff,
        keys::{Departed, DoubtedName},
        memory::Memory,
        pacing::Pacing,
        passes::PassId,
        start::Started,
    },
    sources::{
        cache::{Availability, Cache, StoreView},
        demand::Demand,
        followers::Following,
        members::Link,
        recovery::{HEALTHY, Next, Recovery, Setback, WATCH_MARGIN},
        relays::{Behind, Relayed},
    },
    store::{Input, Mark, Store},
};
use self::{
    ids::Ids,
    leadership::held_buckets::HeldBuckets,
    readers::Readers,
    reads::{
        cluster_facts::{Fact, Facts},
        journal::Journal,
    },
    schedule::{
        keys::{ControllerState, Keys},
        queue::{Lane, Queue},
    },
    sources::{followers::Follower, members::Member, relays::Relay},
    store::Delta,
};
use crate::{
    Key,
    object::{Place, Raw, Uid, Version},
    types::cluster::ClusterId,
};

pub type CacheId = usize;
pub type ControllerId = usize;
type KeyId = usize;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ReadId {
    Question(CacheId, u32),
    Fact(u32),
}

pub struct Engine {
    pub caches: Ids<Cache>,
    /// How many passes have begun.
    pub passes: u64,
    pub random: Rng,
    /// What the tasks that do the IO have yet to catch up with.
    pub changed: Changed,
    pub held: HeldBuckets,
    /// The stores of each place, after the one name that each holds, if it holds only one.
    places: HashMap<Place, BTreeSet<(Option<SmolStr>, CacheId)>>,
    members: BTreeMap<SmolStr, Member>,
    removed_members: BTreeSet<SmolStr>,
    /// How many members have ever been added.
    memberships: u64,
    /// The last take of buckets before the members' Secrets were read, if they have been.
    members_proven: Option<u64>,
    /// The process waits cold for its first bucket, so only followers' stores are watched.
    is_standby: bool,
    /// How many deltas have borne on a question.
    deltas: u64,
    keys: Keys,
    facts: Facts,
    relays: BTreeMap<ControllerId, Relay>,
    recent: VecDeque<Arc<Raw>>,
}

#[derive(Default)]
pub struct Changed {
    /// Stores that have begun, have ended, or must be listed again.
    pub stores: BTreeSet<CacheId>,
    /// Members that have joined or left.
    pub members: BTreeSet<ClusterId>,
}

impl Engine {
    pub fn new(random: Rng) -> Self {
        Self {
            caches: Ids::default(),
            passes: 0,
            random,
            changed: Changed::default(),
            held: HeldBuckets::default(),
            places: HashMap::new(),
            members: BTreeMap::new(),
            removed_members: BTreeSet::new(),
            memberships: 0,
            members_proven: Some(u64::MAX),
            is_standby: false,
            deltas: 0,
            keys: Keys::default(),
            facts: Facts::default(),
            relays: BTreeMap::new(),
            recent: VecDeque::new(),
        }
    }

    /// Wakes a key from outside, in each cluster where it has a root.
    pub fn trigger(&mut self, controller: ControllerId, key: &Key, now: Instant) {
        let clusters =
            self.keys.controllers.get(controller).into_iter().flat_map(|state| state.ids.values());
        for id in Vec::from_iter(clusters.filter_map(|ids| ids.get(key).copied())) {
            self.keys.wake(id, Cause::Trigger, now);
        }
    }

    /// Wakes a guest's key, now or when the engine comes to have it. `seen` is the root as the guest's own
    /// store has it, which may be behind or ahead. Returns whether there may be such a root.
    pub fn tell(
        &mut self,
        controller: ControllerId,
        key: Key,
        seen: Option<(Uid, Version)>,
        cause: Cause,
        now: Instant,
    ) -> bool {
        let Some(state) = self.keys.controllers.get_mut(controller) else { return false };
        let roots = &state.sources[0];
        let stores = roots.clusters.values().flat_map(|it| it.of(key.namespace(), &roots.source));
        let store = stores.flatten().map(|(cache, _)| &self.caches[*cache].store).next();
        let is_ahead = |(_, version): &(Uid, Version)| {
            store.is_none_or(|it| it.watched() < *version || it.collection.shard_key.is_some())
        };
        let stored = || Some(store?.get(&key.namespace, &key.name)?.uid.clone());
        let Some(root) = seen.filter(is_ahead).map(|(uid, _)| uid).or_else(stored) else {
            return false;
        };
        state.told.as_mut().map(|told| told.insert(key.clone(), root));
        if let Some(id) = self.keys.find(controller, "", &key) {
            self.keys.wake(id, cause, now);
        }
        true
    }

    pub fn trigger_all(&mut self, controller: ControllerId, now: Instant) {
        let clusters =
            self.keys.controllers.get(controller).into_iter().flat_map(|state| state.ids.values());
        let mut ids = Vec::from_iter(clusters.flat_map(|ids| ids.values().copied()));
        // A map's order differs from run to run.
        ids.sort_unstable();
        ids.into_iter().for_each(|id| self.keys.wake(id, Cause::Trigger, now));
    }

    /// The controllers that may have a new pass to start, or a new deadline.
    pub fn take_roused(&mut self) -> impl Iterator<Item = ControllerId> {
        self.keys.roused.drain(..)
    }

    pub fn queue(&self, controller: ControllerId) -> Option<&Queue> {
        self.keys.controllers.get(controller).map(|controller| &controller.queue)
    }
}

impl Changed {
    pub fn is_empty(&self) -> bool {
        self.stores.is_empty() && self.members.is_empty()
    }
}
