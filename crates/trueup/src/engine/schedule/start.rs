//! Choosing a controller's next pass, among the keys whose sources are full.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{keys::Running, queue::Timer};
use crate::{
    Key,
    engine::{
        Availability, Cache, CacheId, Cause, Causes, ControllerId, Engine, Ids, Memory, PassId,
        StoreView, sources::wanted::Wanted,
    },
    object::{Place, Record, source::Clusters},
    types::cluster::ClusterId,
};

pub struct Started {
    pub id: PassId,
    pub root: Arc<Record>,
    pub root_store: StoreView,
    pub causes: Causes,
    /// How long the key had been ready.
    pub waited: Duration,
    /// The key's names in doubt under which a store now shows an object.
    pub sighted: Vec<(Place, Key)>,
    pub memory: Arc<Memory>,
    /// The root was there when the controller first saw its store, so another may have worked on it.
    pub inherited: bool,
}

impl Engine {
    /// Starts the controller's next pass, or says when to ask again if nothing rouses it before.
    pub fn start(&mut self, id: ControllerId, now: Instant) -> Result<Started, Option<Instant>> {
        self.hold_back(id, now);
        let queue = &mut self.keys.controllers[id].queue;
        let start = queue.start(now).ok_or_else(|| queue.deadline())?;
        let state = &self.keys.states[start.key];
        let root = self.caches[state.root.cache].store.get(&state.key.namespace, &state.key.name);
        let root = root.expect("an idle key is forgotten with its root").clone();
        let sighted = Vec::from_iter(state.doubted.iter().filter_map(|name| {
            let place = name.place.as_ref().filter(|place| self.shows(place, &name.key))?;
            Some((place.clone(), name.key.clone()))
        }));
        let state = &mut self.keys.states[start.key];
        match start.timer {
            Some(Timer::Retry) => state.causes.add(Cause::Retry),
            Some(Timer::Requeue) => state.causes.add(Cause::Requeue),
            None => {}
        }
        self.passes += 1;
        let (serial, journal, ending) = (self.passes, Default::default(), Default::default());
        state.pass =
            Some(Box::new(Running { serial, open: true, root_deleted: false, journal, ending }));
        Ok(Started {
            id: PassId { key: start.key, serial },
            root,
            root_store: state.root.clone(),
            causes: std::mem::take(&mut state.causes),
            waited: start.waited,
            sighted,
            memory: state.memory.get_or_insert_default().clone(),
            inherited: state.inherited,
        })
    }

    /// Sets aside the keys at the head of the queue that can't run yet, and takes back those that can.
    fn hold_back(&mut self, id: ControllerId, now: Instant) {
        let (caches, controller) = (&self.caches, &mut self.keys.controllers[id]);
        let may_start = |root: CacheId, namespace: &str, take: u64| {
            caches.get(root).is_some_and(|root| {
                let cluster = &root.store.collection.cluster;
                root.is_current()
                    && controller
                        .sources
                        .iter()
                        .all(|wanted| is_full(caches, wanted, cluster, namespace, take))
            })
        };
        if std::mem::take(&mut controller.must_reconsider) {
            let is_over = |(root, namespace, take): &(CacheId, smol_str::SmolStr, u64),
                           _: &mut _| {
                caches.get(*root).is_none() || may_start(*root, namespace, *take)
            };
            for (_, keys) in controller.held.extract_if(.., is_over) {
                keys.into_iter().for_each(|key| controller.queue.hold(key, false));
            }
        }
        while let Some(key) = controller.queue.next(now) {
            let state = &self.keys.states[key];
            let take = self.held.take_of(&state.key);
            if may_start(state.root.cache, &state.key.namespace, take) {
                break;
            }
            controller.queue.hold(key, true);
            controller
                .held
                .entry((state.root.cache, state.key.namespace.clone(), take))
                .or_default()
                .insert(key);
        }
    }
}

/// Whether a source has done all that a root in this cluster and namespace waits for. That is a
/// first list, or any list that is under way; a store that fails after that fails only its reads.
///
/// No root waits for another member, or for another namespace that a label has chosen: the owner of
/// one must not be able to hold up the rest.
fn is_full(
    caches: &Ids<Cache>,
    wanted: &Wanted,
    cluster: &ClusterId,
    namespace: &str,
    take: u64,
) -> bool {
    let home = ClusterId::default();
    let cluster = if wanted.source.clusters == Clusters::Home { &home } else { cluster };
    let Some(stores) = wanted.clusters.get(cluster) else { return true };
    let is_settled = |&(cache, column): &(CacheId, usize), may_fail: bool| {
        let cache = &caches[cache];
        match cache.availability {
            Availability::Current => cache.is_full(column, take),
            Availability::Listing => false,
            Availability::Absent if !cache.is_absent(take) => false,
            Availability::Absent | Availability::Failing(_) => may_fail || cache.lists > 0,
        }
    };
    let (mut all, optional) = (stores.by_namespace.values(), wanted.source.optional);
    match &stores.namespaces {
        None => all.all(|store| is_settled(store, optional)),
        Some(names) if !is_settled(names, optional) => false,
        Some(_) if namespace.is_empty() => all.all(|store| is_settled(store, true)),
        Some(_) => stores.by_namespace.get(namespace).is_none_or(|own| is_settled(own, optional)),
    }
}
