//! The loop that keeps one store filled: list, watch, and recover from whatever ends either.

mod frames;

use std::{sync::Arc, time::Duration};

use http_body_util::BodyExt;
use kube::core::Status;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use self::frames::{Event, Frames};
use super::{
    Shared,
    list::{Trouble, schema},
    metrics::source_labels,
    page::Page,
    transport::{self, Failure, READ_TIMEOUT},
};
use crate::{
    engine::{CacheId, Input, Store, backoff},
    object::{Collection, Raw, Version},
    types::error::describe,
};

const PAGE_SIZE: &str = "500";
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// A watch that lasts this long was healthy, so what ends it starts a new run of failures.
const HEALTHY: Duration = Duration::from_secs(1);
/// How long past its timeout a watch may stay open before it is taken for dead.
const MARGIN: Duration = Duration::from_secs(3);
/// How long watches may end on time and in silence before the server's history is checked anyway.
const LONGEST_TRUST: Duration = Duration::from_secs(600);

pub struct Watch {
    shared: Arc<Shared>,
    cache: CacheId,
    collection: Arc<Collection>,
    timeout: Duration,
    epoch: u64,
    next: Next,
    /// How many steps there have been since the last healthy watch.
    failures: u32,
    /// When the server's version and history were last checked.
    checked: Option<Instant>,
    /// Whether the last list asked for protobuf.
    protobuf: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Next {
    List,
    /// The server may have been replaced, by one with an older history. A watch would not say so: it
    /// would wait in silence for the version that it was given.
    Probe,
    Watch,
}

impl Watch {
    pub fn new(
        shared: Arc<Shared>,
        cache: CacheId,
        collection: Arc<Collection>,
        timeout: Duration,
    ) -> Self {
        Self {
            shared,
            cache,
            collection,
            timeout,
            epoch: 0,
            next: Next::List,
            failures: 0,
            checked: None,
            protobuf: false,
        }
    }

    pub async fn run(mut self) {
        let shared = self.shared.clone();
        loop {
            let rewound = shared.rewound.notified();
            let epoch = shared.with(|engine| engine.epoch);
            if std::mem::replace(&mut self.epoch, epoch) != epoch {
                self.next = Next::List;
            }
            let result = tokio::select! {
                biased;
                () = rewound => Err(Trouble::Rewound),
                result = self.step() => result,
            };
            let told = result.err().and_then(|trouble| self.recover(&trouble));
            let pause =
                (self.failures > 1).then(|| backoff(self.failures - 1, FIRST_RETRY, LONGEST_RETRY));
            if let Some(pause) = pause.max(told) {
                sleep(pause).await;
            }
        }
    }

    async fn step(&mut self) -> Result<(), Trouble> {
        self.failures = self.failures.saturating_add(1);
        if self.next != Next::Watch
            && self.checked.replace(Instant::now()).is_some()
            && self.protobuf
        {
            // After an upgrade, objects may have fields that protobuf would drop, or has dropped.
            self.shared.check_version().await?;
        }
        let protobuf = self.shared.asks_for_protobuf(&self.collection);
        if std::mem::replace(&mut self.protobuf, protobuf) && !protobuf {
            self.next = Next::List;
        }
        match self.next {
            Next::List => self.list().await?,
            Next::Probe => {
                // Read to its end, so that its connection can be used again.
                self.first_page(&[("limit", "1")])
                    .await?
                    .items
                    .into_records(&self.collection)
                    .await?;
            }
            Next::Watch => {}
        }
        self.next = Next::Watch;
        // Watches that began together would otherwise all end together, again and again.
        let seconds = self.timeout.as_secs();
        let timeout = Duration::from_secs(fastrand::u64(seconds - seconds / 4..=seconds));
        let (began, from) = (Instant::now(), self.watched()?);
        let result = self.watch(from, timeout).await;
        if began.elapsed() >= HEALTHY {
            self.failures = 1;
        }
        let on_time = (timeout..timeout + MARGIN).contains(&began.elapsed());
        if !on_time || self.checked.is_none_or(|checked| checked.elapsed() > LONGEST_TRUST) {
            self.next = Next::Probe;
        }
        result
    }

    /// Chooses the next step, and returns how long the server asked to be left alone.
    fn recover(&mut self, trouble: &Trouble) -> Option<Duration> {
        let source = &*self.collection;
        match (trouble, trouble.code()) {
            (Trouble::Rewound, _) | (_, Some(410)) => {
                tracing::info!(%source, reason = %trouble, "the watch's version has expired: listing again");
                self.next = Next::List;
            }
            (_, code) => {
                tracing::warn!(%source, error = %trouble, "cannot list or watch: retrying");
                self.next = match trouble {
                    Trouble::Garbled(_) => Next::List,
                    _ if self.next == Next::List => Next::List,
                    _ => Next::Probe,
                };
                let lasting = matches!(code, Some(401 | 403 | 404));
                self.shared.with(|engine| {
                    let cache = &mut engine.caches[self.cache];
                    cache.obstacle =
                        (lasting || !cache.store.is_synced()).then(|| trouble.to_string());
                });
            }
        }
        if let Trouble::Answered { retry_after, .. } = trouble { *retry_after } else { None }
    }

