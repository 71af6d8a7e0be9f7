//! Inverted indexes over dense ids.

use std::hash::{BuildHasher, Hash};

use hashbrown::{HashMap, HashSet, hash_map::Entry};

use crate::object::{Profile, Uid};

/// A fact about an object by which it, or a question about it, can be looked up.
#[derive(Hash)]
pub enum Term<'a> {
    Anything,
    Name(&'a str),
    Controller(&'a Uid),
    HasLabel(&'a str),
    Label(&'a str, &'a str),
    /// An index, and a key of it. No key stands for objects whose keys are unknown.
    Indexed(std::any::TypeId, Option<&'a str>),
}

/// A [`Term`] within a namespace or in all of them, reduced to a hash.
///
/// Whatever is found under a hash is checked before use, so a collision costs only time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scoped(u64);

pub struct Postings<T>(HashMap<T, HashSet<u32>>);

impl Term<'_> {
    pub fn within(&self, namespace: Option<&str>) -> Scoped {
        Scoped(foldhash::quality::FixedState::default().hash_one((namespace, self)))
    }
}

impl Profile {
    pub fn terms(&self) -> impl Iterator<Item = Term<'_>> {
        let labels = self
            .labels
            .iter()
            .flat_map(|(key, value)| [Term::HasLabel(key), Term::Label(key, value)]);
        labels.chain(self.controller().map(Term::Controller)).chain([Term::Anything])
    }
}

impl<T: Hash + Eq> Postings<T> {
    pub fn insert(&mut self, term: T, id: u32) {
        self.0.entry(term).or_default().insert(id);
    }

    pub fn remove(&mut self, term: T, id: u32) {
        if let Entry::Occupied(mut entry) = self.0.entry(term) {
            entry.get_mut().remove(&id);
            if entry.get().is_empty() {
                entry.remove();
            }
        }
    }

    pub fn get(&self, term: &T) -> impl Iterator<Item = u32> + use<'_, T> {
        self.0.get(term).into_iter().flatten().copied()
    }

    pub fn count(&self, term: &T) -> usize {
        self.0.get(term).map_or(0, HashSet::len)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T> Default for Postings<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}
