//! The course of a pass: start, reads, writes, close, finish.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Answer, CacheId, Cause, Causes, Change, ControllerId, DoubtedName, Engine, KeyId, Memory,
    Question, Receipt,
    keys::{KeyState, Running},
    queue::{Ending, Timer},
};
use crate::{
    Action, Error, Key,
    object::{Collection, Record, Uid},
};

/// Bounds what a key can pile up by trying ever new names while the server doesn't answer.
const MOST_NAMES_IN_DOUBT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PassId {
    key: KeyId,
    serial: u64,
}

pub struct Started {
    pub id: PassId,
    pub root: Arc<Record>,
    pub cache: CacheId,
    pub causes: Causes,
    /// How long the key had been ready.
    pub waited: Duration,
    /// The key's names in doubt under which a store now shows an object.
    pub sighted: Vec<(CacheId, Key)>,
    pub memory: Arc<Memory>,
    /// The root was there when the process started.
    pub inherited: bool,
}

/// What a key depends on now.
pub struct Dependencies<'a> {
    pub reads: Vec<(&'a Collection, &'a Question)>,
    /// How many deltas bore on the key's reads without changing an answer.
    pub absorbed: u64,
}

impl Engine {
    /// Starts the controller's next pass, or says when to ask again if nothing stirs before.
    pub fn start(
        &mut self,
        controller: ControllerId,
        now: Instant,
    ) -> Result<Started, Option<Instant>> {
        let controller = &mut self.keys.controllers[controller];
        if !controller.needs.iter().all(|&cache| self.caches[cache].store.is_synced()) {
            return Err(None);
        }
        let start = controller.queue.start(now).ok_or_else(|| controller.queue.deadline())?;
        let state = &mut self.keys.states[start.key];
        let held =
            |cache: CacheId, key: &Key| self.caches[cache].store.get(&key.namespace, &key.name);
        let root =
            held(state.root.0, &state.key).expect("an idle key is forgotten with its root").clone();
        let sighted = Vec::from_iter(state.doubted.iter().filter_map(|name| {
            let cache = name.caches.iter().find(|&&cache| held(cache, &name.key).is_some())?;
            Some((*cache, name.key.clone()))
        }));
        match start.timer {
            Some(Timer::Retry) => state.causes.add(Cause::Retry),
            Some(Timer::Requeue) => state.causes.add(Cause::Requeue),
            None => {}
        }
        self.passes += 1;
        let (serial, journal, ending) = (self.passes, Default::default(), Default::default());
        state.pass =
            Some(Box::new(Running { serial, open: true, root_deleted: false, journal, ending }));
        let (memory, inherited) = (state.memory.get_or_insert_default().clone(), state.inherited);
        let (id, causes) = (PassId { key: start.key, serial }, std::mem::take(&mut state.causes));
        Ok(Started {
            id,
            root,
            cache: state.root.0,
            causes,
            waited: start.waited,
            sighted,
            memory,
            inherited,
        })
    }

    /// Answers a question and records it. It is recorded even if an object can't be read, so that
    /// the object's repair wakes the key.
    pub fn read(
        &mut self,
        pass: PassId,
        cache: CacheId,
        question: Question,
    ) -> Result<Answer, Error> {
        self.check_open(pass)?;
        let super::Cache { store, readers, .. } = &mut self.caches[cache];
        if !store.is_synced() {
            return Err(Error::Rebuilding { kind: store.collection.resource.kind.clone() });
        }
        let id = readers.subscribe(store, pass.key, question);
        let state = &mut self.keys.states[pass.key];
        state.reads.insert((cache, id));
        if let Some(running) = &mut state.pass {
            running.journal.read((cache, id));
        }
        readers.answer(store, id)
    }

    pub fn recount(&mut self, cache: CacheId, question: &Question) {
        let super::Cache { store, readers, .. } = &mut self.caches[cache];
        readers.recount(store, question);
    }

    pub fn check_open(&mut self, pass: PassId) -> Result<(), Error> {
        self.running(pass).filter(|running| running.open).map(drop).ok_or(Error::PassEnded)
    }

    pub fn wrote(&mut self, pass: PassId, uid: Uid, receipt: Receipt) {
        if let Some(running) = self.running(pass) {
            running.journal.wrote(uid, receipt);
        }
    }

    /// Asks for another pass by then, however this one ends.
    pub fn wake_after(&mut self, pass: PassId, delay: Duration) {
        if let Some(Running { ending, .. }) = self.running(pass) {
            ending.requeue = ending.requeue.into_iter().chain([delay]).min();
        }
    }

    /// `action`, with any earlier time that the pass has asked for.
    pub fn with_wake_up(&mut self, pass: PassId, action: Action) -> Action {
        let asked = self.running(pass).and_then(|running| running.ending.requeue);
        Action { after: action.after.into_iter().chain(asked).min(), ..action }
    }

    /// Keeps the next pass from starting for this long after this one ends.
    pub fn rest(&mut self, pass: PassId, rest: Duration) {
        if let Some(running) = self.running(pass) {
            running.ending.rest = rest;
        }
    }

    pub fn over_quota(&mut self, pass: PassId) {
        if let Some(running) = self.running(pass) {
            running.ending.over_quota = true;
        }
    }

    /// The changes that a pass has made to what its key reads, each with whether it made all of it.
    pub fn own_changes(&mut self, pass: PassId) -> Vec<(Arc<Change>, bool)> {
        self.running(pass).map(|running| running.journal.own().collect()).unwrap_or_default()
    }

