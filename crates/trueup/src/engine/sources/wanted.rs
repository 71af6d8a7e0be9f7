//! Which stores each controller's sources need, as controllers, namespaces and clusters come and go.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Namespace;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use tokio::time::Instant;

use super::{
    cache::{Role, User},
    demand::Demand,
};
use crate::{
    Keeps, Key, Source, View,
    engine::{
        Availability, Cache, CacheId, Cause, ControllerId, ControllerState, Delta, Engine, Fact,
        Link, Pacing, Queue, ReadId, StoreView,
    },
    object::{
        Collection, Place, Record, ShardKey,
        source::{AnySource, Clusters, Namespaces},
    },
    types::cluster::ClusterId,
};

/// A source of a controller, with its stores.
pub struct Wanted {
    pub source: AnySource,
    role: Role,
    pub shard_key: Option<ShardKey>,
    pub clusters: BTreeMap<ClusterId, Stores>,
}

/// A source's stores in one cluster, each with the source's column there.
#[derive(Default)]
pub struct Stores {
    /// The empty name is all namespaces.
    pub by_namespace: BTreeMap<SmolStr, (CacheId, usize)>,
    /// The store of the namespaces that match, if they are chosen by label.
    pub namespaces: Option<(CacheId, usize)>,
    /// A source on demand has these in place of `by_namespace`: where it may open stores.
    pub permitted: BTreeSet<SmolStr>,
    pub demanded: BTreeMap<Demand, CacheId>,
}

/// Nothing of a namespace but what every record has.
#[derive(Deserialize, Serialize, PartialEq)]
struct Name {}

impl View for Name {
    type Of = Namespace;
    const METADATA_ONLY: bool = true;
}

impl Wanted {
    pub fn whole(source: AnySource, role: Role) -> Self {
        Self { source, role, shard_key: None, clusters: BTreeMap::new() }
    }
}

impl Engine {
    /// The first source is the roots. All must be [resolved](AnySource::resolved).
    pub fn add_controller(
        &mut self,
        sources: Vec<AnySource>,
        pacing: Pacing,
        now: Instant,
    ) -> ControllerId {
        let want = |(position, source): (usize, &AnySource)| {
            let role = if position == 0 { Role::AwaitsRoots } else { Role::Reads };
            let by = self.held.by.filter(|_| source.keeps != Keeps::WhatIsRead);
            let shard_key = by.and_then(|by| ShardKey::of(&sources, position, by));
            Wanted { shard_key, ..Wanted::whole(source.clone(), role) }
        };
        self.add_user(sources.iter().enumerate().map(want).collect(), pacing, now)
    }

    /// None of its passes may be running.
    pub fn remove_controller(&mut self, id: ControllerId) {
        for source in 0..self.keys.controllers[id].sources.len() {
            for cluster in Vec::from_iter(self.wanted(id, source).clusters.keys().cloned()) {
                self.exit(id, source, &cluster);
            }
        }
        self.keys.controllers.remove(id);
        self.relays.remove(&id);
    }

