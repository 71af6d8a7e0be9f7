//! Following a store.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use tokio::sync::Notify;

use super::{Shared, Store};
use crate::{
    Error, Key, Object, View,
    engine::{CacheId, ControllerId, Engine, Following, StoreView},
    object::Record,
    pass::open,
};

/// What has become of one object since the last batch.
#[derive(Debug)]
pub enum Change<V> {
    /// It is new, or has changed.
    Applied(Object<V>),
    /// It is gone, or has left the source.
    Deleted(Key),
    /// It is there, and doesn't fit the view.
    Unreadable(Key, Error),
}

/// The changes to a [`Store`], in batches.
///
/// A slow reader holds nothing up and loses nothing: it gets each object's latest state, once.
#[must_use]
pub struct Changes<V> {
    store: Store<V>,
    subscription: Option<Subscription>,
    /// The engine's stores as of the last batch, if there has been one.
    caches: Option<BTreeSet<CacheId>>,
    /// The objects that the reader has been told are there.
    told: BTreeSet<Key>,
}

/// A follower of the engine's, until this is dropped.
pub(super) struct Subscription {
    shared: Arc<Shared>,
    id: ControllerId,
    roused: Arc<Notify>,
}

type Batch = BTreeMap<Key, Option<(StoreView, Arc<Record>)>>;

impl<V: View> Changes<V> {
    /// Waits for the next batch, or returns `None` when the manager has stopped. The first is all that
    /// the store holds once it is full, which may be nothing. Cancelling this loses no change.
    pub async fn next(&mut self) -> Option<Vec<Change<V>>> {
        let Self { store, subscription, caches, told } = self;
        if subscription.is_none() {
            *subscription = Subscription::new(&store.shared, Following::EachChange).await;
        }
        let (subscription, namespace) = (subscription.as_ref()?, store.namespace.as_deref());
        let take = |engine: &mut Engine, stores: Vec<StoreView>| {
            let mut changed = engine.take_changed(subscription.id);
            let now = BTreeSet::from_iter(stores.iter().map(|store| store.cache));
            let before = caches.replace(now.clone());
            // The objects of a namespace that joins or leaves come with no change of their own.
            for &cache in now
                .iter()
                .filter(|cache| before.as_ref().is_none_or(|before| !before.contains(cache)))
            {
                changed
                    .extend(engine.caches[cache].store.records().map(|(_, record)| record.key()));
            }
            if before.as_ref().is_some_and(|before| !before.is_subset(&now)) {
                changed.extend(
                    told.iter().filter(|key| look_up(engine, &stores, key).is_none()).cloned(),
                );
            }
            let mut batch = Batch::new();
            for key in changed
                .into_iter()
                .filter(|key| namespace.is_none_or(|_| key.namespace() == namespace))
            {
                let found = look_up(engine, &stores, &key);
                if found.is_some() {
                    told.insert(key.clone());
                } else if !told.remove(&key) {
                    continue;
                }
                batch.insert(key, found);
            }
            (before.is_none() || !batch.is_empty()).then_some(batch)
        };
        let change = |(key, found): (Key, Option<_>)| match found
            .map(|(store, record)| open(&store, record, 1))
        {
            Some(Ok(object)) => Change::Applied(object),
            Some(Err(error)) => Change::Unreadable(key, error),
            None => Change::Deleted(key),
        };
        Some(subscription.when_full(namespace, take).await?.into_iter().map(change).collect())
    }

    pub(super) fn new(store: Store<V>) -> Self {
        Self { store, subscription: None, caches: None, told: BTreeSet::new() }
    }
}

/// `stores` is one for all namespaces, or one for each in order.
fn look_up(engine: &Engine, stores: &[StoreView], key: &Key) -> Option<(StoreView, Arc<Record>)> {
    let up_to =
        stores.partition_point(|store| store.collection.namespace.as_deref() <= key.namespace());
    let store = stores[..up_to].last()?;
    Some((store.clone(), engine.caches[store.cache].store.get(&key.namespace, &key.name)?.clone()))
}

impl<V> fmt::Debug for Changes<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Changes").field(&self.store).finish()
    }
}

impl Subscription {
    /// Waits for the manager to run.
    pub async fn new(shared: &Arc<Shared>, following: Following) -> Option<Self> {
        shared.life.clone().changed().await.ok()?;
        let id = shared.add_follower(following);
        Some(Self { shared: shared.clone(), id, roused: shared.hub.work_of(id) })
    }

    /// Calls `look` whenever the stores are full and may have changed, until it finds something.
    pub async fn when_full<T>(
        &self,
        namespace: Option<&str>,
        mut look: impl FnMut(&mut Engine, Vec<StoreView>) -> Option<T>,
    ) -> Option<T> {
        let Shared { hub, source, life, .. } = &*self.shared;
        let mut life = life.clone();
        life.mark_unchanged();
        while !self.shared.has_ended() {
            let found =
                hub.with(|engine| match engine.followed(self.id, namespace, source.optional) {
                    Ok(stores) => look(engine, stores),
                    Err(Error::UnwatchedNamespace { .. }) => look(engine, Vec::new()),
                    Err(_) => None,
                });
            if found.is_some() {
                return found;
            }
            tokio::select! {
                () = self.roused.notified() => {}
                _ = life.changed() => {}
            }
        }
        None
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.shared.hub.remove_controller(self.id);
    }
}
