//! Stores on demand: a read opens one for its name or its selector, and it ends when nobody reads it.

use smol_str::SmolStr;
use tokio::{sync::oneshot, time::Instant};

use super::cache::{Role, User};
use crate::{
    Error, Keeps, Selector,
    engine::{CacheId, Criterion, Delta, Engine, Fact, Input, PassId, Scope, Store, StoreView},
    object::source::AnySource,
};

/// What one such store holds of its source.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    /// Empty for all namespaces.
    pub namespace: SmolStr,
    name: Option<SmolStr>,
    labels: Selector,
}

impl Demand {
    /// The least that the server can be asked for, to answer a question.
    pub fn new(namespace: &str, criterion: &Criterion) -> Self {
        let whole = Self { namespace: namespace.into(), ..Self::default() };
        match criterion {
            Criterion::Name(name) => Self { name: Some(name.clone()), ..whole },
            Criterion::Labels(labels) => Self { labels: labels.clone(), ..whole },
            Criterion::Both(both) => {
                let [one, other] = both.each_ref().map(|side| Self::new(namespace, side));
                Self {
                    name: one.name.or(other.name),
                    labels: one.labels.and(&other.labels),
                    ..whole
                }
            }
            Criterion::Controller(..) | Criterion::Index { .. } | Criterion::Either(_) => whole,
        }
    }

    fn narrow(&self, source: &AnySource) -> AnySource {
        let mut narrow = AnySource { keeps: Keeps::WhatIsRead, ..source.clone() };
        narrow.selector = match source.keeps {
            Keeps::WhatIsRead => source.selector.and(&self.labels),
            // Any other source has all that it selects, so this is for what it doesn't.
            _ => self.labels.clone(),
        };
        self.name.iter().for_each(|name| narrow.fields.add("metadata.name", true, name));
        narrow
    }
}

impl Engine {
    /// Finds or opens the store of a demand, for an open pass and a scope that its controller has.
    pub fn demand(&mut self, pass: PassId, scope: &Scope, demand: Demand) -> StoreView {
        let state = &self.keys.states[pass.key];
        let (controller, take) = (state.controller, self.held.take_of(&state.key));
        let wanted = &self.keys.controllers[controller].sources[scope.source];
        let id =
            wanted.clusters[scope.cluster].demanded.get(&demand).copied().unwrap_or_else(|| {
                let source = demand.narrow(&self.wanted(controller, scope.source).source);
                let (id, column) =
                    self.cache_for(&source, None, scope.cluster, &demand.namespace, Instant::now());
                let user = User { controller, source: scope.source, column, role: Role::Reads };
                self.caches[id].users.push(user);
                let stores = self.wanted(controller, scope.source).clusters.get_mut(scope.cluster);
                stores.map(|stores| stores.demanded.insert(demand, id));
                id
            });
        let cache = &mut self.caches[id];
        cache.is_unread = false;
        if take > cache.demanded_for {
            cache.demanded_for = take;
            self.changed.stores.insert(id);
        }
        self.view((id, 0))
    }

    /// If a store of the scope is being listed, what completes when that may have changed. Nothing
    /// is recorded, so the end of the list is no cause for another pass.
    pub fn listing(
        &mut self,
        pass: PassId,
        scope: &Scope,
    ) -> Result<Option<oneshot::Receiver<()>>, Error> {
        let stores = self.stores(pass, scope)?;
        let take = self.held.take_of(&self.keys.states[pass.key].key);
        let listing = stores.iter().find(|it| self.caches[it.cache].is_listing(it.column, take));
        Ok(listing.map(|store| self.caches[store.cache].news()))
    }

    /// Ends the stores that nobody has read since the last call.
    pub fn close_unread(&mut self) {
        let mut unread = std::collections::BTreeSet::new();
        for id in self.caches.ids() {
            let cache = &mut self.caches[id];
            cache.waiters.retain(|waiter| !waiter.is_closed());
            let is_unread = cache.store.collection.is_on_demand()
                && cache.readers.questions() == 0
                && cache.waiters.is_empty()
                && ![Fact::Readable(id), Fact::Served(id)].iter().any(|it| self.facts.is_read(it));
            if std::mem::replace(&mut cache.is_unread, is_unread) && is_unread {
                unread.insert(id);
            }
        }
        for controller in self.keys.controllers.ids().into_iter().filter(|_| !unread.is_empty()) {
            for source in 0..self.keys.controllers[controller].sources.len() {
                self.drop_demands(controller, source, |_, _, id| unread.contains(&id));
            }
        }
    }

    /// Tells a source's other stores on demand what one has learnt. An object that was read by name
    /// then can't look older through a selector whose watch is slower.
    pub fn share_with_siblings(&mut self, id: CacheId, deltas: &[Delta], now: Instant) {
        let from = self.caches[id].store.collection.clone();
        for Delta { old, new, version, .. } in deltas {
            // An object may leave a selector without leaving the source.
            let gone = old.as_ref().filter(|_| from.fields.name().is_some());
            let Some(record) = new.as_ref().or(gone) else { continue };
            let key = record.key();
            let place =
                crate::object::Place { namespace: key.namespace().map(Into::into), ..from.place() };
            let is_sibling = |other: &CacheId| {
                let (users, other) = (&self.caches[id].users, &self.caches[*other]);
                let is_shared = |theirs: &User| {
                    users.iter().any(|ours| {
                        (ours.controller, ours.source) == (theirs.controller, theirs.source)
                    })
                };
                let Store { collection, .. } = &other.store;
                collection.is_on_demand()
                    && other.users.iter().any(is_shared)
                    && (collection.selects(record)
                        || other.store.get(&key.namespace, &key.name).is_some())
            };
            let others = self.caches_at(&place, Some(record.name())).filter(|other| *other != id);
            for sibling in Vec::from_iter(others.filter(is_sibling)) {
                let input = match new {
                    Some(new) => Input::Present(new.standalone()),
                    None => Input::Absent(key.clone()),
                };
                self.feed_alone(sibling, None, now, |store| store.reply(*version, input));
            }
        }
    }
}
