//! The buckets that this process works on: taking them, proving stores current for them, and
//! letting them go. A single leader has one bucket, which holds every root.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::{
    Error, Key, ShardBy,
    engine::{Availability, CacheId, Criterion, Engine, PassId, Scope},
    object::{ShardKey, Version},
    types::buckets::{Bucket, Buckets, FIRST},
};

pub struct HeldBuckets {
    pub by: Option<ShardBy>,
    /// How many times buckets have been taken. A list that begins now is good for all those takes.
    pub takes: u64,
    buckets: BTreeMap<Bucket, Held>,
}

#[derive(Default)]
struct Held {
    /// The number of the take that brought it.
    take: u64,
    /// When a write of its passes last ended, of which some copy went unanswered.
    last_doubt: Option<Instant>,
    /// Once it is being given up, the passes that were running then.
    leaving: Option<Vec<PassId>>,
}

impl Default for HeldBuckets {
    /// With no election, the one bucket is held from the start.
    fn default() -> Self {
        Self { by: None, takes: 0, buckets: [(FIRST, Held::default())].into() }
    }
}

impl HeldBuckets {
    /// The take that brought a root's bucket, if the root may have a key.
    pub fn admits(&self, root: &Key) -> Option<u64> {
        let held = self.buckets.get(&self.bucket_of(root))?;
        held.leaving.is_none().then_some(held.take)
    }

    /// The take that a store must be proven for, before a key's pass reads it.
    pub fn take_of(&self, key: &Key) -> u64 {
        self.buckets.get(&self.bucket_of(key)).map_or(u64::MAX, |held| held.take)
    }

    /// How many buckets have keys.
    pub fn working(&self) -> usize {
        self.buckets.values().filter(|held| held.leaving.is_none()).count()
    }

    pub fn all(&self) -> Buckets {
        self.buckets.keys().copied().collect()
    }

    pub fn is_giving(&self) -> bool {
        self.buckets.values().any(|held| held.leaving.is_some())
    }

    fn bucket_of(&self, root: &Key) -> Bucket {
        self.by.map_or(FIRST, |by| by.bucket_of(root))
    }
}

impl Engine {
    /// Holds no bucket until one is taken. Unless `warm`, only followers' stores are watched till then.
    pub fn stand_by(&mut self, by: Option<ShardBy>, warm: bool) {
        self.held = HeldBuckets { by, takes: 0, buckets: BTreeMap::new() };
        self.is_standby = !warm;
    }

    /// These buckets are this process's now. Any store may lack their last holder's writes, so their
    /// passes wait until it has been proven current. Other passes and followers go on.
    pub fn take(&mut self, buckets: &Buckets) {
        self.held.takes += 1;
        let take = self.held.takes;
        self.held.buckets.extend(buckets.iter().map(|&id| (id, Held { take, ..Held::default() })));
        for cache in self.caches.ids() {
            match self.caches[cache].availability {
                Availability::Absent => self.relist(cache),
                _ => _ = self.changed.stores.insert(cache),
            }
        }
        if std::mem::take(&mut self.is_standby) {
            self.changed.members.extend(self.members.values().map(|member| member.id.clone()));
            self.keys
                .controllers
                .ids()
                .into_iter()
                .for_each(|controller| self.keys.rouse(controller));
        }
    }

    /// Starts no more passes in these buckets. Those that are running can read and write as before.
    pub fn give(&mut self, buckets: &Buckets) {
        for (_, held) in self.held.buckets.iter_mut().filter(|(id, _)| buckets.contains(id)) {
            held.leaving.get_or_insert_default();
        }
        let mut idle = Vec::new();
        for (key, state) in &self.keys.states {
            let bucket = self.held.bucket_of(&state.key);
            let leaving = self.held.buckets.get_mut(&bucket).and_then(|held| held.leaving.as_mut());
            match (leaving, &state.pass) {
                (Some(passes), Some(pass)) => passes.push(PassId { key, serial: pass.serial }),
                (Some(_), None) => idle.push(key),
                (None, _) => {}
            }
        }
        idle.into_iter().for_each(|key| self.drop_key(key));
    }