    /// Keeps a name for the key's next create of the same origin.
    pub fn keep_name(&mut self, pass: PassId, name: DoubtedName) {
        if let Some(state) = self.state(pass) {
            state.doubted.retain(|kept| (&kept.origin, &kept.key) != (&name.origin, &name.key));
            state.doubted.drain(..state.doubted.len().saturating_sub(MOST_NAMES_IN_DOUBT));
            state.doubted.push(name);
        }
    }

    /// A store has just been told the truth about a name, and the pass has yet to read. If there is
    /// an object, the pass will see it, so it no longer stands in for one that the pass creates.
    pub fn confirm_name(&mut self, pass: PassId, cache: CacheId, key: &Key) {
        let is_held = self.caches[cache].store.get(&key.namespace, &key.name).is_some();
        if let Some(state) = self.state(pass).filter(|_| is_held) {
            state.doubted.retain(|name| !(name.key == *key && name.caches.contains(&cache)));
        }
    }

    pub fn names_in_doubt(&mut self, pass: PassId, origin: &str) -> Vec<Key> {
        let doubted = self.state(pass).into_iter().flat_map(|state| &state.doubted);
        doubted.filter(|name| name.origin == origin).map(|name| name.key.clone()).collect()
    }

    pub fn take_name(&mut self, pass: PassId, origin: &str) -> Option<DoubtedName> {
        let doubted = &mut self.state(pass)?.doubted;
        doubted
            .iter()
            .position(|name| name.origin == origin)
            .map(|position| doubted.remove(position))
    }

    /// A write didn't do what the pass believes, and no delta will tell it so: a create under a kept
    /// name found an object that the pass may have counted already, or a relist found a write undone.
    pub fn wake_writer(&mut self, pass: PassId, now: Instant) {
        if self.state(pass).is_some() {
            self.keys.wake(pass.key, Cause::Doubt, now);
        }
    }

    /// Refuses the pass's further reads and writes. Those under way may still return.
    pub fn close(&mut self, pass: PassId) {
        if let Some(running) = self.running(pass) {
            running.open = false;
        }
    }

    /// Ends a pass whose writes have all returned. No action means that it failed.
    /// Returns `true` when the key has begun to be slowed down for waking itself.
    pub fn finish(&mut self, pass: PassId, action: Option<Action>, now: Instant) -> bool {
        let Some(running) = self.state(pass).and_then(|state| state.pass.take()) else {
            return false;
        };
        let requeue = action.and_then(|action| action.after).into_iter();
        let requeue = requeue.chain(running.ending.requeue).min();
        let mut ending = Ending { failed: action.is_none(), requeue, ..running.ending };
        if running.journal.omitted > 0 {
            self.keys.wake(pass.key, Cause::Omitted(running.journal.omitted), now);
        }
        for (change, own) in running.journal.unanswered(ending.failed) {
            let cause = Cause::Change { change, own };
            if own {
                ending.outdated = action.is_none_or(|action| !action.firm);
                self.keys.states[pass.key].causes.add(cause);
            } else {
                self.keys.wake(pass.key, cause, now);
            }
        }
        let state = &mut self.keys.states[pass.key];
        state.memory.take_if(|memory| memory.is_empty());
        if !ending.failed {
            // No store will ever settle these. A pass that did without them has moved on.
            state.doubted.retain(|name| !name.caches.is_empty() || name.pass == pass);
            for (cache, question) in
                state.reads.extract_if(.., |read| !running.journal.has_read(read))
            {
                self.caches[cache].readers.unsubscribe(pass.key, question);
            }
        }
        let controller = &mut self.keys.controllers[state.controller];
        controller.roused = true;
        let slowed = controller.queue.finish(pass.key, ending, now);
        if running.root_deleted {
            self.start_afresh(pass.key, now);
        }
        slowed
    }

    pub fn take_departed(&mut self, controller: ControllerId) -> Vec<(Key, Arc<Memory>)> {
        std::mem::take(&mut self.keys.controllers[controller].departed)
    }

    pub fn keys_of(&self, controller: ControllerId) -> impl Iterator<Item = &Key> {
        self.keys
            .controllers
            .get(controller)
            .into_iter()
            .flat_map(|controller| controller.ids.keys())
    }

    pub fn dependencies(&self, controller: ControllerId, key: &Key) -> Option<Dependencies<'_>> {
        let state = &self.keys.states[*self.keys.controllers.get(controller)?.ids.get(key)?];
        let read = |&(cache, question): &super::ReadId| {
            (
                &*self.caches[cache].store.collection,
                &self.caches[cache].readers.get(question).question,
            )
        };
        Some(Dependencies {
            reads: state.reads.iter().map(read).collect(),
            absorbed: state.absorbed,
        })
    }

    /// Drops all that a key knew of a root that is gone. One that took its name starts anew.
    fn start_afresh(&mut self, id: KeyId, now: Instant) {
        let KeyState { controller, key, root, causes, .. } = &mut self.keys.states[id];
        let (controller, key, root, causes) =
            (*controller, key.clone(), *root, std::mem::take(causes));
        self.forget(id);
        if self.caches[root.0].store.get(&key.namespace, &key.name).is_some() {
            let id = self.keys.add(controller, key, root);
            self.keys.states[id].causes = causes;
            self.keys.controllers[controller].queue.wake(id, super::Lane::Live, now);
        }
    }

    fn state(&mut self, pass: PassId) -> Option<&mut KeyState> {
        let state = self.keys.states.get_mut(pass.key)?;
        (state.pass.as_ref()?.serial == pass.serial).then_some(state)
    }

    fn running(&mut self, pass: PassId) -> Option<&mut Running> {
        self.state(pass)?.pass.as_deref_mut()
    }
}
