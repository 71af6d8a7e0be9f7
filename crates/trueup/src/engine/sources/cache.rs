//! A store with all that hangs off it, and whether it can be believed.

use std::sync::Arc;

use tokio::{sync::oneshot, time::Instant};

use super::unlabelled::Unlabelled;
use crate::{
    Error,
    engine::{CacheId, Cause, ControllerId, Engine, Fact, Readers, Store},
    object::{Collection, Version},
};

const NOT_SERVED: &str = "the server has no such resource (404): is its CRD installed?";

/// A store that hasn't advanced for longer is reported. An API server restarts within it.
const LONGEST_STALL: std::time::Duration = std::time::Duration::from_secs(20);

pub struct Cache {
    pub store: Store,
    pub readers: Readers,
    pub availability: Availability,
    /// Whatever was requested in an earlier epoch must not enter the store, and each begins with a list.
    pub epoch: u64,
    /// Whether the server is asked for protobuf, once it has been asked.
    pub is_protobuf: Option<bool>,
    /// How many lists have been applied.
    pub lists: u64,
    /// How many deltas changed nothing that anyone had read.
    pub absorbed: u64,
    /// Since when there has been no open watch.
    pub unwatched_since: Option<Instant>,
    /// Since when every list and watch has ended badly, and how the last did.
    pub stalled: Option<(Instant, String)>,
    /// The last of those was refused, by a server that has the resource.
    pub is_refused: bool,
    /// How many of the columns a list has filled.
    pub filled_columns: usize,
    /// The store has been shown to be current since this take of buckets, and so since all before it.
    pub proven: u64,
    /// The last take before the latest list began.
    pub proving: u64,
    /// The version of that list, if the watch's reaching it would do as well as the list's end.
    pub proof: Option<Version>,
    /// Why lists keep failing to prove the store current, while its watch goes on.
    pub unproven_because: Option<String>,
    /// The cache ends with the last of these.
    pub users: Vec<User>,
    /// Dropping these tells the passes that wait for a list to look again.
    pub waiters: Vec<oneshot::Sender<()>>,
    /// For a store on demand, the last take of which a key has read it. It is proven only for those.
    pub demanded_for: u64,
    /// It is on demand, and nobody has read it since it was last looked at.
    pub is_unread: bool,
    pub unlabelled: Unlabelled,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Availability {
    /// A list is awaited, and nothing is known to stand in its way.
    Listing,
    Current,
    /// The server doesn't have the resource, and the store is empty.
    Absent,
    /// The watch is refused, the cluster is down, or lists keep failing.
    Failing(String),
}

/// One source of one controller.
#[derive(Clone, Copy, PartialEq)]
pub struct User {
    pub controller: ControllerId,
    pub source: usize,
    pub column: usize,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Reads,
    /// The objects become its roots once its column has been listed.
    AwaitsRoots,
    Roots,
    /// The objects are the namespaces in which the source is watched.
    Namespaces,
    /// It has no passes, and is only roused.
    Follows,
}

/// One view in one store.
#[derive(Clone)]
pub struct StoreView {
    pub cache: CacheId,
    pub column: usize,
    pub collection: Arc<Collection>,
}

impl Cache {
    pub fn new(collection: Collection, now: Instant) -> Self {
        Self {
            store: Store::new(Arc::new(collection)),
            readers: Readers::default(),
            availability: Availability::Listing,
            epoch: 0,
            is_protobuf: None,
            lists: 0,
            absorbed: 0,
            unwatched_since: Some(now),
            stalled: None,
            is_refused: false,
            filled_columns: 0,
            proven: 0,
            proving: 0,
            proof: None,
            unproven_because: None,
            users: Vec::new(),
            waiters: Vec::new(),
            demanded_for: 0,
            is_unread: false,
            unlabelled: Unlabelled::default(),
        }
    }

    pub fn is_current(&self) -> bool {
        self.availability == Availability::Current
    }

    pub fn has_filled(&self, column: usize) -> bool {
        column < self.filled_columns
    }

    /// Whether a list has filled a column, and the store has been proven current since a take.
    pub fn is_full(&self, column: usize, take: u64) -> bool {
        self.has_filled(column) && take <= self.proven
    }

    /// Whether the server has been found without the resource since a take.
    pub fn is_absent(&self, take: u64) -> bool {
        self.availability == Availability::Absent && take <= self.proven
    }

    pub fn is_listing(&self, column: usize, take: u64) -> bool {
        matches!(self.check(column, take), Err(Error::Rebuilding { .. }))
    }

    /// What completes when its state has changed.
    pub fn news(&mut self) -> oneshot::Receiver<()> {
        let (waiter, news) = oneshot::channel();
        self.waiters.push(waiter);
        news
    }

