//! Putting a write's outcome into every store that it concerns, before the write returns.

use std::{collections::BTreeMap, sync::Arc};

use http::StatusCode;
use tokio::time::Instant;

use super::{
    intent::{Intent, Verb},
    summary::Summary,
    target::Target,
};
use crate::{
    driver::{Shared, list::Trouble, transport::Reply},
    engine::{CacheId, Input, PassId, Receipt},
    object::{Collection, Raw, Uid, Version},
};

/// The stores that a write concerns, and what they held when it was first sent.
pub struct Recorder {
    shared: Arc<Shared>,
    pass: Option<PassId>,
    epoch: u64,
    stores: Vec<Before>,
}

struct Before {
    cache: CacheId,
    collection: Arc<Collection>,
    held: Option<Uid>,
    highest: Version,
}

impl Recorder {
    pub fn before_sending(shared: Arc<Shared>, pass: Option<PassId>, target: &Target) -> Self {
        let key = target.key();
        let (epoch, stores) = shared.with(|engine| {
            let stores = engine.caches.iter().map(|cache| &cache.store).enumerate();
            let stores = stores.filter(|(_, store)| target.concerns(&store.collection));
            let stores = stores.map(|(cache, store)| {
                let held = key.as_ref().and_then(|key| store.get(&key.namespace, &key.name));
                Before {
                    cache,
                    collection: store.collection.clone(),
                    held: held.map(|held| held.uid.clone()),
                    highest: store.highest(),
                }
            });
            (engine.epoch, stores.collect())
        });
        Self { shared, pass, epoch, stores }
    }

    /// The stores that would hold an object with these labels.
    pub fn selecting(&self, labels: &BTreeMap<String, String>) -> Vec<CacheId> {
        let stores = self.stores.iter().filter(|store| store.collection.selector.matches(labels));
        stores.map(|store| store.cache).collect()
    }

    pub fn held(&self) -> Option<Uid> {
        self.stores.iter().find_map(|store| store.held.clone())
    }

    /// Records the server's reply to a write that it accepted.
    pub async fn accepted(&self, intent: &Intent, reply: &Reply) -> Result<(), Trouble> {
        if self.stores.is_empty() {
            return Ok(());
        }
        let summary = Summary::of(reply);
        // A new object's version is above all that was seen before, unless history was rewound.
        let created = summary.version().filter(|_| {
            reply.status() == StatusCode::CREATED && intent.target.subresource.is_none()
        });
        if created.is_some_and(|version| self.stores.iter().any(|store| version <= store.highest)) {
            self.shared.rewind(self.epoch);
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
            if behind && let Err(error) = self.refresh(store, &intent.target, &[]).await {
                tracing::debug!(%error, "cannot refresh a name after a refusal");
            }
        }
    }

    /// Asks the server what the target is now, for a write whose effect is unknown.
    pub async fn settle(&self, target: &Target) -> Result<(), Trouble> {
        for store in &self.stores {
            self.settle_in(store, target, &[]).await?;
        }
        Ok(())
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

        let raw = Raw::json(reply.body().clone());
        for store in &self.stores {
            let is_object = summary.is_object_of(&store.collection);
            let (mut recorded, mut undone) = (false, false);
            // This fails only after a rewind, which leaves it unknown which history the reply is of.
            let fed = match target.key().zip(uid) {
                Some((key, uid)) if removed && (is_object || summary.is_status()) => {
                    // The removal of a last finalizer is answered with the version before it.
                    let version = version.filter(|_| intent.verb == Verb::Delete);
                    self.shared.feed(store.cache, self.epoch, None, |stored| {
                        recorded = stored.deleted(key, uid, version, store.held.as_ref());
                    })
                }
                _ if is_object
                    && !removed
                    && let Ok((version, record)) = store.collection.decode(&raw) =>
                {
                    recorded = true;
                    self.shared.feed(store.cache, self.epoch, None, |stored| {
                        undone = stored.was_undone(version, &record);
                        stored.reply(version, Input::Present(record));
                    })
                }
                _ => Ok(()),
            };
            if let Some(pass) = self.pass.filter(|_| undone) {
                self.shared.with(|engine| engine.wake_writer(pass, Instant::now()));
            }
            if fed.is_err() || !recorded {
                self.settle_in(store, target, &summary.item_names()).await?;
            }
        }
        Ok(())
    }

    /// Refreshes the target, and counts the change as the pass's own.
    async fn settle_in(
        &self,
        store: &Before,
        target: &Target,
        deleted: &[&str],
    ) -> Result<(), Trouble> {
        match self.refresh(store, target, deleted).await {
            Ok(version) => {
                self.note(store.held.as_ref(), Some(Receipt::Updated { version, guard: None }))
            }
            // No pass reads a store that can't be listed.
            Err(_) if !self.shared.with(|engine| engine.caches[store.cache].store.is_synced()) => {}
            Err(Trouble::Rewound) => {}
            Err(trouble) => return Err(trouble),
        }
        Ok(())
    }

    async fn refresh(
        &self,
        store: &Before,
        target: &Target,
        deleted: &[&str],
    ) -> Result<Version, Trouble> {
        match target.key() {
            Some(key) => self.shared.refresh(store.cache, key).await,
            None => {
                self.shared.refresh_all(store.cache, target.namespace.as_deref(), deleted).await
            }
        }
    }

    fn note(&self, uid: Option<&Uid>, receipt: Option<Receipt>) {
        if let (Some(pass), Some(uid), Some(receipt)) = (self.pass, uid, receipt) {
            self.shared.with(|engine| engine.wrote(pass, uid.clone(), receipt));
        }
    }
}