    /// Drops and returns the buckets that are being given up and are safe to hand over: their passes
    /// have ended, and any unanswered write has had `wait` to land.
    pub fn let_go(&mut self, wait: Duration, now: Instant) -> Buckets {
        let is_settled = |held: &Held| {
            let Some(passes) = &held.leaving else { return false };
            let have_ended = !passes.iter().any(|pass| self.is_running(*pass));
            have_ended && held.last_doubt.is_none_or(|doubt| now >= doubt + wait)
        };
        let settled = self.held.buckets.iter().filter(|(_, held)| is_settled(held));
        let settled = Buckets::from_iter(settled.map(|(id, _)| *id));
        if !settled.is_empty() {
            self.held.buckets.retain(|id, _| !settled.contains(id));
            for cache in self.caches.ids() {
                self.feed_alone(cache, None, now, |store| store.shed(&settled));
            }
        }
        settled
    }

    /// A write for this root may yet land.
    pub fn doubt(&mut self, root: &Key, now: Instant) {
        let bucket = self.held.bucket_of(root);
        self.held.buckets.entry(bucket).and_modify(|held| held.last_doubt = Some(now));
    }

    /// Whether buckets have been taken since a store was last proven current.
    pub fn is_behind(&self, cache: CacheId) -> bool {
        let cache = &self.caches[cache];
        let is_on_demand = cache.store.collection.is_on_demand();
        cache.proven < if is_on_demand { cache.demanded_for } else { self.held.takes }
    }

    /// To be called before a list is asked for.
    pub fn begin_list(&mut self, id: CacheId) {
        let cache = &mut self.caches[id];
        (cache.proving, cache.proof) = (self.held.takes, None);
        cache.store.begin_list();
        cache.store.gain(self.held.buckets.keys().copied());
    }

    /// The list that has begun is at `version`. If the watch gets that far, the store is proven
    /// current without the rest of the list. That is only for a store that has gained no buckets.
    pub fn prove_at(&mut self, id: CacheId, version: Version, now: Instant) {
        self.caches[id].proof.get_or_insert(version);
        self.feed(id, None, now, |_| ());
    }

    /// The store shows all that had happened when its last list began.
    pub fn prove(&mut self, id: CacheId, now: Instant) {
        let cache = &mut self.caches[id];
        let before = std::mem::replace(&mut cache.proven, cache.proving);
        cache.unproven_because = None;
        if cache.proof.take().is_some() {
            self.changed.stores.insert(id);
        }
        if before < cache.proven && cache.is_current() {
            self.announce_state(id, now);
        }
        self.attach_roots(id, before, now);
    }

    /// How the source of a scope is divided among shards.
    pub fn shard_key(&self, pass: PassId, scope: &Scope) -> Option<ShardKey> {
        let controller = self.keys.states.get(pass.key)?.controller;
        self.keys.controllers[controller].sources.get(scope.source)?.shard_key
    }

    /// Refuses a question whose answer may be partly in other buckets than the root's. It does so
    /// even if this replica holds them, so that the mistake shows before there is a second replica.
    pub fn check_share(
        &self,
        pass: PassId,
        scope: &Scope,
        criterion: &Criterion,
    ) -> Result<(), Error> {
        let Some(shard_key) = self.shard_key(pass, scope) else { return Ok(()) };
        let state = &self.keys.states[pass.key];
        let is_here = scope.namespace == state.key.namespace();
        let limit = match (shard_key, criterion) {
            (ShardKey::Namespace, _) if is_here => return Ok(()),
            (ShardKey::Name, Criterion::Name(name)) if is_here && *name == state.key.name => {
                return Ok(());
            }
            (ShardKey::Controller { .. }, Criterion::Controller(..)) => return Ok(()),
            (ShardKey::Namespace, _) => "the root's namespace, unless the source is `unsharded`",
            (ShardKey::Name, _) => "the root itself, unless its kind is also given to `reads`",
            (ShardKey::Controller { .. }, _) => "`owned`, since the source has `only_children`",
        };
        let source = &self.keys.controllers[state.controller].sources[scope.source].source;
        Err(Error::Sharded { kind: source.resource.kind.clone(), limit: limit.into() })
    }
}
