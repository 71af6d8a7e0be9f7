//! Putting a write's outcome into every store that it concerns, before the write returns.

use std::time::Duration;

use http::StatusCode;
use kube::api::ObjectMeta;
use tokio::time::Instant;

use super::{
    intent::{Intent, Verb},
    summary::Summary,
    target::Target,
};
use crate::{
    Error, Keeps, Key,
    cluster::{Cluster, Extent, Failure, StoreHandle, Trouble, transport::Reply},
    engine::{Cache, CacheId, Input, PassId, Receipt},
    object::{Place, Raw, ShardKey, Uid, Version},
};

/// The stores that a write concerns, and what they held when it was first sent.
pub struct Recorder<'a> {
    cluster: &'a Cluster,
    pass: Option<PassId>,
    place: Place,
    stores: Vec<Before>,
}

struct Before {
    handle: StoreHandle,
    held: Option<Uid>,
    /// The root whose child that is.
    root: Option<Uid>,
    lists: u64,
    watched: Version,
    highest: Version,
}

impl<'a> Recorder<'a> {
    pub fn before_sending(cluster: &'a Cluster, pass: Option<PassId>, target: &Target) -> Self {
        let (key, place) = (target.key(), target.place(&cluster.id));
        let stores = cluster.hub.with(|engine| {
            let handles = engine
                .caches_at(&place, target.name.as_deref())
                .filter_map(|cache| StoreHandle::new(engine, cache));
            let stores =
                handles.filter(|handle| handle.collection.cluster == cluster.id).map(|handle| {
                    let Cache { store, lists, .. } = &engine.caches[handle.cache];
                    let held = key.as_ref().and_then(|key| store.get(&key.namespace, &key.name));
                    Before {
                        handle,
                        held: held.map(|held| held.uid.clone()),
                        root: held.and_then(|held| held.root_uid()),
                        lists: *lists,
                        watched: store.watched(),
                        highest: store.highest(),
                    }
                });
            stores.collect()
        });
        Self { cluster, pass, place, stores }
    }

    /// The write's place, if a store there would hold this object, which a pass of `root` creates.
    pub fn selecting(self, root: Option<&Key>, object: &[u8], meta: &ObjectMeta) -> Option<Place> {
        let (labels, namespace) = (
            meta.labels.clone().unwrap_or_default(),
            self.place.namespace.as_deref().unwrap_or(""),
        );
        let mut owners = meta.owner_references.iter().flatten();
        let controller =
            owners.find(|owner| owner.controller == Some(true)).map(|owner| &*owner.name);
        let keeps = |shard_key: ShardKey| {
            root.is_some_and(|root| shard_key.keeps_with(root, namespace, controller))
        };
        let selects = |Before { handle: StoreHandle { collection, .. }, .. }: &Before| {
            collection.selector.matches(&labels)
                && collection.selects_fields(object) == Some(true)
                && collection.shard_key.is_none_or(keeps)
        };
        self.stores.iter().any(selects).then_some(self.place)
    }

    pub fn held(&self) -> Option<Uid> {
        self.stores.iter().find_map(|store| store.held.clone())
    }

    /// Records the server's reply to a write that it accepted.
    pub async fn accepted(&self, intent: &Intent, reply: &Reply) -> Result<(), Trouble> {
        if self.stores.is_empty() && self.newcomers(&intent.target)?.is_empty() {
            return Ok(());
        }
        let summary = Summary::of(reply);
        // A new object's version is above all that was seen before, unless history was rewound.
        let created = summary.version().filter(|_| {
            reply.status() == StatusCode::CREATED && intent.target.subresource.is_none()
        });
        let is_ahead = |store: &&Before| created.is_some_and(|version| version <= store.highest);
        if let Some(store) = self.stores.iter().find(is_ahead) {
            self.cluster.rewind(&store.handle);
        }
        self.record(intent, reply, &summary).await
    }

    /// Records an object that a read found in place of a lost reply.
    pub async fn found(&self, intent: &Intent, reply: &Reply) -> Result<(), Trouble> {
        self.record(intent, reply, &Summary::of(reply)).await
    }

    /// A refusal can prove that a store is behind. Reading the name then lets the next attempt
    /// succeed, however far the watch lags.
    pub async fn refused(&self, intent: &Intent, status: StatusCode) {
        for store in self.stores.iter().filter(|_| intent.target.name.is_some()) {
            let behind = match (status, intent.verb) {
                (StatusCode::CONFLICT, Verb::Create) => store.held.is_none(),
                (StatusCode::CONFLICT, _) => true,
                (StatusCode::NOT_FOUND, _) => store.held.is_some(),
                (StatusCode::UNPROCESSABLE_ENTITY, _) => {
                    store.held.is_some() && intent.uid_guard.is_some()
                }
                _ => false,
            };
            if behind
                && let Err(error) = self.refresh(store.handle.cache, &intent.target, &[]).await
            {
                tracing::debug!(%error, "cannot refresh a name after a refusal");
            }
        }
    }

    /// Notes that the write may have made an object, or may yet.
    pub fn doubted(&self) {
        let hides =
            |it: &&Before| it.held.is_none() && it.handle.collection.keeps == Keeps::Children;
        for (Before { handle, lists, .. }, pass) in
            self.stores.iter().filter(hides).filter_map(|it| Some((it, self.pass?)))
        {
            _ = self.cluster.with_store(handle, |engine| {
                engine.note_doubter(handle.cache, pass, *lists, Instant::now())
            });
        }
    }

