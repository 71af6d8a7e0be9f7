//! The loop that keeps one store filled. [`Recovery`] chooses each step.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    crd::{self, CrdWatch},
    feeder::Feeder,
};
use crate::{
    cluster::{Cluster, StoreHandle, Trouble},
    engine::{Availability, CacheId, HEALTHY, Link, Next, Recovery, Setback},
};

/// The first list of a new CRD starts the server's watch cache for it. A watch that comes before
/// the cache is ready is told to wait a whole second.
const CACHE_START: Duration = Duration::from_millis(200);

/// How many times longer than others a watch on demand lasts. Pings show whether it is alive.
const ON_DEMAND_LIFE: u64 = 5;

pub struct Watch {
    cluster: Arc<Cluster>,
    cache: CacheId,
    recovery: Recovery,
    has_begun: bool,
    /// Whether the last step asked for protobuf.
    protobuf: bool,
    /// Whether a list that was asked for as a stream has had to come in pages.
    cannot_stream: bool,
    /// Only while the resource is absent.
    crd: Option<CrdWatch>,
    /// It outlasts a watch request, which a long list could otherwise never do, and yields to a relist.
    keeping_up: BoxFuture<'static, Infallible>,
    /// Passes on to it that the engine has changed something about the store.
    news: Arc<Notify>,
}

impl Watch {
    pub fn new(cluster: Arc<Cluster>, cache: CacheId) -> Self {
        let (recovery, keeping_up, news) = (Recovery::default(), pending().boxed(), Arc::default());
        Self {
            cluster,
            cache,
            recovery,
            has_begun: false,
            protobuf: false,
            cannot_stream: false,
            crd: None,
            keeping_up,
            news,
        }
    }

    /// Runs until the store ends. `changed` says that the engine may have begun a new epoch.
    pub async fn run(mut self, changed: Arc<Notify>) {
        let (cluster, cache, mut epoch) = (self.cluster.clone(), self.cache, None);
        let news = self.news.clone();
        while let Some((store, is_up)) = cluster.hub.with(|engine| {
            // The time that a standby has gone without this task doesn't count.
            let since = &mut engine.caches.get_mut(cache)?.unwatched_since;
            *since = since.filter(|_| epoch.is_some()).or(Some(Instant::now()));
            Some((StoreHandle::new(engine, cache)?, engine.link(&cluster.id) == Some(&Link::Up)))
        }) {
            if epoch.replace(store.epoch) != Some(store.epoch) {
                self.recovery.must_list();
            }
            let outdated = async {
                changed.notified().await;
                while cluster.with_store(&store, |_| ()).is_ok() {
                    news.notify_one();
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
        let is_on_demand = store.collection.is_on_demand();
        if is_on_demand && next != Next::Watch {
            let is_first = !std::mem::replace(&mut self.has_begun, true);
            if is_first { &self.cluster.opening } else { &self.cluster.reopening }.wait().await;
            // Its list costs no more than a probe, and the other stores ask for the server's version.
            next = if next == Next::Probe { Next::List } else { next };
        } else if matches!(next, Next::List | Next::Probe) && self.protobuf {
            // After an upgrade, objects may have fields that protobuf would drop, or has dropped.
            self.cluster.check_version(&self.cluster.transport).await?;
        }
        let protobuf = self.cluster.asks_for_protobuf(&store.collection);
        let was_protobuf = self
            .cluster
            .with_store(store, |engine| engine.caches[self.cache].is_protobuf.replace(protobuf))?;
        if !protobuf
            && was_protobuf != Some(false)
            && !is_on_demand
            && store.collection.schema().is_some()
        {
            tracing::warn!(
                source = %store.collection,
                "asking for JSON, which costs several times the CPU of protobuf: the server may have fields that this \
                 version of trueup doesn't know, and a view could see them"
            );
        }
        if std::mem::replace(&mut self.protobuf, protobuf) && !protobuf && next != Next::TryWatch {
            self.recovery.must_list();
            next = Next::List;
        }
        let feeder = Feeder { cluster: self.cluster.clone(), store: store.clone() };
        match next {
            Next::List => {
                self.keeping_up = feeder.clone().keep_up(self.news.clone()).boxed();
                feeder.list(&mut self.cannot_stream).await?;
                feeder.has_advanced();
            }
            Next::Probe => feeder.probe().await?,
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
        let seconds = if is_on_demand { seconds * ON_DEMAND_LIFE } else { seconds };
        let seconds = self.cluster.hub.random(|random| random.u64(seconds - seconds / 4..=seconds));
        let (began, timeout) = (Instant::now(), Duration::from_secs(seconds));
        let response = feeder.open(timeout).await?;
        self.recovery.watch_accepted();
        if next == Next::TryWatch {
            return Ok(());
        }
        let proves_healthy = async {
            sleep(HEALTHY).await;
            feeder.has_advanced();
            pending::<Infallible>().await
        };
        let result = tokio::select! {
            biased;
            never = &mut self.keeping_up => match never {},
            never = proves_healthy => match never {},
            result = feeder.follow(response, timeout) => result,
        };
        self.recovery.watch_ended(began, timeout, Instant::now());
        // The server may fail at the same event each time that it is asked from this version.
        if result.as_ref().is_err_and(|trouble| trouble.code().is_some_and(|code| code != 429)) {
            self.recovery.must_list();
        }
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
        _ = self.cluster.with_store(store, |engine| {
            engine.caches[self.cache].is_refused =
                setback == Setback::Refused && trouble.code() == Some(403);
            let stalled = &mut engine.caches[self.cache].stalled;
            *stalled = Some((
                stalled.take().map_or_else(Instant::now, |(since, _)| since),
                trouble.to_string(),
            ));
            if setback != Setback::Expired {
                engine.relay_failure(self.cache, trouble.status(), &trouble.to_string());
            }
        });
        if self.recovery.set_back(setback) {
            let (cache, now) = (self.cache, Instant::now());
            _ = self.cluster.with_store(store, |engine| {
                let is_unknown = match engine.caches[cache].availability {
                    Availability::Listing | Availability::Failing(_) => true,
                    Availability::Absent => engine.is_behind(cache),
                    Availability::Current => false,
                };
                match (setback, is_unknown) {
                    (Setback::Absent, _) => engine.evict(cache, now),
                    (Setback::Expired, _) => {}
                    (Setback::Refused, _) | (_, true) => {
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
}
