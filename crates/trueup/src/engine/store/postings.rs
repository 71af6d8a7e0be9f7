//! Inverted indexes over dense ids.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;
use hashbrown::{HashMap, HashSet, hash_map::Entry};

use crate::object::{Record, Uid};

/// A fact about an object by which it, or a question about it, can be looked up.
#[derive(Hash)]
pub enum Term<'a> {
    Anything,
    Name(&'a str),
    Controller(&'a Uid),
    Uncontrolled,
    /// The root that its marks name.
    Root(&'a str),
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

pub struct Postings<T>(HashMap<T, Ids>);

/// Many terms have one id, and a set would be most of their size. The hasher is fixed, so that a
/// simulation repeats.
enum Ids {
    One(u32),
    Many(Box<HashSet<u32, FixedState>>),
}

impl Term<'_> {
    pub fn within(&self, namespace: Option<&str>) -> Scoped {
        Scoped(foldhash::quality::FixedState::default().hash_one((namespace, self)))
    }

    /// In all namespaces, and in this one.
    pub fn scopes(&self, namespace: &str) -> [Scoped; 2] {
        [self.within(None), self.within(Some(namespace))]
    }
}

impl Record {
    /// Those of its name, its labels and its controller.
    pub fn terms(&self) -> impl Iterator<Item = Term<'_>> {
        let labels =
            self.labels().flat_map(|(key, value)| [Term::HasLabel(key), Term::Label(key, value)]);
        let controller = self.profile.controller().map(Term::Controller);
        let root = self.profile.root.as_deref().map(Term::Root);
        labels.chain(controller).chain(root).chain([Term::Name(self.name()), Term::Anything])
    }
}

impl<T: Hash + Eq> Postings<T> {
    pub fn insert(&mut self, term: T, id: u32) {
        match self.0.entry(term).or_insert(Ids::One(id)) {
            Ids::Many(ids) => _ = ids.insert(id),
            Ids::One(only) if *only == id => {}
            ids @ &mut Ids::One(first) => {
                *ids = Ids::Many(Box::new(HashSet::from_iter([first, id])))
            }
        }
    }

    pub fn remove(&mut self, term: T, id: u32) {
        let Entry::Occupied(mut entry) = self.0.entry(term) else { return };
        let was_last = match entry.get_mut() {
            Ids::One(only) => *only == id,
            Ids::Many(ids) => ids.remove(&id) && ids.is_empty(),
        };
        if was_last {
            entry.remove();
        }
    }

    pub fn get(&self, term: &T) -> impl Iterator<Item = u32> + use<'_, T> {
        let (one, many) = match self.0.get(term) {
            None => (None, None),
            Some(Ids::One(id)) => (Some(id), None),
            Some(Ids::Many(ids)) => (None, Some(&**ids)),
        };
        one.into_iter().chain(many.into_iter().flatten()).copied()
    }

    pub fn count(&self, term: &T) -> usize {
        self.0.get(term).map_or(0, |ids| if let Ids::Many(ids) = ids { ids.len() } else { 1 })
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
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