    async fn list(&self) -> Result<(), Trouble> {
        self.feed(None, Store::begin_list)?;
        let selector = self.collection.selector.to_string();
        let mut page =
            self.first_page(&[("limit", PAGE_SIZE), ("labelSelector", &selector)]).await?;
        let version = page.version;
        loop {
            let following = page.next.take().map(|token| {
                let (shared, collection, selector) =
                    (self.shared.clone(), self.collection.clone(), selector.clone());
                AbortOnDropHandle::new(tokio::spawn(async move {
                    let query =
                        [("limit", PAGE_SIZE), ("labelSelector", &selector), ("continue", &token)];
                    shared.later_page(&collection, &query).await
                }))
            });
            // Lets the next request leave, so that its page arrives while this one is decoded.
            tokio::task::yield_now().await;
            let records = page.items.into_records(&self.collection).await?;
            self.feed(None, |store| {
                records.into_iter().for_each(|record| store.listed(version, record))
            })?;
            let Some(following) = following else { break };
            page = following.await.map_err(Trouble::garbled)??;
        }
        self.feed(None, |store| {
            let relists =
                self.shared.metrics.relists.get_or_create(&source_labels(&self.collection));
            relists.inc_by(u64::from(store.is_synced() || self.epoch > 0));
            store.end_list(version);
        })?;
        tracing::debug!(source = %self.collection, %version, "listed");
        Ok(())
    }

    async fn first_page(&self, query: &[(&str, &str)]) -> Result<Page, Trouble> {
        self.shared
            .checked_list(self.cache, self.epoch, self.collection.namespace.as_deref(), query)
            .await
    }

    fn watched(&self) -> Result<Version, Trouble> {
        let mut version = Version::default();
        self.feed(None, |store| version = store.watched()).map(|()| version)
    }

    async fn watch(&self, version: Version, timeout: Duration) -> Result<(), Trouble> {
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &version.to_string()),
            ("timeoutSeconds", &timeout.as_secs().to_string()),
            ("labelSelector", &self.collection.selector.to_string()),
        ];
        let request = self.shared.collection_request(
            &self.collection,
            self.collection.namespace.as_deref(),
            &query,
            "",
        )?;
        let response = self.shared.transport.open(&request, timeout + MARGIN, None).await?;
        if !response.status().is_success() {
            return Err(Trouble::answered(&transport::read_whole(response, READ_TIMEOUT).await?));
        }
        self.shared.with(|engine| engine.caches[self.cache].obstacle = None);

        let mut frames =
            Frames::new(schema(&self.collection).filter(|_| transport::is_protobuf(&response)));
        let (mut body, deadline) = (response.into_body(), Instant::now() + timeout + MARGIN);
        loop {
            let Ok(frame) = timeout_at(deadline, body.frame()).await else {
                tracing::warn!(source = %self.collection, "the watch stayed open past its timeout: reconnecting");
                return Ok(());
            };
            let Some(frame) = frame else { return Ok(()) };
            let frame = frame.map_err(|error| Failure::Lost(describe(&error)))?;
            frames.push(frame.data_ref().map_or(&[], |chunk| chunk));
            while let Some(event) = frames.next().map_err(Trouble::Garbled)? {
                self.handle(event)?;
            }
        }
    }

    fn handle(&self, Event { kind, object }: Event) -> Result<(), Trouble> {
        match kind.as_str() {
            "ADDED" | "MODIFIED" | "DELETED" => {
                let (version, record) =
                    self.collection.decode(&object).map_err(Trouble::Garbled)?;
                let input = if kind == "DELETED" {
                    Input::Absent(record.key())
                } else {
                    Input::Present(record)
                };
                let raw = if self.collection.holds_secrets() {
                    object.managed_fields_only()
                } else {
                    Some(object)
                };
                self.feed(raw, |store| store.event(version, Some(input)))
            }
            "BOOKMARK" => {
                let version = object.version().map_err(Trouble::Garbled)?;
                self.feed(None, |store| store.event(version, None))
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

    fn feed(&self, raw: Option<Raw>, input: impl FnOnce(&mut Store)) -> Result<(), Trouble> {
        self.shared.feed(self.cache, self.epoch, raw, input)
    }
}