    /// Asks the server what the target is now, for a write whose effect is unknown.
    pub async fn settle(&self, target: &Target) -> Result<(), Trouble> {
        for store in &self.stores {
            self.settle_in(store, target, &[]).await?;
        }
        self.settle_newcomers(target, &[]).await
    }

    async fn record(
        &self,
        intent: &Intent,
        reply: &Reply,
        summary: &Summary,
    ) -> Result<(), Trouble> {
        let (target, version) = (&intent.target, summary.version());
        let (uid, removed) =
            (summary.uid().or(intent.uid_guard.as_ref()), summary.is_removal(intent.verb));
        let receipt = match version {
            _ if removed => Some(Receipt::Deleted),
            Some(version) if intent.verb == Verb::Delete => Some(Receipt::Terminated { version }),
            Some(_) if reply.status() == StatusCode::CREATED => Some(Receipt::Created),
            Some(version) => Some(Receipt::Updated { version, guard: intent.version_guard }),
            None => None,
        };
        self.note(uid, receipt);

        let (raw, mut unsettled, mut is_missed) =
            (Raw::json(reply.body().clone()), Vec::new(), false);
        for store in &self.stores {
            let is_object = summary.is_object_of(&store.handle.collection);
            let (mut recorded, mut undone) = (false, false);
            // This fails if the store has started afresh: the reply may be of a history that is lost.
            let fed = match target.key().zip(uid) {
                Some((key, uid)) if removed && (is_object || summary.is_status()) => {
                    // The removal of a last finalizer is answered with the version before it.
                    let version = version.filter(|_| intent.verb == Verb::Delete);
                    self.cluster.feed(&store.handle, None, |stored| {
                        recorded = stored.deleted(key, uid, version, store.held.as_ref());
                    })
                }
                _ if is_object
                    && !removed
                    && let Some(is_selected) =
                        store.handle.collection.selects_fields(reply.body())
                    && let Ok((version, record)) = store.handle.collection.decode(&raw) =>
                {
                    recorded = true;
                    // A child that a plain `Api` has made gets its label in the next pass.
                    is_missed |= (receipt == Some(Receipt::Created) || intent.verb == Verb::Create)
                        && store.handle.collection.misses(&record);
                    self.cluster.feed(&store.handle, None, |stored| {
                        // A write that changed nothing has a version that the watch had shown.
                        undone = is_selected
                            && version > store.watched
                            && stored.was_undone(version, &record);
                        let input = match is_selected {
                            true => Input::Present(record),
                            false => Input::Absent(record.key()),
                        };
                        stored.reply(version, input);
                    })
                }
                _ => Ok(()),
            };
            if let Some(pass) = self.pass.filter(|_| undone) {
                self.cluster.hub.with(|engine| engine.wake_writer(pass, Instant::now()));
            }
            unsettled.extend((fed.is_err() || !recorded).then_some(store));
        }
        for store in unsettled {
            self.settle_in(store, target, &summary.item_names()).await?;
        }
        if removed && let Some(key) = target.key() {
            for (store, root) in
                self.stores.iter().filter_map(|it| Some((&it.handle, it.root.as_ref()?)))
            {
                _ = self.cluster.with_store(store, |engine| {
                    engine.caches[store.cache].unlabelled.clear(root, &key, u64::MAX)
                });
            }
        }
        if let Some(pass) = self.pass.filter(|_| is_missed) {
            self.cluster.hub.with(|engine| engine.wake_after(pass, Duration::ZERO));
        }
        self.settle_newcomers(target, &summary.item_names()).await
    }

    /// Refreshes the target, and counts the change as the pass's own.
    async fn settle_in(
        &self,
        store: &Before,
        target: &Target,
        deleted: &[&str],
    ) -> Result<(), Trouble> {
        let version = self.refresh(store.handle.cache, target, deleted).await?;
        self.note(
            store.held.as_ref(),
            version.map(|version| Receipt::Updated { version, guard: None }),
        );
        Ok(())
    }

    async fn settle_newcomers(&self, target: &Target, deleted: &[&str]) -> Result<(), Trouble> {
        for cache in self.newcomers(target)? {
            self.refresh(cache, target, deleted).await?;
        }
        Ok(())
    }

    /// The stores that have begun since the write was sent, whose lists may have come before it.
    /// If the cluster has been removed, those of its successor are out of reach.
    fn newcomers(&self, target: &Target) -> Result<Vec<CacheId>, Trouble> {
        self.cluster.hub.with(|engine| {
            let removed = || Failure::Unsent(Error::no_member(&self.cluster.id.name));
            engine.link(&self.cluster.id).ok_or_else(removed)?;
            let is_new =
                |cache: &CacheId| self.stores.iter().all(|store| store.handle.cache != *cache);
            Ok(engine.caches_at(&self.place, target.name.as_deref()).filter(is_new).collect())
        })
    }

    async fn refresh(
        &self,
        cache: CacheId,
        target: &Target,
        deleted: &[&str],
    ) -> Result<Option<Version>, Trouble> {
        let (key, namespace) = (target.key(), target.namespace.as_deref());
        let extent = key.as_ref().map_or(Extent::All { namespace, deleted }, Extent::Name);
        self.cluster.refresh(cache, extent).await
    }

    fn note(&self, uid: Option<&Uid>, receipt: Option<Receipt>) {
        if let (Some(pass), Some(uid), Some(receipt)) = (self.pass, uid, receipt) {
            self.cluster.hub.with(|engine| engine.wrote(pass, uid.clone(), receipt));
        }
    }
}
