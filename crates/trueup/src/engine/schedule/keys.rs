//! The keys of all controllers: their reads, their causes and their running passes.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    sync::Arc,
};

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use slab::Slab;
use smol_str::SmolStr;
use tokio::time::Instant;

use super::queue::Ending;
use crate::{
    Key,
    engine::{
        CacheId, Cause, Causes, Change, ControllerId, Follower, Ids, Journal, KeyId, Lane, Memory,
        Queue, ReadId, StoreView,
        sources::{cache::User, wanted::Wanted},
    },
    object::{Collection, Place, Uid},
    types::cluster::ClusterId,
};

#[derive(Default)]
pub struct Keys {
    pub states: Slab<KeyState>,
    pub controllers: Ids<ControllerState>,
    /// The controllers that may have a new pass to start, or a new deadline.
    pub roused: Vec<ControllerId>,
}

pub struct ControllerState {
    /// By the name of the root's cluster, so that no two passes overlap when a member is replaced.
    pub ids: BTreeMap<SmolStr, HashMap<Key, KeyId>>,
    pub queue: Queue,
    pub sources: Vec<Wanted>,
    /// The keys that wait for their sources, by their root's store, namespace and take.
    pub held: BTreeMap<(CacheId, SmolStr, u64), BTreeSet<KeyId>>,
    /// A source has changed in a way that may end such a wait.
    pub must_reconsider: bool,
    pub departed: Vec<Departed>,
    pub follower: Option<Follower>,
    /// For a guest, the roots that it has ever been told to reconcile. No other is woken.
    pub told: Option<HashMap<Key, Uid>>,
}

/// A key whose root has gone out of sight, and so may still exist.
pub struct Departed {
    pub cluster: ClusterId,
    pub key: Key,
    pub memory: Arc<Memory>,
}

pub struct KeyState {
    pub controller: ControllerId,
    pub key: Key,
    pub root: StoreView,
    pub reads: BTreeSet<ReadId>,
    /// How many deltas bore on its reads without changing an answer.
    pub absorbed: u64,
    /// The number of the last delta that bore on them.
    pub last_delta: u64,
    pub causes: Causes,
    pub doubted: Vec<DoubtedName>,
    /// Most keys have nothing to remember.
    pub memory: Option<Arc<Memory>>,
    /// The root was there when the controller first saw its store.
    pub inherited: bool,
    pub pass: Option<Box<Running>>,
}

pub struct Running {
    pub serial: u64,
    /// Whether the pass may still read and start writes.
    pub open: bool,
    /// The root was deleted during the pass, though it may be back by the end.
    pub root_deleted: bool,
    pub journal: Journal,
    /// What is known so far of how the pass ends.
    pub ending: Ending,
}

/// A name whose create may yet land.
#[derive(Clone)]
pub struct DoubtedName {
    /// The cluster's name and the collection's path, and for a generated name its prefix.
    pub origin: String,
    pub key: Key,
    /// Where a store would show the object, if any would.
    pub place: Option<Place>,
    /// The pass that last tried to create it.
    pub pass: crate::engine::PassId,
}

impl ControllerState {
    pub fn new(sources: Vec<Wanted>, queue: Queue) -> Self {
        let (ids, held, departed, follower, told) = Default::default();
        Self { ids, queue, sources, held, must_reconsider: false, departed, follower, told }
    }
}

impl KeyState {
    pub fn record(&mut self, read: ReadId) {
        self.reads.insert(read);
        if let Some(running) = &mut self.pass {
            running.journal.read(read);
        }
    }
}

impl Keys {
    pub fn find(&self, controller: ControllerId, cluster: &str, key: &Key) -> Option<KeyId> {
        self.controllers.get(controller)?.ids.get(cluster)?.get(key).copied()
    }

    /// Finds or adds the key of a root in `cache`.
    pub fn for_root(
        &mut self,
        User { controller, column, .. }: User,
        cache: CacheId,
        collection: &Arc<Collection>,
        key: Key,
    ) -> KeyId {
        let root = StoreView { cache, column, collection: collection.clone() };
        let Some(id) = self.find(controller, &collection.cluster.name, &key) else {
            return self.add(controller, key, root);
        };
        // Its namespace or cluster may have left and joined again during a pass.
        self.states[id].root = root;
        id
    }

    pub fn add(&mut self, controller: ControllerId, key: Key, root: StoreView) -> KeyId {
        let ids = self.controllers[controller].ids.entry(root.collection.cluster.name.clone());
        ids.or_default().insert(key.clone(), self.states.vacant_key());
        let tenant =
            FixedState::default().hash_one((&root.collection.cluster.name, &key.namespace));
        self.controllers[controller].queue.add(self.states.vacant_key(), tenant);
        let (reads, causes, doubted) = Default::default();
        self.states.insert(KeyState {
            controller,
            key,
            root,
            reads,
            absorbed: 0,
            last_delta: 0,
            causes,
            doubted,
            memory: None,
            inherited: false,
            pass: None,
        })
    }

    pub fn remove(&mut self, id: KeyId) -> KeyState {
        let state = self.states.remove(id);
        let (controller, cluster) =
            (&mut self.controllers[state.controller], &state.root.collection.cluster.name);
        if let Some(ids) = controller.ids.get_mut(cluster) {
            ids.remove(&state.key);
            if ids.is_empty() {
                controller.ids.remove(cluster);
            }
        }
        controller.queue.remove(id);
        state
    }

    pub fn rouse(&mut self, controller: ControllerId) {
        if !self.roused.contains(&controller) {
            self.roused.push(controller);
        }
    }

    pub fn reconsider(&mut self, controller: ControllerId) {
        self.controllers[controller].must_reconsider = true;
        self.rouse(controller);
    }

    /// The answer to one of the key's reads has changed, or with no read, its root has.
    pub fn changed(&mut self, id: KeyId, read: Option<ReadId>, change: Arc<Change>, now: Instant) {
        match &mut self.states[id].pass {
            Some(pass) => pass.journal.changed(read, change),
            None => self.wake(id, Cause::Change { change, own: false }, now),
        }
    }

    pub fn wake(&mut self, id: KeyId, cause: Cause, now: Instant) {
        let state = &mut self.states[id];
        let lane = match &cause {
            Cause::Startup => Lane::Startup,
            Cause::Change { change, own: false } if change.is_drift() => Lane::Repair,
            _ => Lane::Live,
        };
        state.inherited |= lane == Lane::Startup;
        state.causes.add(cause);
        let controller = state.controller;
        if self.controllers[controller].queue.wake(id, lane, now) {
            self.rouse(controller);
        }
    }
}
