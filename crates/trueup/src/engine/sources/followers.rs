//! Users of stores that have no passes, and what a standby watches for them.

use std::{collections::BTreeSet, sync::Arc};

use tokio::time::Instant;

use super::{
    cache::{Role, User},
    wanted::Wanted,
};
use crate::{
    Error, Key,
    engine::{
        Availability, Cache, CacheId, ControllerId, Delta, Engine, Pacing, Question, StoreView,
    },
    object::{Record, source::AnySource},
};

/// A controller with no roots, which is roused by any change to its one source.
pub struct Follower {
    following: Following,
    changed: BTreeSet<Key>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Following {
    /// Not on a cold standby.
    AsLeader,
    OnEveryReplica,
    /// On every replica, and the keys of the objects that change are kept for it.
    EachChange,
}

impl Engine {
    pub fn add_follower(
        &mut self,
        source: AnySource,
        following: Following,
        now: Instant,
    ) -> ControllerId {
        let id = self.add_user(vec![Wanted::whole(source, Role::Follows)], Pacing::default(), now);
        self.keys.controllers[id].follower = Some(Follower { following, changed: BTreeSet::new() });
        id
    }

    /// A follower's stores for one namespace or all. One whose resource is absent is an error,
    /// unless that `may_be_absent`.
    pub fn followed(
        &self,
        follower: ControllerId,
        namespace: Option<&str>,
        may_be_absent: bool,
    ) -> Result<Vec<StoreView>, Error> {
        let wanted = &self.keys.controllers[follower].sources[0];
        let check = |&(cache, column): &(CacheId, usize)| match &self.caches[cache] {
            Cache { availability: Availability::Absent, .. } if may_be_absent => Ok(()),
            cache => cache.check(column, 0),
        };
        let mut found = Vec::new();
        for stores in wanted.clusters.values() {
            stores.namespaces.iter().try_for_each(check)?;
            for store in stores.of(namespace, &wanted.source)? {
                check(store)?;
                found.push(self.view(*store));
            }
        }
        Ok(found)
    }

    /// The last take of buckets since which all of a follower's stores have been proven current.
    pub fn proven_for(&self, follower: ControllerId) -> u64 {
        let stores = self.keys.controllers[follower].sources[0].clusters.values();
        let stores = stores.flat_map(|it| it.by_namespace.values().chain(&it.namespaces));
        stores.map(|(cache, _)| self.caches[*cache].proven).min().unwrap_or(u64::MAX)
    }

    /// Answers a follower's question, which isn't recorded.
    pub fn peek(&mut self, cache: CacheId, question: &Question) -> Result<Vec<Arc<Record>>, Error> {
        let Cache { store, readers, .. } = &mut self.caches[cache];
        readers.peek(store, question)
    }

    /// The keys of the objects that have changed since the last call.
    pub fn take_changed(&mut self, follower: ControllerId) -> BTreeSet<Key> {
        let follower = self.keys.controllers[follower].follower.as_mut();
        follower.map(|follower| std::mem::take(&mut follower.changed)).unwrap_or_default()
    }

    /// Whether a store should have a watch now.
    pub fn is_watched(&self, cache: CacheId) -> bool {
        let is_on_standbys = |user: &User| {
            let follower = self.keys.controllers[user.controller].follower.as_ref();
            follower.is_some_and(|follower| follower.following != Following::AsLeader)
        };
        let cache = self.caches.get(cache);
        cache.is_some_and(|cache| !self.is_standby || cache.users.iter().any(is_on_standbys))
    }

    pub fn is_standby(&self) -> bool {
        self.is_standby
    }

    pub fn tell_follower(&mut self, cache: CacheId, user: User, delta: &Delta) {
        let (collection, is_filled) =
            (&self.caches[cache].store.collection, self.caches[cache].has_filled(user.column));
        let is_news = match (&delta.old, &delta.new) {
            (Some(old), Some(new)) if is_filled => collection.differs(user.column, old, new),
            _ => true,
        };
        if is_news {
            self.relay(cache, user, delta);
        }
        if let Some(Follower { following: Following::EachChange, changed }) =
            &mut self.keys.controllers[user.controller].follower
            && is_news
        {
            changed.extend(delta.new.as_ref().or(delta.old.as_ref()).map(|record| record.key()));
        }
        self.keys.rouse(user.controller);
    }
}
