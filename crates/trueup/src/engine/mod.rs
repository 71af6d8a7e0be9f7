//! The runtime's logic, as state machines: inputs and time in, decisions out, and no IO.
//!
//! One [`Engine`] holds every store and key under one lock. That is what makes a read and its
//! recording, or a delta and its wake-ups, a single step.

mod backoff;
mod cause;
mod doubt;
mod election;
mod journal;
mod keys;
mod memory;
mod passes;
mod postings;
mod queue;
mod readers;
mod store;
#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use tokio::time::Instant;

pub use self::{
    backoff::backoff,
    cause::{Cause, Causes, Change},
    doubt::{Attempt, Doubt, Outcome, Sight, Step, Verdict},
    election::{Election, Move},
    journal::Receipt,
    keys::DoubtedName,
    memory::Memory,
    passes::{PassId, Started},
    queue::Pacing,
    readers::{Answer, Criterion, Function, Question},
    store::{Input, Store},
};
use self::{
    journal::Journal,
    keys::{ControllerState, Keys},
    queue::{Lane, Queue},
    readers::{Effects, Readers},
    store::Delta,
};
use crate::{
    Key,
    object::{Collection, Raw, Record},
};

/// How many of the latest waking events are kept whole, so that their causes can name a manager.
const RECENT_EVENTS: usize = 128;

pub type CacheId = usize;
pub type ControllerId = usize;
type KeyId = usize;
/// A store, and a question that has been asked of it.
type ReadId = (CacheId, u32);

#[derive(Default)]
pub struct Engine {
    pub caches: Vec<Cache>,
    /// Counts rewinds. Whatever was requested in an earlier epoch must not enter a store.
    pub epoch: u64,
    /// How many passes have begun.
    pub passes: u64,
    /// How many deltas have borne on a question.
    deltas: u64,
    keys: Keys,
    recent: VecDeque<Arc<Raw>>,
}

/// A store with all that hangs off its deltas.
pub struct Cache {
    pub store: Store,
    pub readers: Readers,
    /// How many deltas changed nothing that anyone had read.
    pub absorbed: u64,
    /// Why the watch is failing, if it is for a reason that won't pass by itself.
    pub obstacle: Option<String>,
    /// The controllers whose roots are here, each with its column.
    roots: Vec<(ControllerId, usize)>,
    starting: bool,
}

impl Engine {
    pub fn add_cache(&mut self, collection: Arc<Collection>) {
        let (readers, roots) = Default::default();
        let store = Store::new(collection);
        self.caches.push(Cache {
            store,
            readers,
            absorbed: 0,
            obstacle: None,
            roots,
            starting: true,
        });
    }

    pub fn add_controller(
        &mut self,
        roots: &[(CacheId, usize)],
        needs: Vec<CacheId>,
        pacing: Pacing,
    ) {
        let id = self.keys.controllers.len();
        roots.iter().for_each(|&(cache, column)| self.caches[cache].roots.push((id, column)));
        let queue = Queue::new(pacing);
        self.keys.controllers.push(ControllerState {
            ids: Default::default(),
            queue,
            needs,
            roused: false,
            departed: Vec::new(),
        });
    }

    /// Gives a store some input, and wakes whoever the resulting deltas concern.
    /// `raw` is the object that the input came from, if there is just one.
    pub fn feed(
        &mut self,
        id: CacheId,
        raw: Option<Raw>,
        now: Instant,
        input: impl FnOnce(&mut Store),
    ) {
        let cache = &mut self.caches[id];
        let was_synced = cache.store.is_synced();
        input(&mut cache.store);
        let deltas = cache.store.take_deltas();
        let raw = raw.map(Arc::new);
        let weak = raw.as_ref().map(Arc::downgrade).unwrap_or_default();

        let mut woke = self.wake_readers(id, &deltas, &weak, now);
        for delta in &deltas {
            woke |= self.wake_roots(id, delta, &weak, now);
        }
        drop(weak);
        if let Some(raw) = raw.filter(|raw| Arc::weak_count(raw) > 0) {
            self.recent.truncate(RECENT_EVENTS - 1);
            self.recent.push_front(raw);
        }

        let cache = &mut self.caches[id];
        if was_synced && !woke {
            cache.absorbed += deltas.len() as u64;
        } else if !was_synced && cache.store.is_synced() {
            cache.starting = false;
            self.keys.controllers.iter_mut().for_each(|controller| controller.roused = true);
        }
    }

    /// The server's history was rewound, so every store must be listed afresh.
    pub fn rewind(&mut self) {
        self.epoch += 1;
        self.caches.iter_mut().for_each(|cache| cache.store.rewind());
    }

