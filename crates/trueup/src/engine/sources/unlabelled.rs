//! Children that may have lost the label which their store selects by.
//!
//! To a watch that looks like a deletion, and a pass that believed it would make a duplicate. So the
//! child is noted, and its root can't read the store until a pass has asked the server.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::{HashMap, HashSet};
use tokio::time::Instant;

use crate::{
    Key,
    engine::{CacheId, Cause, Engine, KeyId, PassId},
    object::{Record, Uid},
};

/// One store's such children.
#[derive(Default)]
pub struct Unlabelled {
    /// By their root's uid, each with the number of its latest note.
    children: HashMap<Uid, BTreeMap<Key, u64>>,
    notes: u64,
    /// The keys that have had a create in doubt since the last list. The next list may pass over both
    /// the child's coming and the loss of its label.
    doubters: BTreeSet<KeyId>,
}

impl Unlabelled {
    pub fn of(&self, root: &Uid) -> impl Iterator<Item = &Key> {
        self.children.get(root).into_iter().flat_map(BTreeMap::keys)
    }

    pub fn notes(&self) -> u64 {
        self.notes
    }

    /// Forgets a child, unless it has been noted again since there were so many notes.
    pub fn clear(&mut self, root: &Uid, child: &Key, notes: u64) {
        if let Some(children) = self.children.get_mut(root)
            && children.get(child).is_some_and(|note| *note <= notes)
        {
            children.remove(child);
            if children.is_empty() {
                self.children.remove(root);
            }
        }
    }
}

impl Engine {
    pub fn note_unlabelled(&mut self, id: CacheId, child: &Record) {
        // Every pod is terminating before it goes, and they are too many to ask about.
        let is_due =
            child.terminating && self.caches[id].store.collection.resource.plural == "pods";
        let Some(root) = child.root_uid().filter(|_| !is_due) else { return };
        // Most are deleted after their root. Looking for those this seldom costs little for each.
        if self.caches[id].unlabelled.children.len() > 2 * self.keys.states.len() + 64 {
            let roots = self.keys.states.iter().filter_map(|(_, state)| {
                let store = &self.caches.get(state.root.cache)?.store;
                Some(store.get(&state.key.namespace, &state.key.name)?.uid.clone())
            });
            let roots: HashSet<Uid> = roots.collect();
            self.caches[id].unlabelled.children.retain(|root, _| roots.contains(root));
        }
        let Unlabelled { children, notes, .. } = &mut self.caches[id].unlabelled;
        *notes += 1;
        children.entry(root).or_default().insert(child.key(), *notes);
    }

    /// A create of the pass's is in doubt, and the store had had so many lists when that was sent.
    pub fn note_doubter(&mut self, id: CacheId, pass: PassId, lists: u64, now: Instant) {
        self.caches[id].unlabelled.doubters.insert(pass.key);
        if self.caches[id].lists > lists {
            self.wake_writer(pass, now);
        }
    }

    /// Their passes then look beyond the selector.
    pub(super) fn wake_doubters(&mut self, id: CacheId, now: Instant) {
        for key in std::mem::take(&mut self.caches[id].unlabelled.doubters) {
            if self.keys.states.get(key).is_some() {
                self.keys.wake(key, Cause::Doubt, now);
            }
        }
    }
}
