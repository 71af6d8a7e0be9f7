//! The keys of all controllers: their reads, their causes and their running passes.

use std::{collections::BTreeSet, sync::Arc};

use hashbrown::HashMap;
use slab::Slab;
use tokio::time::Instant;

use super::{
    CacheId, Cause, Causes, Change, ControllerId, Journal, KeyId, Lane, Memory, Queue, ReadId,
    queue::Ending,
};
use crate::Key;

#[derive(Default)]
pub struct Keys {
    pub states: Slab<KeyState>,
    pub controllers: Vec<ControllerState>,
}

pub struct ControllerState {
    pub ids: HashMap<Key, KeyId>,
    pub queue: Queue,
    /// No pass starts until all of these have synced.
    pub needs: Vec<CacheId>,
    /// The driver should look for passes to start.
    pub roused: bool,
    /// The keys whose roots have vanished from a store with a selector, and so may still exist.
    pub departed: Vec<(Key, Arc<Memory>)>,
}

pub struct KeyState {
    pub controller: ControllerId,
    pub key: Key,
    /// The store and column of the root.
    pub root: (CacheId, usize),
    pub reads: BTreeSet<ReadId>,
    /// How many deltas bore on its reads without changing an answer.
    pub absorbed: u64,
    /// The number of the last delta that bore on them.
    pub last_delta: u64,
    pub causes: Causes,
    pub doubted: Vec<DoubtedName>,
    /// Most keys have nothing to remember.
    pub memory: Option<Arc<Memory>>,
    /// The root was there when the process started, so an earlier one may have worked on it.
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
    /// The collection's path, and for a generated name its prefix.
    pub origin: String,
    pub key: Key,
    /// The stores that would show the object.
    pub caches: Vec<CacheId>,
    /// The pass that last tried to create it.
    pub pass: super::PassId,
}

impl Keys {
    pub fn find(&self, controller: ControllerId, key: &Key) -> Option<KeyId> {
        self.controllers[controller].ids.get(key).copied()
    }

    pub fn add(&mut self, controller: ControllerId, key: Key, root: (CacheId, usize)) -> KeyId {
        let (reads, causes, doubted) = Default::default();
        let state = KeyState {
            controller,
            key: key.clone(),
            root,
            reads,
            absorbed: 0,
            last_delta: 0,
            causes,
            doubted,
            memory: None,
            inherited: false,
            pass: None,
        };
        let id = self.states.insert(state);
        self.controllers[controller].ids.insert(key, id);
        id
    }

    pub fn remove(&mut self, id: KeyId) -> KeyState {
        let state = self.states.remove(id);
        let controller = &mut self.controllers[state.controller];
        controller.ids.remove(&state.key);
        controller.queue.remove(id);
        state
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
        let lane = if matches!(cause, Cause::Startup) { Lane::Startup } else { Lane::Live };
        state.inherited |= lane == Lane::Startup;
        state.causes.add(cause);
        let controller = &mut self.controllers[state.controller];
        controller.roused |= controller.queue.wake(id, lane, now);
    }
}
