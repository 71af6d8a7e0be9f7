//! Followers that pass each change on to a reader with a store of its own, as kube-runtime's are.
//!
//! A reader has dealt with a change when it asks for the next. Writes and passes wait for that, so its
//! store is as current as the engine's.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use kube::core::Status;
use serde::de::DeserializeOwned;
use tokio::{sync::oneshot, task, time::Instant};

use super::cache::User;
use crate::{
    Error,
    engine::{CacheId, ControllerId, Delta, Engine, Following, StoreView},
    object::{Record, source::AnySource},
};

/// A reader that is further behind than this, and twice its store, starts again from a list.
const LONGEST_BACKLOG: usize = 10_000;
/// A reader that deals with fewer between two checks is doing more than feeding a store.
const SLOWEST: u64 = 1_000;
/// After a failure, kube-runtime's default backoff may keep a reader away for so long.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

#[expect(missing_docs, missing_debug_implementations, reason = "it is not part of the API")]
pub enum Relayed {
    ListBegins,
    Listed(Undecoded),
    ListEnds,
    Applied(Undecoded),
    /// The object's last state, and the version as of which it is gone, as far as is known.
    Deleted(Undecoded, String),
    Failed {
        status: Option<Box<Status>>,
        reason: String,
        has_listed: bool,
    },
}

#[expect(missing_debug_implementations, reason = "it is not part of the API")]
pub struct Undecoded(StoreView, Arc<Record>);

impl Undecoded {
    pub fn decode<K: DeserializeOwned>(&self) -> Result<K, Error> {
        let Self(StoreView { collection, column, .. }, record) = self;
        let raw = collection.columns[*column].raw(&record.cells[*column]);
        let object =
            raw.ok_or_else(|| "its bytes weren't kept".into()).and_then(|raw| raw.decode());
        object.map_err(|reason| collection.unreadable(record, reason))
    }
}

#[derive(Default)]
pub struct Relay {
    queue: VecDeque<Relayed>,
    has_listed: bool,
    /// A store's last failure, which is told only while it lasts, and only to a reader with nothing else to read.
    failure: Option<(CacheId, Relayed)>,
    /// When the reader was told of a failure, if it hasn't read since.
    failed_at: Option<Instant>,
    /// How many items the reader has been given, and how many of those it has dealt with.
    given: u64,
    handled: u64,
    /// Each sender is dropped once that many have been dealt with.
    waiters: VecDeque<(u64, oneshot::Sender<()>)>,
    /// The task that last read.
    reader: Option<task::Id>,
    /// It isn't waited for until it has caught up.
    is_slow: bool,
}

/// A wait for one relay's reader.
pub struct Behind {
    relay: ControllerId,
    handled: u64,
    due: u64,
    /// `None` if the reader is on the waiter's own task.
    pub caught_up: Option<oneshot::Receiver<()>>,
}

impl Engine {
    pub fn add_relay(&mut self, source: AnySource, now: Instant) -> ControllerId {
        let id = self.add_follower(source, Following::OnEveryReplica, now);
        self.relays.insert(id, Relay::default());
        id
    }

    /// Each relay, with its source and the task that last read it.
    pub fn relays(&self) -> impl Iterator<Item = (ControllerId, &AnySource, Option<task::Id>)> {
        let source = |id| &self.keys.controllers[id].sources[0].source;
        self.relays.iter().map(move |(&id, relay)| (id, source(id), relay.reader))
    }

    pub fn next_relayed(
        &mut self,
        id: ControllerId,
        reader: Option<task::Id>,
        now: Instant,
    ) -> Option<Relayed> {
        self.relay_list(id);
        let relay = self.relays.get_mut(&id)?;
        (relay.handled, relay.reader, relay.failed_at) = (relay.given, reader, None);
        while relay.waiters.pop_front_if(|(due, _)| *due <= relay.handled).is_some() {}
        if let Some(next) = relay.queue.pop_front() {
            relay.given += 1;
            return Some(next);
        }
        relay.is_slow = false;
        let (cache, failure) = relay.failure.take()?;
        self.caches.get(cache)?.stalled.as_ref()?;
        relay.failed_at = Some(now);
        Some(failure)
    }

    /// If one of these relays' stores has yet to be shown current for a take, what completes when that may have changed.
    pub fn relay_listing(
        &mut self,
        relays: &[ControllerId],
        take: u64,
    ) -> Option<oneshot::Receiver<()>> {
        let sources =
            relays.iter().filter_map(|id| self.keys.controllers.get(*id)?.sources.first());
        let mut stores =
            sources.flat_map(|it| it.clusters.values()).flat_map(|it| it.by_namespace.values());
        let &(cache, _) =
            stores.find(|(cache, column)| self.caches[*cache].is_listing(*column, take))?;
        Some(self.caches[cache].news())
    }

