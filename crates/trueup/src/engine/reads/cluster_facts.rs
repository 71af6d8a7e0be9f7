//! Recorded reads that are not about objects: which clusters, namespaces and sources there are.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use slab::Slab;
use smol_str::SmolStr;
use tokio::time::Instant;

use crate::engine::{CacheId, Cause, Engine, KeyId, PassId, ReadId};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Fact {
    /// Which members there are.
    Members,
    /// When members that may have been missing are known.
    MembersProven,
    /// Whether this member is there and up.
    Member(SmolStr),
    /// When a store that couldn't be read can be, or fails in a new way.
    Readable(CacheId),
    /// Whether the server has a store's resource.
    Served(CacheId),
    /// Whether a store of namespaces has this one, or with the empty name, which it has.
    Namespaces(CacheId, SmolStr),
}

/// Each fact that some key has read. It ends with its last reader.
#[derive(Default)]
pub struct Facts {
    ids: HashMap<Fact, u32>,
    standing: Slab<(Fact, BTreeSet<KeyId>)>,
}

impl Facts {
    pub fn is_read(&self, fact: &Fact) -> bool {
        self.ids.contains_key(fact)
    }

    pub fn unsubscribe(&mut self, key: KeyId, id: u32) {
        let readers = &mut self.standing[id as usize].1;
        readers.remove(&key);
        if readers.is_empty() {
            self.ids.remove(&self.standing.remove(id as usize).0);
        }
    }

    fn subscribe(&mut self, key: KeyId, fact: Fact) -> u32 {
        let id = *self.ids.entry(fact).or_insert_with_key(|fact| {
            self.standing.insert((fact.clone(), BTreeSet::new())) as u32
        });
        self.standing[id as usize].1.insert(key);
        id
    }
}

impl Engine {
    /// Records that an open pass depends on `fact`.
    pub fn depend_on(&mut self, pass: PassId, fact: Fact) {
        let id = self.facts.subscribe(pass.key, fact);
        self.keys.states[pass.key].record(ReadId::Fact(id));
    }

    pub fn announce(&mut self, fact: &Fact, cause: &Cause, now: Instant) {
        let Some(&id) = self.facts.ids.get(fact) else { return };
        for &key in &self.facts.standing[id as usize].1 {
            self.keys.wake(key, cause.clone(), now);
        }
    }

    /// Nothing for a fact whose store has ended.
    pub fn describe_fact(&self, id: u32) -> Option<String> {
        let collection = |cache: &CacheId| Some(&self.caches.get(*cache)?.store.collection);
        Some(match &self.facts.standing[id as usize].0 {
            Fact::Members => "member clusters: which there are".into(),
            Fact::MembersProven => "member clusters: when all are known".into(),
            Fact::Member(name) => format!("cluster {name}: whether it is up"),
            Fact::Readable(cache) => format!("{}: when it can be read", collection(cache)?),
            Fact::Served(cache) => format!("{}: whether it is served", collection(cache)?),
            Fact::Namespaces(cache, name) if name.is_empty() => {
                format!("{}: which there are", collection(cache)?)
            }
            Fact::Namespaces(cache, name) => {
                format!("{}: whether {name} is one", collection(cache)?)
            }
        })
    }
}