    /// Why a column can't be read for the buckets of a take, if it can't.
    pub fn check(&self, column: usize, take: u64) -> Result<(), Error> {
        let collection = &self.store.collection;
        let reason = match &self.availability {
            Availability::Current if self.is_full(column, take) => return Ok(()),
            Availability::Absent if self.is_absent(take) => NOT_SERVED,
            Availability::Failing(reason) => reason,
            _ => return Err(Error::rebuilding(&collection.resource.kind)),
        };
        Err(Error::Unavailable { what: collection.to_string(), reason: reason.into() })
    }
}

impl Engine {
    /// Ends a list, which makes the store current.
    pub fn end_list(&mut self, id: CacheId, version: Version, now: Instant) {
        self.feed(id, None, now, |store| store.end_list(version));
        let cache = &mut self.caches[id];
        let columns = cache.store.collection.columns.len();
        let has_widened = std::mem::replace(&mut cache.filled_columns, columns) < columns;
        cache.lists += 1;
        if cache.is_current() && has_widened {
            self.announce_state(id, now);
        }
        self.set_availability(id, Availability::Current, now);
        self.prove(id, now);
        self.wake_doubters(id, now);
    }

    /// The server no longer has the resource, so nothing that the store holds exists.
    pub fn evict(&mut self, id: CacheId, now: Instant) {
        let was_absent = self.caches[id].availability == Availability::Absent;
        self.set_availability(id, Availability::Absent, now);
        self.suspend_relays(id);
        self.feed(id, None, now, Store::empty);
        let cache = &mut self.caches[id];
        if std::mem::replace(&mut cache.proven, cache.proving) < cache.proving && was_absent {
            self.announce_state(id, now);
        }
        self.caches[id].epoch += 1;
    }

    /// The store may lack something, so no list that is under way may be the one that makes it current.
    pub fn distrust(&mut self, id: CacheId) {
        self.caches[id].epoch += 1;
    }

    /// The history of this store's server was rewound, so all its stores must be listed afresh.
    pub fn rewind(&mut self, id: CacheId, now: Instant) {
        for id in self.caches_in(&self.caches[id].store.collection.cluster) {
            self.caches[id].store.rewind();
            self.relist(id);
            if self.caches[id].is_current() {
                self.set_availability(id, Availability::Listing, now);
            }
        }
    }

    pub fn set_availability(&mut self, id: CacheId, new: Availability, now: Instant) {
        let cache = &mut self.caches[id];
        let old = std::mem::replace(&mut cache.availability, new.clone());
        if std::mem::discriminant(&old) == std::mem::discriminant(&new) {
            return;
        }
        if new == Availability::Listing {
            // Its end will wake those who wait, and its deltas those whose answers it changes.
            return;
        }
        let cause = self.announce_state(id, now);
        if [&old, &new].contains(&&Availability::Absent) || new != Availability::Current {
            self.announce(&Fact::Served(id), &cause, now);
        }
        if new != Availability::Current {
            self.announce(&Fact::Namespaces(id, "".into()), &cause, now);
            for (_, key) in self.caches[id].readers.all() {
                self.keys.wake(key, cause.clone(), now);
            }
        }
    }

    /// Why each store that should be readable isn't. One on demand concerns only its readers.
    pub fn obstacles(&self, now: Instant) -> impl Iterator<Item = (&Collection, &str)> {
        let needed = self
            .caches
            .iter()
            .filter(|(id, cache)| self.is_watched(*id) && !cache.store.collection.is_on_demand());
        needed.filter_map(move |(_, cache)| {
            let collection = &*cache.store.collection;
            let is_optional = |user: &User| {
                self.keys.controllers[user.controller].sources[user.source].source.optional
            };
            let obstacle = match &cache.availability {
                Availability::Current if cache.filled_columns == collection.columns.len() => {
                    let stalled =
                        cache.stalled.as_ref().filter(|(since, _)| now - *since > LONGEST_STALL);
                    stalled.map(|(_, why)| &**why).or(cache.unproven_because.as_deref())
                }
                Availability::Current | Availability::Listing => Some("not listed yet"),
                Availability::Absent => {
                    (!cache.users.iter().all(is_optional)).then_some(NOT_SERVED)
                }
                Availability::Failing(reason) => Some(&**reason),
            };
            Some((collection, obstacle?))
        })
    }

    /// Makes the store's watch drop what it is doing, and list.
    pub fn relist(&mut self, id: CacheId) {
        self.distrust(id);
        self.changed.stores.insert(id);
    }

    /// Tells those who wait for the store to look at it again.
    pub fn announce_state(&mut self, id: CacheId, now: Instant) -> Cause {
        let cache = &mut self.caches[id];
        cache.waiters.clear();
        let reason = if cache.is_current() { "became available" } else { "became unavailable" };
        let cause = Cause::Notice { object: cache.store.collection.to_string().into(), reason };
        cache.users.iter().for_each(|user| self.keys.reconsider(user.controller));
        self.announce(&Fact::Readable(id), &cause, now);
        cause
    }
}
