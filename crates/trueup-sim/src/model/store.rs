//! The objects, and every change that has been made to them.

use std::{
    any::Any,
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use trueup_judge::{Change, Stored};

use super::kinds::Kind;
use crate::json::{dice, name, namespace};

/// A few changes take the version to three digits, which shows up whoever compares versions as text.
const FIRST_VERSION: u64 = 85;

/// The model's etcd.
#[derive(Clone)]
pub struct Store {
    /// Every change, in order.
    pub log: Vec<Arc<Event>>,
    /// Reads from before this version have expired.
    pub compacted: u64,
    version: u64,
    /// By resource, and then by `namespace/name`, which is the order of a list.
    objects: BTreeMap<String, BTreeMap<String, Arc<Event>>>,
    /// How many objects there have been under each name.
    births: BTreeMap<(String, String), u64>,
}

/// One change, which also stands for the object that it left.
pub struct Event {
    /// The `resourceVersion` that it made.
    pub version: u64,
    /// For a deletion, the last content under the new version.
    pub stored: Stored,
    pub(crate) at: Instant,
    pub(crate) kind: Arc<Kind>,
    pub(crate) previous: Option<Arc<Value>>,
    /// As most watches send it.
    pub(crate) line: OnceLock<Bytes>,
    /// As the Rust type that a check last asked for.
    pub(crate) typed: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
}

impl Event {
    /// The object after the change.
    pub fn object(&self) -> &Value {
        &self.stored.object
    }
}

impl Store {
    pub(crate) fn new() -> Self {
        let (log, objects, births) = Default::default();
        Self { log, compacted: FIRST_VERSION, version: FIRST_VERSION, objects, births }
    }

    /// The latest.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Lets versions pass, as writes elsewhere in a cluster do.
    pub(crate) fn skip(&mut self, versions: u64) {
        self.version += versions;
    }

    /// `resource` is as in `deployments.apps`.
    pub fn get(&self, resource: &str, namespace: &str, name: &str) -> Option<&Arc<Event>> {
        self.objects.get(resource)?.get(&key(namespace, name))
    }

    /// The objects of one resource.
    pub fn of<'a>(&'a self, resource: &str) -> impl Iterator<Item = &'a Arc<Event>> + use<'a> {
        self.objects.get(resource).into_iter().flat_map(BTreeMap::values)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Event>> {
        self.objects.values().flat_map(BTreeMap::values)
    }

    pub(crate) fn len(&self) -> usize {
        self.objects.values().map(BTreeMap::len).sum()
    }

    /// The changes after a version.
    pub(crate) fn since(&self, version: u64) -> &[Arc<Event>] {
        &self.log[self.log.partition_point(|event| event.version <= version)..]
    }

    /// The objects of one resource as they were at a version, by key.
    pub(crate) fn as_of(&self, resource: &str, version: u64) -> BTreeMap<String, Arc<Value>> {
        let now = self.objects.get(resource).into_iter().flatten();
        let mut then: BTreeMap<_, _> =
            now.map(|(key, event)| (key.clone(), event.stored.object.clone())).collect();
        for event in
            self.since(version).iter().rev().filter(|event| event.kind.resource == resource)
        {
            let key = key(event.stored.namespace(), event.stored.name());
            match &event.previous {
                Some(previous) => then.insert(key, previous.clone()),
                None => then.remove(&key),
            };
        }
        then
    }

    /// The uid of the next object of this name. It is the same in every run, and so is all that a
    /// controller derives from it. Any `salt` but zero gives a uid that no object will have.
    pub(crate) fn next_uid(&self, kind: &Kind, object: &Value, salt: u64) -> String {
        let place = (kind.resource.clone(), key(namespace(object), name(object)));
        let births = self.births.get(&place).copied().unwrap_or(0);
        let hex = format!("{:032x}", dice(&[&place.0, &place.1], &[births, salt]).u128(..));
        format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
    }

    pub(crate) fn commit(
        &mut self,
        kind: &Arc<Kind>,
        change: Change,
        mut object: Value,
    ) -> Arc<Value> {
        let (version, key) = (self.version() + 1, key(namespace(&object), name(&object)));
        object["metadata"]["resourceVersion"] = version.to_string().into();
        let (object, objects) =
            (Arc::new(object), self.objects.entry(kind.resource.clone()).or_default());
        let event = Arc::new(Event {
            version,
            stored: Stored { resource: kind.plural.clone(), change, object: object.clone() },
            at: Instant::now(),
            kind: kind.clone(),
            previous: objects.get(&key).map(|event| event.stored.object.clone()),
            line: OnceLock::new(),
            typed: Mutex::default(),
        });
        if change == Change::Created {
            *self.births.entry((kind.resource.clone(), key.clone())).or_default() += 1;
        }
        match change {
            Change::Deleted => objects.remove(&key),
            _ => objects.insert(key, event.clone()),
        };
        self.log.push(event);
        self.version = version;
        object
    }
}

fn key(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}
