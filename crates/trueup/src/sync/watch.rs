//! The loop that keeps one store filled. [`Recovery`] chooses each step.

use std::{sync::Arc, time::Duration};

use http_body_util::BodyExt;
use kube::{client::Body, core::Status};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    crd::{self, CrdWatch},
    frames::{Event, Frames},
};
use crate::{
    cluster::{
        Cluster, Page, StoreHandle, Trouble, schema,
        transport::{self, Failure, READ_TIMEOUT},
    },
    engine::{Availability, CacheId, Input, Link, Next, Recovery, Setback, Store, WATCH_MARGIN},
    types::error::describe,
};

const PAGE_SIZE: &str = "500";
/// The first list of a new CRD starts the server's watch cache for it. A watch that comes before
/// the cache is ready is told to wait a whole second.
const CACHE_START: Duration = Duration::from_millis(200);

pub struct Watch {
    cluster: Arc<Cluster>,
    cache: CacheId,
    recovery: Recovery,
    /// Whether the last step asked for protobuf.
    protobuf: bool,
    /// Only while the resource is absent.
    crd: Option<CrdWatch>,
}

impl Watch {
    pub fn new(cluster: Arc<Cluster>, cache: CacheId) -> Self {
        Self { cluster, cache, recovery: Recovery::default(), protobuf: false, crd: None }
    }

    /// Runs until the store ends. `changed` says that the engine may have begun a new epoch.
    pub async fn run(mut self, changed: Arc<Notify>) {
        let (cluster, cache, mut epoch) = (self.cluster.clone(), self.cache, None);
        while let Some((store, is_up)) = cluster.hub.with(|engine| {
            engine.caches.get_mut(cache)?.unwatched_since.get_or_insert_with(Instant::now);
            Some((StoreHandle::new(engine, cache)?, engine.link(&cluster.id) == Some(&Link::Up)))
        }) {
            if epoch.replace(store.epoch) != Some(store.epoch) {
                self.recovery.must_list();
            }
            let outdated = async {
                changed.notified().await;
                while cluster.with_store(&store, |_| ()).is_ok() {
                    changed.notified().await;
                }
            };
            tokio::select! {
                biased;
                () = outdated => self.recovery.hope(),
                () = self.round(&store), if is_up => {}
            }
        }
    }

    /// One step, and the pause after it.
    async fn round(&mut self, store: &StoreHandle) {
        let result = self.step(store).await;
        _ = self.cluster.with_store(store, |engine| {
            engine.caches[self.cache].unwatched_since.get_or_insert_with(Instant::now);
        });
        let told = match result {
            Ok(()) => None,
            Err(trouble) => self.recover(store, trouble).await,
        };
        let pause = self.cluster.hub.random(|random| self.recovery.pause(random));
        match (pause.max(told), &self.crd) {
            (Some(pause), Some(crd)) if told.is_none() => {
                if tokio::time::timeout(pause, crd.hint()).await.is_ok() {
                    self.recovery.hope();
                }
            }
            (Some(pause), _) => sleep(pause).await,
            (None, _) => {}
        }
    }

    async fn step(&mut self, store: &StoreHandle) -> Result<(), Trouble> {
        let mut next = self.recovery.begin();
        if matches!(next, Next::List | Next::Probe) && self.protobuf {
            // After an upgrade, objects may have fields that protobuf would drop, or has dropped.
            self.cluster.check_version(&self.cluster.transport).await?;
        }
        let protobuf = self.cluster.asks_for_protobuf(&store.collection);
        if std::mem::replace(&mut self.protobuf, protobuf) && !protobuf && next != Next::TryWatch {
            self.recovery.must_list();
            next = Next::List;
        }
        match next {
            Next::List => self.list(store).await?,
            Next::Probe => {
                // Read to its end, so that its connection can be used again.
                let page = self.first_page(store, &[("limit", "1")]).await?;
                page.items.into_records(&store.collection).await?;
            }
            Next::Watch | Next::TryWatch => {}
        }
        if matches!(next, Next::List | Next::Probe) {
            self.recovery.checked(Instant::now());
            if self.crd.take().is_some() {
                sleep(CACHE_START).await;
            }
        }
        // Watches that began together would otherwise all end together, again and again.
        let seconds = self.cluster.hub.settings().watch_timeout.as_secs();
        let seconds = self.cluster.hub.random(|random| random.u64(seconds - seconds / 4..=seconds));
        let (began, timeout) = (Instant::now(), Duration::from_secs(seconds));
        let response = self.open(store, timeout).await?;
        self.recovery.watch_accepted();
        if next == Next::TryWatch {
            return Ok(());
        }
        let result = self.follow(store, response, timeout).await;
        self.recovery.watch_ended(began, timeout, Instant::now());
        result
    }

