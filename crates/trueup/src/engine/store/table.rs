//! The store's entries, by name and by dense id.

use std::{hash::BuildHasher, sync::Arc};

use hashbrown::{DefaultHashBuilder, HashTable};
use slab::Slab;

use super::profiles::{Profiles, Seat};
use crate::{
    Key,
    object::{Record, Uid, Version},
};

#[derive(Default)]
pub struct Table {
    entries: Slab<Entry>,
    /// Each id with its name's hash, so that growing the table doesn't visit every object.
    by_name: HashTable<(u32, u32)>,
    hasher: DefaultHashBuilder,
    present: usize,
    last_seated: u32,
    pub profiles: Profiles,
}

pub struct Entry {
    /// The newest version at which the name is known to have been in this state.
    pub as_of: Version,
    state: State,
}

enum State {
    Present(Arc<Record>, Seat),
    Absent(Box<Absence>),
}

struct Absence {
    key: Key,
    /// An object that was deleted at an unknown version, which inputs may still show.
    hidden: Option<Uid>,
}

impl Entry {
    pub fn record(&self) -> Option<&Arc<Record>> {
        match &self.state {
            State::Present(record, _) => Some(record),
            State::Absent(_) => None,
        }
    }

    pub fn hidden(&self) -> Option<&Uid> {
        match &self.state {
            State::Present(..) => None,
            State::Absent(absence) => absence.hidden.as_ref(),
        }
    }

    pub fn name(&self) -> (&str, &str) {
        match &self.state {
            State::Present(record, _) => (record.namespace(), record.name()),
            State::Absent(absence) => (&absence.key.namespace, &absence.key.name),
        }
    }

    pub fn key(&self) -> Key {
        let (namespace, name) = self.name();
        Key::namespaced(namespace, name)
    }
}

impl Table {
    pub fn find(&self, namespace: &str, name: &str) -> Option<u32> {
        let hash = self.hash((namespace, name));
        let is_it =
            |&(id, other): &(u32, u32)| other == hash && self[id].name() == (namespace, name);
        self.by_name.find(widen(hash), is_it).map(|&(id, _)| id)
    }

    /// Adds an absent entry for a name that has none.
    pub fn add(&mut self, key: Key) -> u32 {
        let state = State::Absent(Box::new(Absence { key, hidden: None }));
        let id = self.entries.insert(Entry { as_of: Version::default(), state }) as u32;
        let hash = self.hash(self[id].name());
        self.by_name.insert_unique(widen(hash), (id, hash), |&(_, hash)| widen(hash));
        id
    }

    /// Drops the entry if it is absent and hides nothing.
    pub fn forget_if_absent(&mut self, id: u32) {
        if self[id].record().is_none() && self[id].hidden().is_none() {
            let hash = widen(self.hash(self[id].name()));
            if let Ok(entry) = self.by_name.find_entry(hash, |&(other, _)| other == id) {
                entry.remove();
            }
            self.entries.remove(id as usize);
        }
    }

    pub fn fill(&mut self, id: u32, mut record: Record) -> Arc<Record> {
        let seat = match &self.entries[id as usize].state {
            State::Present(old, seat) if old.same_labels_and_owners(&record) => {
                record.follow(old);
                *seat
            }
            _ => {
                self.unseat(id);
                if let Some(sibling) = self.sibling(id, &record) {
                    record.share_with(sibling);
                }
                (self.present, self.last_seated) = (self.present + 1, id);
                self.profiles.join(id, &mut record)
            }
        };
        let record = Arc::new(record);
        self[id].state = State::Present(record.clone(), seat);
        record
    }

    pub fn clear(&mut self, id: u32, hidden: Option<Uid>) {
        self.unseat(id);
        self[id].state = State::Absent(Box::new(Absence { key: self[id].key(), hidden }));
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Entry)> {
        self.entries.iter().map(|(id, entry)| (id as u32, entry))
    }

    pub fn present(&self) -> usize {
        self.present
    }

    pub fn index_label(&mut self, key: &str) {
        self.profiles.name(key, |id| self.entries[id as usize].record());
    }

    fn hash(&self, name: (&str, &str)) -> u32 {
        self.hasher.hash_one(name) as u32
    }

    /// A neighbour in a list is the most alike, where objects have no controller to tell them apart.
    fn sibling(&self, id: u32, record: &Record) -> Option<&Arc<Record>> {
        let other = |entry: u32| self.entries.get(entry as usize).filter(|_| entry != id)?.record();
        let last = other(self.last_seated).filter(|last| last.is_sibling_of(record));
        last.or_else(|| other(self.profiles.sibling(&record.profile)?))
    }

    fn unseat(&mut self, id: u32) {
        let State::Present(ref record, seat) = self.entries[id as usize].state else { return };
        self.present -= 1;
        if let Some(moved) = self.profiles.leave(seat, record)
            && let State::Present(_, moved) = &mut self[moved].state
        {
            *moved = seat;
        }
    }
}

/// The table looks at both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl std::ops::Index<u32> for Table {
    type Output = Entry;

    fn index(&self, id: u32) -> &Entry {
        &self.entries[id as usize]
    }
}

impl std::ops::IndexMut<u32> for Table {
    fn index_mut(&mut self, id: u32) -> &mut Entry {
        &mut self.entries[id as usize]
    }
}
