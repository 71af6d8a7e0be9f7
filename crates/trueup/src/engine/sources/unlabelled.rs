//! Children that may have lost the label which their store selects by.
//!
//! To a watch that looks like a deletion, and a pass that believed it would make a duplicate. So the
//! child is noted, and its root can't read the store until a pass has asked the server.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};

use crate::{
    Key,
    engine::{CacheId, Engine},
    object::{Record, Uid},
};

/// One store's such children, by their root's uid.
#[derive(Default)]
pub struct Unlabelled(HashMap<Uid, BTreeSet<Key>>);

impl Unlabelled {
    pub fn of(&self, root: &Uid) -> impl Iterator<Item = &Key> {
        self.0.get(root).into_iter().flatten()
    }

    pub fn clear(&mut self, root: &Uid, child: &Key) {
        if self
            .0
            .get_mut(root)
            .is_some_and(|children| children.remove(child) && children.is_empty())
        {
            self.0.remove(root);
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
        if self.caches[id].unlabelled.0.len() > 2 * self.keys.states.len() + 64 {
            let roots = self.keys.states.iter().filter_map(|(_, state)| {
                let store = &self.caches.get(state.root.cache)?.store;
                Some(store.get(&state.key.namespace, &state.key.name)?.uid.clone())
            });
            let roots: HashSet<Uid> = roots.collect();
            self.caches[id].unlabelled.0.retain(|root, _| roots.contains(root));
        }
        self.caches[id].unlabelled.0.entry(root).or_default().insert(child.key());
    }
}