    /// Tells the engine what has gone wrong, and returns how long the server asked to be left alone.
    async fn recover(&mut self, store: &StoreHandle, trouble: Trouble) -> Option<Duration> {
        let source = &*store.collection;
        let setback = match (&trouble, trouble.code()) {
            (Trouble::Outdated, _) | (_, Some(410)) => Setback::Expired,
            (Trouble::Garbled(_), _) => Setback::Garbled,
            (_, Some(404)) => Setback::Absent,
            (_, Some(403)) if crd::is_unknown(&self.cluster, &source.resource).await => {
                Setback::Absent
            }
            (_, Some(401 | 403 | 405)) => Setback::Refused,
            _ => Setback::Passing,
        };
        match setback {
            Setback::Expired => tracing::info!(%source, reason = %trouble, "listing again"),
            Setback::Absent if self.crd.is_some() => {}
            Setback::Absent => {
                tracing::info!(%source, reason = %trouble, "waiting for the resource")
            }
            _ => tracing::warn!(%source, error = %trouble, "cannot list or watch: retrying"),
        }
        if self.recovery.set_back(setback) {
            let (cache, now) = (self.cache, Instant::now());
            _ = self.cluster.with_store(store, |engine| {
                match (setback, &engine.caches[cache].availability) {
                    (Setback::Absent, _) => engine.evict(cache, now),
                    (Setback::Expired, _) => {}
                    (Setback::Refused, _)
                    | (_, Availability::Listing | Availability::Failing(_)) => {
                        engine.set_availability(
                            cache,
                            Availability::Failing(trouble.to_string()),
                            now,
                        );
                    }
                    _ => {}
                }
            });
        }
        if setback == Setback::Absent && self.crd.is_none() {
            self.crd = Some(CrdWatch::start(self.cluster.clone(), &source.resource));
        }
        if let Trouble::Answered { retry_after, .. } = trouble { retry_after } else { None }
    }

    async fn list(&self, store: &StoreHandle) -> Result<(), Trouble> {
        self.cluster.feed(store, None, Store::begin_list)?;
        let selector = store.collection.selector.to_string();
        let mut page =
            self.first_page(store, &[("limit", PAGE_SIZE), ("labelSelector", &selector)]).await?;
        let version = page.version;
        loop {
            let following = page.next.take().map(|token| {
                let (cluster, collection, selector) =
                    (self.cluster.clone(), store.collection.clone(), selector.clone());
                AbortOnDropHandle::new(tokio::spawn(async move {
                    let query =
                        [("limit", PAGE_SIZE), ("labelSelector", &selector), ("continue", &token)];
                    cluster.later_page(&collection, &query).await
                }))
            });
            // Lets the next request leave, so that its page arrives while this one is decoded.
            tokio::task::yield_now().await;
            let records = page.items.into_records(&store.collection).await?;
            self.cluster.feed(store, None, |store| {
                records.into_iter().for_each(|record| store.listed(version, record))
            })?;
            let Some(following) = following else { break };
            page = following.await.map_err(Trouble::garbled)??;
        }
        self.cluster
            .with_store(store, |engine| engine.end_list(self.cache, version, Instant::now()))?;
        tracing::debug!(source = %store.collection, %version, "listed");
        Ok(())
    }

    async fn first_page(
        &self,
        store: &StoreHandle,
        query: &[(&str, &str)],
    ) -> Result<Page, Trouble> {
        self.cluster.checked_list(store, store.collection.namespace.as_deref(), query).await
    }

    async fn open(
        &self,
        store: &StoreHandle,
        timeout: Duration,
    ) -> Result<http::Response<Body>, Trouble> {
        let (cluster, collection) = (&self.cluster, &store.collection);
        let version =
            cluster.with_store(store, |engine| engine.caches[self.cache].store.watched())?;
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &version.to_string()),
            ("timeoutSeconds", &timeout.as_secs().to_string()),
            ("labelSelector", &collection.selector.to_string()),
        ];
        let request =
            cluster.collection_request(collection, collection.namespace.as_deref(), &query, "")?;
        let response = cluster.transport.open(&request, timeout + WATCH_MARGIN, None).await?;
        if !response.status().is_success() {
            return Err(Trouble::answered(&transport::read_whole(response, READ_TIMEOUT).await?));
        }
        Ok(response)
    }

    async fn follow(
        &self,
        store: &StoreHandle,
        response: http::Response<Body>,
        timeout: Duration,
    ) -> Result<(), Trouble> {
        self.cluster
            .with_store(store, |engine| engine.caches[self.cache].unwatched_since = None)?;
        let mut frames =
            Frames::new(schema(&store.collection).filter(|_| transport::is_protobuf(&response)));
        let (mut body, deadline) = (response.into_body(), Instant::now() + timeout + WATCH_MARGIN);
        loop {
            let Ok(frame) = timeout_at(deadline, body.frame()).await else {
                tracing::warn!(source = %store.collection, "the watch stayed open past its timeout: reconnecting");
                return Ok(());
            };
            let Some(frame) = frame else { return Ok(()) };
            let frame = frame.map_err(|error| Failure::Lost(describe(&error)))?;
            frames.push(frame.data_ref().map_or(&[], |chunk| chunk));
            while let Some(event) = frames.next().map_err(Trouble::Garbled)? {
                self.handle(store, event)?;
            }
        }
    }

    fn handle(&self, store: &StoreHandle, Event { kind, object }: Event) -> Result<(), Trouble> {
        match kind.as_str() {
            "ADDED" | "MODIFIED" | "DELETED" => {
                let (version, record) =
                    store.collection.decode(&object).map_err(Trouble::Garbled)?;
                let input = if kind == "DELETED" {
                    Input::Absent(record.key())
                } else {
                    Input::Present(record)
                };
                let raw = if store.collection.holds_secrets() {
                    object.managed_fields_only()
                } else {
                    Some(object)
                };
                self.cluster.feed(store, raw, |store| store.event(version, Some(input)))
            }
            "BOOKMARK" => {
                let version = object.version().map_err(Trouble::Garbled)?;
                self.cluster.feed(store, None, |store| store.event(version, None))
            }
            "ERROR" => {
                let status: Box<Status> = object.decode().map_err(Trouble::Garbled)?;
                let seconds =
                    status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
                Err(Trouble::Answered {
                    status,
                    retry_after: Some(Duration::from_secs(seconds.min(120).into())),
                })
            }
            other => Err(Trouble::Garbled(format!("an event has the type {other:?}"))),
        }
    }
}
