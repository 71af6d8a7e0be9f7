//! The course of a pass once it has started: writes, close, finish.

use std::{sync::Arc, time::Duration};

use smol_str::SmolStr;
use tokio::{sync::oneshot, time::Instant};

use super::{
    keys::{KeyState, Running},
    queue::Ending,
};
use crate::{
    Action, Error, Key,
    engine::{Cause, Change, ControllerId, Departed, DoubtedName, Engine, KeyId, Receipt},
    object::{Place, Uid},
};

/// Bounds what a key can pile up by trying ever new names while the server doesn't answer.
const MOST_NAMES_IN_DOUBT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PassId {
    pub key: KeyId,
    pub serial: u64,
}

impl Engine {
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

    /// Lets another pass have this one's worker, until this one [resumes](Self::resume) or ends.
    pub fn stall(&mut self, pass: PassId) {
        if self
            .running(pass)
            .is_some_and(|running| !std::mem::replace(&mut running.ending.stalled, true))
        {
            let controller = self.keys.states[pass.key].controller;
            self.keys.controllers[controller].queue.stall(pass.key);
            self.keys.rouse(controller);
        }
    }

    /// For a pass that gave up its worker, what completes when it has one again.
    pub fn resume(&mut self, pass: PassId) -> Option<oneshot::Receiver<()>> {
        let was_stalled = std::mem::take(&mut self.running(pass)?.ending.stalled);
        let controller = self.keys.states[pass.key].controller;
        was_stalled.then(|| self.keys.controllers[controller].queue.resume(pass.key))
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

    /// The stores have just been told the truth about a name, and the pass has yet to read. If there
    /// is an object, the pass will see it, so it no longer stands in for one that the pass creates.
    pub fn confirm_name(&mut self, pass: PassId, place: &Place, key: &Key) {
        let is_held = self.shows(place, key);
        if let Some(state) = self.state(pass).filter(|_| is_held) {
            state.doubted.retain(|name| !(name.key == *key && name.place.as_ref() == Some(place)));
        }
    }

    pub fn shows(&self, place: &Place, key: &Key) -> bool {
        let mut caches = self.caches_at(place, Some(&key.name)).map(|cache| &self.caches[cache]);
        caches
            .any(|cache| cache.is_current() && cache.store.get(&key.namespace, &key.name).is_some())
    }

    pub fn names_in_doubt(&mut self, pass: PassId, origin: &str) -> Vec<Key> {
        let doubted = self.state(pass).into_iter().flat_map(|state| &state.doubted);
        doubted.filter(|name| name.origin == origin).map(|name| name.key.clone()).collect()
    }

    /// Whether a create of the key's, of an object that some store would show, may yet land.
    pub fn has_creates_in_doubt(&mut self, pass: PassId) -> bool {
        self.state(pass).is_some_and(|state| state.doubted.iter().any(|name| name.place.is_some()))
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
            state.doubted.retain(|name| name.place.is_some() || name.pass == pass);
            for read in
                Vec::from_iter(state.reads.extract_if(.., |read| !running.journal.has_read(read)))
            {
                self.unsubscribe(pass.key, read);
            }
        }
        let controller = self.keys.states[pass.key].controller;
        self.keys.rouse(controller);
        let slowed = self.keys.controllers[controller].queue.finish(pass.key, ending, now);
        if running.root_deleted {
            self.start_afresh(pass.key, now);
        } else if self.held.admits(&self.keys.states[pass.key].key).is_none() {
            self.drop_key(pass.key);
        }
        slowed
    }

    pub fn take_departed(&mut self, controller: ControllerId) -> Vec<Departed> {
        std::mem::take(&mut self.keys.controllers[controller].departed)
    }

    /// Each key, after its cluster's name.
    pub fn keys_of(&self, controller: ControllerId) -> impl Iterator<Item = (&SmolStr, &Key)> {
        let clusters =
            self.keys.controllers.get(controller).into_iter().flat_map(|state| &state.ids);
        clusters.flat_map(|(cluster, ids)| ids.keys().map(move |key| (cluster, key)))
    }

    /// Drops all that a key knew of a root that is gone. One that took its name starts anew.
    fn start_afresh(&mut self, id: KeyId, now: Instant) {
        let KeyState { controller, key, root, causes, .. } = &mut self.keys.states[id];
        let (controller, key, root) = (*controller, key.clone(), root.clone());
        let causes = std::mem::take(causes);
        self.forget(id);
        let store =
            self.roots_of(controller, root.cache).filter(|_| self.held.admits(&key).is_some());
        if store.is_some_and(|store| store.get(&key.namespace, &key.name).is_some()) {
            let id = self.keys.add(controller, key, root);
            self.keys.states[id].causes = causes;
            self.keys.controllers[controller].queue.wake(id, crate::engine::Lane::Live, now);
        }
    }

    pub fn is_running(&self, pass: PassId) -> bool {
        let running = self.keys.states.get(pass.key).and_then(|state| state.pass.as_ref());
        running.is_some_and(|running| running.serial == pass.serial)
    }

    fn state(&mut self, pass: PassId) -> Option<&mut KeyState> {
        let state = self.keys.states.get_mut(pass.key)?;
        (state.pass.as_ref()?.serial == pass.serial).then_some(state)
    }

    fn running(&mut self, pass: PassId) -> Option<&mut Running> {
        self.state(pass)?.pass.as_deref_mut()
    }
}