    /// The stores that a write at `place` concerns, to one name or to any.
    pub fn caches_at(
        &self,
        place: &Place,
        name: Option<&str>,
    ) -> impl Iterator<Item = CacheId> + use<'_> {
        let everywhere = Place { namespace: None, ..place.clone() };
        let own = self.places.get(place).filter(|_| place.namespace.is_some());
        let name = name.map(SmolStr::from);
        self.places.get(&everywhere).into_iter().chain(own).flat_map(move |stores| {
            let named = match &name {
                Some(_) => stores.range(holding(name.clone())),
                None => stores.range((Some(SmolStr::default()), 0)..),
            };
            stores.range(holding(None)).chain(named).map(|(_, id)| *id)
        })
    }

    /// The objects in one of a controller's sources that are being deleted.
    pub fn terminating(&self, id: ControllerId, source: usize) -> Vec<(StoreView, Arc<Record>)> {
        let clusters = self.keys.controllers[id].sources[source].clusters.values();
        let stores = clusters.flat_map(|stores| stores.by_namespace.values());
        let filled = stores.filter(|(cache, column)| self.caches[*cache].has_filled(*column));
        let going = |store: &(CacheId, usize)| {
            let records =
                self.caches[store.0].store.records().filter(|(_, record)| record.terminating);
            Vec::from_iter(records.map(|(_, record)| (self.view(*store), record.clone())))
        };
        filled.flat_map(going).collect()
    }

    pub fn sources_in(&self, clusters: Clusters) -> Vec<(ControllerId, usize)> {
        let controllers = self.keys.controllers.iter();
        let sources = controllers.flat_map(|(id, controller)| {
            let sources = controller.sources.iter().enumerate();
            sources.filter_map(move |(n, wanted)| {
                (wanted.source.clusters == clusters).then_some((id, n))
            })
        });
        sources.collect()
    }

    /// Starts to watch a source in a cluster.
    pub fn enter(&mut self, id: ControllerId, source: usize, cluster: &ClusterId, now: Instant) {
        let mut stores = Stores::default();
        let namespaces: Vec<SmolStr> = match self.wanted(id, source).source.namespaces.clone() {
            Namespaces::All | Namespaces::Managers => vec!["".into()],
            Namespaces::Named(names) => names.iter().map(Into::into).collect(),
            Namespaces::Matching(selector) => {
                let names = Source::<Name>::all().matching(selector).any;
                let (cache, column) = self.cache_for(&names, None, cluster, "", now);
                let user = User { controller: id, source, column, role: Role::Namespaces };
                self.caches[cache].users.push(user);
                self.changed.stores.extend(self.is_standby.then_some(cache));
                stores.namespaces = Some((cache, column));
                self.caches[cache].store.records().map(|(_, record)| record.name().into()).collect()
            }
        };
        self.wanted(id, source).clusters.insert(cluster.clone(), stores);
        for namespace in namespaces {
            self.join(id, source, cluster, &namespace, now);
        }
    }

    pub fn exit(&mut self, id: ControllerId, source: usize, cluster: &ClusterId) {
        self.drop_demands(id, source, |of, _, _| of == cluster);
        let Stores { by_namespace, namespaces, .. } =
            self.wanted(id, source).clusters.remove(cluster).unwrap_or_default();
        for (cache, _) in by_namespace.into_values().chain(namespaces) {
            self.release(cache, id, source);
        }
    }

    /// Takes a source off those of its stores on demand that are `over`.
    pub fn drop_demands(
        &mut self,
        id: ControllerId,
        source: usize,
        is_over: impl Fn(&ClusterId, &Demand, CacheId) -> bool,
    ) {
        // Two demands may come to the same store.
        let mut over = BTreeSet::new();
        for (cluster, stores) in &mut self.wanted(id, source).clusters {
            let ended = stores.demanded.extract_if(.., |demand, it| is_over(cluster, demand, *it));
            over.extend(ended.map(|(_, cache)| cache));
        }
        over.into_iter().for_each(|cache| self.release(cache, id, source));
    }

    /// Follows a change in a store of namespaces.
    pub fn choose_namespaces(&mut self, cache: CacheId, user: User, delta: &Delta, now: Instant) {
        let cluster = self.caches[cache].store.collection.cluster.clone();
        let (name, reason) = match (&delta.old, &delta.new) {
            (None, Some(new)) => {
                self.join(user.controller, user.source, &cluster, new.name(), now);
                self.keys.rouse(user.controller);
                (new.name(), "joined")
            }
            (Some(old), None) => {
                let stores = self.wanted(user.controller, user.source).clusters.get_mut(&cluster);
                let left = stores.and_then(|stores| {
                    stores.permitted.remove(old.name());
                    stores.by_namespace.remove(old.name())
                });
                left.inspect(|(left, _)| self.release(*left, user.controller, user.source));
                self.drop_demands(user.controller, user.source, |of, demand, _| {
                    *of == cluster && demand.namespace == old.name()
                });
                (old.name(), "left")
            }
            _ => return,
        };
        let object = format!("Namespace {name}{}", cluster.suffix()).into();
        let cause = Cause::Notice { object, reason };
        for name in [name, ""] {
            self.announce(&Fact::Namespaces(cache, name.into()), &cause, now);
        }
    }

    /// Gives a key to each root that has waited for this store: all that it is proven for, in a
    /// controller that is new to it, and in the others, those of the takes after `attached`.
    pub fn attach_roots(&mut self, id: CacheId, attached: u64, now: Instant) {
        let Cache { store, users, filled_columns, proven, .. } = &mut self.caches[id];
        for user in users {
            let takes = match user.role {
                Role::AwaitsRoots if user.column < *filled_columns => 0..=*proven,
                Role::Roots if attached < *proven => attached + 1..=*proven,
                _ => continue,
            };
            user.role = Role::Roots;
            let is_due =
                |key: &Key| self.held.admits(key).is_some_and(|take| takes.contains(&take));
            for key in store.records().map(|(_, record)| record.key()).filter(is_due) {
                let told = &self.keys.controllers[user.controller].told;
                let is_wanted = told.as_ref().is_none_or(|told| told.contains_key(&key));
                let key = self.keys.for_root(*user, id, &store.collection, key);
                if is_wanted {
                    self.keys.wake(key, Cause::Startup, now);
                }
            }
        }
    }

    pub fn add_user(&mut self, sources: Vec<Wanted>, pacing: Pacing, now: Instant) -> ControllerId {
        let queue = Queue::new(pacing, self.random.fork());
        let id = self.keys.controllers.insert(ControllerState::new(sources, queue));
        self.keys.controllers[id].told = pacing.is_guest.then(Default::default);
        for source in 0..self.keys.controllers[id].sources.len() {
            let clusters = match self.wanted(id, source).source.clusters {
                Clusters::Members => self.members().map(|member| member.id.clone()).collect(),
                Clusters::Home | Clusters::Roots => vec![ClusterId::default()],
            };
            clusters.iter().for_each(|cluster| self.enter(id, source, cluster, now));
        }
        id
    }

    fn join(
        &mut self,
        id: ControllerId,
        source: usize,
        cluster: &ClusterId,
        namespace: &str,
        now: Instant,
    ) {
        let Wanted { source: wanted, role, shard_key, clusters } = self.wanted(id, source);
        if wanted.keeps == Keeps::WhatIsRead {
            clusters.entry(cluster.clone()).or_default().permitted.insert(namespace.into());
            return;
        }
        let (wanted, role, shard_key) = (wanted.clone(), *role, *shard_key);
        let (cache, column) = self.cache_for(&wanted, shard_key, cluster, namespace, now);
        self.caches[cache].users.push(User { controller: id, source, column, role });
        let stores = self.wanted(id, source).clusters.entry(cluster.clone()).or_default();
        stores.by_namespace.insert(namespace.into(), (cache, column));
        self.attach_roots(cache, self.caches[cache].proven, now);
        // A standby may have had the store already, without watching it.
        self.changed.stores.extend(self.is_standby.then_some(cache));
    }

    /// Finds or makes the store, and the source's column in it. A store whose users would divide it
    /// in different ways is kept whole. One on demand has one view, so that its siblings' records fit.
    pub fn cache_for(
        &mut self,
        source: &AnySource,
        shard_key: Option<ShardKey>,
        cluster: &ClusterId,
        namespace: &str,
        now: Instant,
    ) -> (CacheId, usize) {
        let collection = Collection {
            cluster: cluster.clone(),
            resource: source.resource.clone(),
            namespace: (!namespace.is_empty()).then(|| namespace.into()),
            selector: source.selector.clone(),
            fields: source.fields.clone(),
            keeps: source.keeps,
            shard_key,
            columns: Vec::new(),
        };
        let link = self.link(cluster).cloned();
        let neighbours = self.places.entry(collection.place()).or_default();
        let name = source.fields.name().map(SmolStr::from);
        let shared = neighbours.range(holding(name.clone())).map(|(_, id)| *id).find(|&id| {
            let other = &self.caches[id].store.collection;
            other.resource == source.resource
                && other.selector == source.selector
                && other.fields == source.fields
                && other.keeps == source.keeps
                && (!other.is_on_demand() || other.column_of(&*source.column).is_some())
        });
        let id = shared.unwrap_or_else(|| {
            let id = self.caches.insert(Cache::new(collection, now));
            if let Some(Link::Down(reason)) = link {
                self.caches[id].availability = Availability::Failing(reason);
            }
            neighbours.insert((name, id));
            id
        });
        let cache = &mut self.caches[id];
        if cache.store.collection.shard_key.is_some_and(|own| Some(own) != shard_key) {
            cache.store.uncut();
            cache.filled_columns = 0;
            self.relist(id);
        }
        let store = &mut self.caches[id].store;
        if let Some(column) = store.collection.column_of(&*source.column) {
            return (id, column);
        }
        let column = store.collection.columns.len();
        store.widen(source.column.clone());
        self.relist(id);
        (id, column)
    }

    /// Takes a user off a store, which ends with its last.
    fn release(&mut self, id: CacheId, controller: ControllerId, source: usize) {
        let Cache { store, users, .. } = &mut self.caches[id];
        let is_leaving = |user: &mut User| (user.controller, user.source) == (controller, source);
        if Vec::from_iter(users.extract_if(.., is_leaving))
            .iter()
            .any(|user| user.role == Role::Roots)
        {
            let cluster = store.collection.cluster.name.clone();
            for key in Vec::from_iter(store.records().map(|(_, record)| record.key())) {
                self.root_deleted(controller, &cluster, &key);
            }
        }
        self.keys.reconsider(controller);
        if !self.caches[id].users.is_empty() {
            return;
        }
        let Some(cache) = self.caches.remove(id) else { return };
        for (question, key) in cache.readers.all() {
            self.keys.states[key].reads.remove(&ReadId::Question(id, question));
        }
        let place = cache.store.collection.place();
        let neighbours = self.places.entry(place.clone()).or_default();
        neighbours.remove(&(cache.store.collection.fields.name().map(Into::into), id));
        if neighbours.is_empty() {
            self.places.remove(&place);
        }
        self.changed.stores.insert(id);
    }

    pub fn wanted(&mut self, controller: ControllerId, source: usize) -> &mut Wanted {
        &mut self.keys.controllers[controller].sources[source]
    }
}

/// Among a place's stores, those that hold this one name, or with none, any.
fn holding(name: Option<SmolStr>) -> std::ops::RangeInclusive<(Option<SmolStr>, CacheId)> {
    (name.clone(), 0)..=(name, CacheId::MAX)
}
