//! A user's index, kept by deltas.

use std::sync::Arc;

use smol_str::SmolStr;

use super::Function;
use crate::{
    engine::{Delta, Store, store::postings::Postings},
    object::{Collection, Record},
};

pub struct Index {
    pub column: usize,
    pub keys: Function<Vec<SmolStr>>,
    /// An object whose keys are unknown is filed under `None`.
    entries: Postings<Option<SmolStr>>,
}

impl Index {
    pub fn build(store: &Store, column: usize, keys: Function<Vec<SmolStr>>) -> Self {
        let mut index = Self { column, keys, entries: Postings::default() };
        for (entry, record) in store.records() {
            for key in index.keys_of(&store.collection, record) {
                index.entries.insert(key, entry);
            }
        }
        index
    }

    /// Refiles the delta's entry, and passes each of its old and new keys to `touched`.
    pub fn apply(
        &mut self,
        collection: &Arc<Collection>,
        delta: &Delta,
        mut touched: impl FnMut(Option<&str>),
    ) {
        for key in delta.old.as_ref().map(|old| self.keys_of(collection, old)).unwrap_or_default() {
            touched(key.as_deref());
            self.entries.remove(key, delta.entry);
        }
        for key in delta.new.as_ref().map(|new| self.keys_of(collection, new)).unwrap_or_default() {
            touched(key.as_deref());
            self.entries.insert(key, delta.entry);
        }
    }

    /// The entries that are, or may be, under `key`.
    pub fn under(&self, key: &SmolStr) -> impl Iterator<Item = u32> + use<'_> {
        self.entries.get(&Some(key.clone())).chain(self.entries.get(&None))
    }

    pub fn keys_of(
        &self,
        collection: &Arc<Collection>,
        record: &Arc<Record>,
    ) -> Vec<Option<SmolStr>> {
        match self.keys.apply(collection, self.column, record) {
            Ok(keys) => keys.into_iter().map(Some).collect(),
            Err(_) => vec![None],
        }
    }
}