    /// A wait for a relay's reader, if it has yet to deal with all that its stores hold now.
    pub fn relay_behind(&mut self, id: ControllerId, waiter: Option<task::Id>) -> Option<Behind> {
        self.relay_list(id);
        let relay = self.relays.get_mut(&id)?;
        let due = relay.given + relay.queue.len() as u64;
        (relay.handled < due && !relay.is_slow).then(|| {
            let caught_up = (relay.reader != waiter).then(|| {
                let (sender, caught_up) = oneshot::channel();
                relay.waiters.push_back((due, sender));
                caught_up
            });
            Behind { relay: id, handled: relay.handled, due, caught_up }
        })
    }

    /// Whether a reader has got further since the last call, and has further to go.
    pub fn is_catching_up(&self, behind: &mut Behind) -> bool {
        let handled = self.relays.get(&behind.relay).map_or(behind.due, |relay| relay.handled);
        std::mem::replace(&mut behind.handled, handled) < handled && handled < behind.due
    }

    /// Ends all waits for a reader that has dealt with little since the last call, and says what it reads.
    pub fn give_up_if_slow(&mut self, behind: &mut Behind, now: Instant) -> Option<String> {
        let relay = self.relays.get_mut(&behind.relay).filter(|relay| !relay.is_slow)?;
        let progress = relay.handled - std::mem::replace(&mut behind.handled, relay.handled);
        relay.is_slow =
            progress < SLOWEST && relay.failed_at.is_none_or(|at| now - at > LONGEST_BACKOFF);
        let kind = &self.keys.controllers[behind.relay].sources[0].source.resource.kind;
        relay.is_slow.then(|| relay.waiters.clear()).map(|()| kind.clone())
    }

    /// Tells a store's relays that a list or a watch has failed.
    pub fn relay_failure(&mut self, cache: CacheId, status: Option<&Status>, reason: &str) {
        for user in &self.caches[cache].users {
            if let Some(relay) = self.relays.get_mut(&user.controller) {
                let (status, has_listed) = (status.cloned().map(Box::new), relay.has_listed);
                relay.failure =
                    Some((cache, Relayed::Failed { status, reason: reason.into(), has_listed }));
                self.keys.rouse(user.controller);
            }
        }
    }

    /// A store's relays pass on nothing more until its next list. A resource that is no longer served
    /// may still have its objects, and a reader might clean up after each that it was told is gone.
    pub(super) fn suspend_relays(&mut self, cache: CacheId) {
        for user in &self.caches[cache].users {
            self.relays.entry(user.controller).and_modify(|relay| relay.has_listed = false);
        }
    }

    pub(super) fn relay(
        &mut self,
        cache: CacheId,
        user: User,
        Delta { old, new, version, .. }: &Delta,
    ) {
        let (store, objects) =
            (self.view((cache, user.column)), self.caches[cache].store.objects());
        let Some(relay) = self.relays.get_mut(&user.controller).filter(|it| it.has_listed) else {
            return;
        };
        let gone = old.clone().filter(|old| new.as_ref().is_none_or(|new| new.uid != old.uid));
        relay.queue.extend(
            gone.map(|old| Relayed::Deleted(Undecoded(store.clone(), old), version.to_string())),
        );
        relay.queue.extend(new.clone().map(|new| Relayed::Applied(Undecoded(store, new))));
        if relay.waiters.is_empty() && relay.queue.len() > LONGEST_BACKLOG + 2 * objects {
            (relay.queue, relay.has_listed) = Default::default();
        }
    }

    /// Queues the list, if that is due.
    fn relay_list(&mut self, id: ControllerId) {
        if self.relays.get(&id).is_some_and(|relay| !relay.has_listed)
            && let (Ok(stores), Some(relay)) =
                (self.followed(id, None, false), self.relays.get_mut(&id))
        {
            relay.has_listed = true;
            relay.queue.push_back(Relayed::ListBegins);
            for store in stores {
                let records = self.caches[store.cache].store.records();
                let listed = records.map(|(_, it)| Undecoded(store.clone(), it.clone()));
                relay.queue.extend(listed.map(Relayed::Listed));
            }
            relay.queue.push_back(Relayed::ListEnds);
        }
    }
}
