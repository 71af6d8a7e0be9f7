//! Giving a store its input, and waking whoever the resulting deltas concern.

use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use tokio::time::Instant;

use crate::{
    Keeps, Key,
    engine::{
        Cache, CacheId, Cause, Change, ControllerId, Delta, Departed, Engine, KeyId, ReadId, Store,
        readers::Effects,
        schedule::keys::KeyState,
        sources::cache::{Role, User},
    },
    object::{Collection, Raw, Record},
};

/// How many of the latest waking events are kept whole, so that their causes can name a manager.
const RECENT_EVENTS: usize = 128;

impl Engine {
    /// `raw` is the object that the input came from, if there is just one.
    pub fn feed(
        &mut self,
        id: CacheId,
        raw: Option<Raw>,
        now: Instant,
        input: impl FnOnce(&mut Store),
    ) {
        let deltas = self.feed_alone(id, raw, now, input);
        match self.caches[id].store.collection.keeps {
            Keeps::All => {}
            Keeps::Children => {
                let gone = deltas.iter().filter(|delta| delta.new.is_none());
                let seen = std::mem::take(&mut self.caches[id].store.unlabelled);
                for child in gone.filter_map(|delta| delta.old.as_deref()).chain(&seen) {
                    self.note_unlabelled(id, child);
                }
            }
            Keeps::WhatIsRead => self.share_with_siblings(id, &deltas, now),
        }
    }

    /// The part of [`feed`](Self::feed) that concerns no other store.
    pub fn feed_alone(
        &mut self,
        id: CacheId,
        raw: Option<Raw>,
        now: Instant,
        input: impl FnOnce(&mut Store),
    ) -> Vec<Delta> {
        let cache = &mut self.caches[id];
        input(&mut cache.store);
        let deltas = cache.store.take_deltas();
        let users = cache.users.iter().filter(|user| user.role != Role::Reads);
        let users: SmallVec<[User; 4]> = users.copied().collect();
        let raw = raw.map(Arc::new);
        let weak = raw.as_ref().map(Arc::downgrade).unwrap_or_default();

        let mut woke = self.wake_readers(id, &deltas, &weak, now);
        for delta in &deltas {
            for &user in &users {
                match user.role {
                    Role::Roots => woke |= self.wake_root(id, user, delta, &weak, now),
                    Role::Namespaces => {
                        self.choose_namespaces(id, user, delta, now);
                    }
                    Role::Follows => self.tell_follower(id, user, delta),
                    Role::Reads | Role::AwaitsRoots => {}
                }
            }
        }
        drop(weak);
        if let Some(raw) = raw.filter(|raw| Arc::weak_count(raw) > 0) {
            self.recent.truncate(RECENT_EVENTS - 1);
            self.recent.push_front(raw);
        }
        let cache = &mut self.caches[id];
        if cache.is_current() && !woke {
            cache.absorbed += deltas.len() as u64;
        }
        if cache.proof.is_some_and(|version| cache.store.watched() >= version) {
            self.prove(id, now);
        }
        deltas
    }

    pub fn root_deleted(&mut self, controller: ControllerId, cluster: &str, key: &Key) {
        let Some(id) = self.keys.find(controller, cluster, key) else { return };
        match &mut self.keys.states[id].pass {
            Some(pass) => pass.root_deleted = true,
            None => self.forget(id),
        }
    }

    pub fn forget(&mut self, id: KeyId) {
        let KeyState { controller, key, root, memory, .. } = &self.keys.states[id];
        let store = self.roots_of(*controller, root.cache);
        let may_exist = store.is_none_or(|store| !store.collection.selects_all());
        if let Some(memory) = memory.clone().filter(|_| may_exist) {
            let (controller, cluster) = (*controller, root.collection.cluster.clone());
            let departed = Departed { cluster, key: key.clone(), memory };
            self.keys.controllers[controller].departed.push(departed);
            self.keys.rouse(controller);
        }
        self.drop_key(id);
    }

    /// Ends a key whose root needs nothing more from this process.
    pub fn drop_key(&mut self, id: KeyId) {
        self.keys.remove(id).reads.into_iter().for_each(|read| self.unsubscribe(id, read));
    }

    /// The store, if it still holds roots of this controller.
    pub fn roots_of(&self, controller: ControllerId, cache: CacheId) -> Option<&Store> {
        let cache = self.caches.get(cache)?;
        let is_user = |user: &User| user.controller == controller && user.role == Role::Roots;
        cache.users.iter().any(is_user).then_some(&cache.store)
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
                    self.keys.changed(
                        key,
                        Some(ReadId::Question(id, question)),
                        change.clone(),
                        now,
                    );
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

    fn wake_root(
        &mut self,
        cache: CacheId,
        user: User,
        delta: &Delta,
        raw: &Weak<Raw>,
        now: Instant,
    ) -> bool {
        let collection = &self.caches[cache].store.collection;
        let (old, new) = (delta.old.as_deref(), delta.new.as_deref());
        let told = &mut self.keys.controllers[user.controller].told;
        let is_news = |(old, new): (&Record, &Record)| match told {
            // A guest has its own idea of which changes matter.
            Some(_) => old.uid != new.uid,
            None => collection.differs(user.column, old, new),
        };
        if !old.zip(new).is_none_or(is_news) {
            return false;
        }
        if let Some((told, old)) = told.as_mut().zip(old)
            && told.get(&old.key()) == Some(&old.uid)
        {
            told.remove(&old.key());
        }
        let is_wanted =
            told.as_ref().zip(new).is_none_or(|(told, new)| told.get(&new.key()) == Some(&new.uid));
        let change = change(collection, user.column, delta, raw);
        if let Some(old) = old.filter(|old| new.is_none_or(|new| new.uid != old.uid)) {
            self.root_deleted(user.controller, &change.collection.cluster.name, &old.key());
        }
        let proven = self.caches[cache].proven;
        let is_ours = |key: &Key| self.held.admits(key).is_some_and(|take| take <= proven);
        if let Some(key) = new.map(Record::key).filter(is_ours) {
            let id = self.keys.for_root(user, cache, &change.collection, key);
            if is_wanted {
                self.keys.changed(id, None, change, now);
            }
        }
        true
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
    let (since, version, words) = (*since, *version, Default::default());
    Arc::new(Change { collection, column, old, new, since, version, raw, words })
}
