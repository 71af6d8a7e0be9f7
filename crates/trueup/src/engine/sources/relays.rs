//! Followers that pass each change on to a reader with a store of its own, as kube-runtime's are.
//!
//! A reader has dealt with a change when it asks for the next. Writes and passes wait for that, so its
//! store is as current as the engine's.

use std::{collections::VecDeque, sync::Arc};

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

#[expect(missing_docs, missing_debug_implementations, reason = "it is not part of the API")]
pub enum Relayed {
    ListBegins,
    Listed(Undecoded),
    ListEnds,
    Applied(Undecoded),
    Deleted(Undecoded),
    Unavailable(Error),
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
    is_unavailable: bool,
    /// How many items the reader has been given, and how many of those it has dealt with.
    given: u64,
    handled: u64,
    /// Each sender is dropped once that many have been dealt with.
    waiters: VecDeque<(u64, oneshot::Sender<()>)>,
    /// The task that last read. It can't read while it waits.
    reader: Option<task::Id>,
    /// It isn't waited for until it reads again.
    is_stuck: bool,
}

/// A wait for one relay's reader.
pub struct Behind {
    relay: ControllerId,
    handled: u64,
    pub caught_up: oneshot::Receiver<()>,
}

impl Engine {
    pub fn add_relay(&mut self, source: AnySource, now: Instant) -> ControllerId {
        let id = self.add_follower(source, Following::OnEveryReplica, now);
        self.relays.insert(id, Relay::default());
        id
    }

    pub fn relayed_sources(&self) -> impl Iterator<Item = &AnySource> {
        self.relays.keys().map(|id| &self.keys.controllers[*id].sources[0].source)
    }

    pub fn next_relayed(&mut self, id: ControllerId, reader: Option<task::Id>) -> Option<Relayed> {
        if self.relays.get(&id)?.queue.is_empty() {
            self.relay_state(id);
        }
        let relay = self.relays.get_mut(&id)?;
        (relay.handled, relay.reader, relay.is_stuck) = (relay.given, reader, false);
        while relay.waiters.pop_front_if(|(due, _)| *due <= relay.handled).is_some() {}
        relay.queue.pop_front().inspect(|_| relay.given += 1)
    }

    /// If a relay's store has yet to be shown current for a take, what completes when that may have changed.
    pub fn relay_listing(&mut self, take: u64) -> Option<oneshot::Receiver<()>> {
        let sources = self.relays.keys().map(|id| &self.keys.controllers[*id].sources[0]);
        let mut stores =
            sources.flat_map(|it| it.clusters.values()).flat_map(|it| it.by_namespace.values());
        let &(cache, _) =
            stores.find(|(cache, column)| self.caches[*cache].is_listing(*column, take))?;
        Some(self.caches[cache].news())
    }

    /// The relays whose readers have yet to deal with all that their stores hold now.
    pub fn relays_behind(&mut self, waiter: Option<task::Id>) -> Vec<Behind> {
        let unlisted = self.relays.iter().filter(|(_, relay)| !relay.has_listed);
        Vec::from_iter(unlisted.map(|(id, _)| *id)).into_iter().for_each(|id| self.relay_state(id));
        let behind = self.relays.iter_mut().filter_map(|(id, relay)| {
            let due = relay.given + relay.queue.len() as u64;
            (relay.handled < due && relay.reader != waiter && !relay.is_stuck).then(|| {
                let (sender, caught_up) = oneshot::channel();
                relay.waiters.push_back((due, sender));
                Behind { relay: *id, handled: relay.handled, caught_up }
            })
        });
        behind.collect()
    }

    /// Ends all waits for a reader that has dealt with nothing since the last call, and says what it reads.
    pub fn give_up_if_stuck(&mut self, behind: &mut Behind) -> Option<String> {
        let relay = self.relays.get_mut(&behind.relay).filter(|relay| !relay.is_stuck)?;
        relay.is_stuck = std::mem::replace(&mut behind.handled, relay.handled) == relay.handled;
        let kind = &self.keys.controllers[behind.relay].sources[0].source.resource.kind;
        relay.is_stuck.then(|| relay.waiters.clear()).map(|()| kind.clone())
    }

    pub(super) fn relay(&mut self, cache: CacheId, user: User, Delta { old, new, .. }: &Delta) {
        let (store, objects) =
            (self.view((cache, user.column)), self.caches[cache].store.objects());
        let Some(relay) = self.relays.get_mut(&user.controller).filter(|it| it.has_listed) else {
            return;
        };
        let gone = old.clone().filter(|old| new.as_ref().is_none_or(|new| new.uid != old.uid));
        relay.queue.extend(gone.map(|old| Relayed::Deleted(Undecoded(store.clone(), old))));
        relay.queue.extend(new.clone().map(|new| Relayed::Applied(Undecoded(store, new))));
        if relay.waiters.is_empty() && relay.queue.len() > LONGEST_BACKLOG + 2 * objects {
            (relay.queue, relay.has_listed) = Default::default();
        }
    }

    /// Queues the list if that is due, or why there is none.
    fn relay_state(&mut self, id: ControllerId) {
        let (stores, Some(relay)) = (self.followed(id, None, false), self.relays.get_mut(&id))
        else {
            return;
        };
        let is_unavailable = matches!(stores, Err(Error::Unavailable { .. }));
        let is_news =
            std::mem::replace(&mut relay.is_unavailable, is_unavailable) != is_unavailable;
        match stores {
            Ok(stores) if !std::mem::replace(&mut relay.has_listed, true) => {
                relay.queue.push_back(Relayed::ListBegins);
                for store in stores {
                    let records = self.caches[store.cache].store.records();
                    relay.queue.extend(
                        records
                            .map(|(_, it)| Relayed::Listed(Undecoded(store.clone(), it.clone()))),
                    );
                }
                relay.queue.push_back(Relayed::ListEnds);
            }
            Err(error) if is_unavailable && is_news => {
                relay.queue.push_back(Relayed::Unavailable(error))
            }
            _ => {}
        }
    }
}
