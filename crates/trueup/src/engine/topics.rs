//! Recorded reads that are not about objects: which clusters, namespaces and sources there are.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use slab::Slab;
use smol_str::SmolStr;
use tokio::time::Instant;

use super::{CacheId, Cause, Engine, KeyId, PassId, ReadId};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Topic {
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

/// Each topic that some key has read. It ends with its last reader.
#[derive(Default)]
pub struct Topics {
    ids: HashMap<Topic, u32>,
    standing: Slab<(Topic, BTreeSet<KeyId>)>,
}

impl Topics {
    pub fn unsubscribe(&mut self, key: KeyId, id: u32) {
        let readers = &mut self.standing[id as usize].1;
        readers.remove(&key);
        if readers.is_empty() {
            self.ids.remove(&self.standing.remove(id as usize).0);
        }
    }

    fn subscribe(&mut self, key: KeyId, topic: Topic) -> u32 {
        let id = *self.ids.entry(topic).or_insert_with_key(|topic| {
            self.standing.insert((topic.clone(), BTreeSet::new())) as u32
        });
        self.standing[id as usize].1.insert(key);
        id
    }
}

impl Engine {
    /// Records that an open pass depends on `topic`.
    pub(super) fn depend_on(&mut self, pass: PassId, topic: Topic) {
        let id = self.topics.subscribe(pass.key, topic);
        self.keys.states[pass.key].record(ReadId::Topic(id));
    }

    pub(super) fn announce(&mut self, topic: &Topic, cause: &Cause, now: Instant) {
        let Some(&id) = self.topics.ids.get(topic) else { return };
        for &key in &self.topics.standing[id as usize].1 {
            self.keys.wake(key, cause.clone(), now);
        }
    }

    /// Nothing for a topic whose store has ended.
    pub(super) fn describe_topic(&self, id: u32) -> Option<String> {
        let collection = |cache: &CacheId| Some(&self.caches.get(*cache)?.store.collection);
        Some(match &self.topics.standing[id as usize].0 {
            Topic::Members => "member clusters: which there are".into(),
            Topic::MembersProven => "member clusters: when all are known".into(),
            Topic::Member(name) => format!("cluster {name}: whether it is up"),
            Topic::Readable(cache) => format!("{}: when it can be read", collection(cache)?),
            Topic::Served(cache) => format!("{}: whether it is served", collection(cache)?),
            Topic::Namespaces(cache, name) if name.is_empty() => {
                format!("{}: which there are", collection(cache)?)
            }
            Topic::Namespaces(cache, name) => {
                format!("{}: whether {name} is one", collection(cache)?)
            }
        })
    }
}