    /// Wakes a key from outside. A key without a root is ignored.
    pub fn trigger(&mut self, controller: ControllerId, key: &Key, now: Instant) {
        if let Some(id) = self.keys.find(controller, key) {
            self.keys.wake(id, Cause::Trigger, now);
        }
    }

    /// The controllers that may have a new pass to start, or a new deadline.
    pub fn take_roused(&mut self) -> impl Iterator<Item = ControllerId> {
        let controllers = self.keys.controllers.iter_mut().enumerate();
        controllers
            .filter_map(|(id, controller)| std::mem::take(&mut controller.roused).then_some(id))
    }

    pub fn collection(&self, cache: CacheId) -> Arc<Collection> {
        self.caches[cache].store.collection.clone()
    }

    pub fn queue(&self, controller: ControllerId) -> Option<&Queue> {
        self.keys.controllers.get(controller).map(|controller| &controller.queue)
    }

    fn wake_readers(
        &mut self,
        id: CacheId,
        deltas: &[Delta],
        raw: &Weak<Raw>,
        now: Instant,
    ) -> bool {
        let Cache { store, readers, .. } = &mut self.caches[id];
        let mut effects = Effects::default();
        for (position, delta) in deltas.iter().enumerate() {
            let touches = readers.apply(&store.collection, delta, position, &mut effects);
            self.deltas += u64::from(!touches.is_empty());
            // A delta counts once for a key, and only if none of the key's answers changed.
            for changed in [true, false] {
                let touches = touches.iter().filter(|touch| touch.changed == changed);
                for &key in touches.flat_map(|touch| &readers.get(touch.question).readers) {
                    let state = &mut self.keys.states[key];
                    let is_new =
                        std::mem::replace(&mut state.last_delta, self.deltas) != self.deltas;
                    state.absorbed += u64::from(is_new && !changed);
                }
            }
        }
        let (changes, omitted) = effects.net(readers);
        for changes in changes.chunk_by(|a, b| a.0 == b.0) {
            let mut shared: Option<Arc<Change>> = None;
            for &(position, question) in changes {
                let standing = readers.get(question);
                let column = standing.question.column;
                shared.take_if(|change| change.column != column);
                let change = shared.get_or_insert_with(|| {
                    change(&store.collection, column, &deltas[position], raw)
                });
                for &key in &standing.readers {
                    self.keys.changed(key, Some((id, question)), change.clone(), now);
                }
            }
        }
        for (question, changes) in omitted {
            for &key in &readers.get(question).readers {
                self.keys.wake(key, Cause::Omitted(changes), now);
            }
        }
        !changes.is_empty()
    }

    fn wake_roots(&mut self, cache: CacheId, delta: &Delta, raw: &Weak<Raw>, now: Instant) -> bool {
        let mut woke = false;
        for position in 0..self.caches[cache].roots.len() {
            let Cache { store, roots, starting, .. } = &self.caches[cache];
            let ((controller, column), starting) = (roots[position], *starting);
            let (old, new) = (delta.old.as_deref(), delta.new.as_deref());
            if old.zip(new).is_some_and(|(old, new)| !store.collection.differs(column, old, new)) {
                continue;
            }
            woke = true;
            let change = change(&store.collection, column, delta, raw);
            if let Some(old) = old.filter(|old| new.is_none_or(|new| new.uid != old.uid)) {
                self.root_deleted(controller, &old.key());
            }
            let Some(key) = new.map(Record::key) else { continue };
            let id = self.keys.find(controller, &key);
            let id = id.unwrap_or_else(|| self.keys.add(controller, key, (cache, column)));
            if starting {
                self.keys.wake(id, Cause::Startup, now);
            } else {
                self.keys.changed(id, None, change, now);
            }
        }
        woke
    }

    fn root_deleted(&mut self, controller: ControllerId, key: &Key) {
        let Some(id) = self.keys.find(controller, key) else { return };
        match &mut self.keys.states[id].pass {
            Some(pass) => pass.root_deleted = true,
            None => self.forget(id),
        }
    }

    fn forget(&mut self, id: KeyId) {
        let state = self.keys.remove(id);
        let may_exist = !self.caches[state.root.0].store.collection.selector.selects_all();
        if let Some(memory) = state.memory.filter(|_| may_exist) {
            let controller = &mut self.keys.controllers[state.controller];
            controller.departed.push((state.key, memory));
            controller.roused = true;
        }
        for (cache, question) in state.reads {
            self.caches[cache].readers.unsubscribe(id, question);
        }
    }
}

fn change(
    collection: &Arc<Collection>,
    column: usize,
    delta: &Delta,
    raw: &Weak<Raw>,
) -> Arc<Change> {
    let Delta { old, new, since, version, .. } = delta;
    let (collection, old, new, raw) = (collection.clone(), old.clone(), new.clone(), raw.clone());
    Arc::new(Change { collection, column, old, new, since: *since, version: *version, raw })
}
