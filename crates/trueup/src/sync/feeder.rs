//! The lists and watches that feed one store, within one of its epochs.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use http_body_util::BodyExt;
use kube::{client::Body, core::Status};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::frames::{Event, Frames};
use crate::{
    cluster::{
        Cluster, Page, StoreHandle, Trouble, schema,
        transport::{self, Failure, READ_TIMEOUT},
    },
    engine::{Input, Store, WATCH_MARGIN},
    types::error::describe,
};

const PAGE_SIZE: &str = "500";
/// The shortest watch that the server ends with a bookmark.
const BOOKMARK_WATCH: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Feeder {
    pub cluster: Arc<Cluster>,
    pub store: StoreHandle,
}

impl Feeder {
    pub async fn list(&self) -> Result<(), Trouble> {
        self.finish_list(self.begin_list().await?).await
    }

    /// Asks whether the server's history was rewound.
    pub async fn probe(&self) -> Result<(), Trouble> {
        // Read to its end, so that its connection can be used again.
        let page = self.first_page(&[("limit", "1")]).await?;
        page.items.into_records(&self.store.collection).await.map(drop)
    }

    /// Proves the store current whenever buckets have been taken. It runs beside an open watch, so
    /// that the other buckets' passes go on hearing of changes. `news` says when to look again.
    pub async fn keep_up(self, news: Arc<Notify>) -> Infallible {
        let mut failures = 0;
        loop {
            self.until(&news, true).await;
            match self.catch_up(&news).await {
                Ok(()) => failures = 0,
                Err(error) => {
                    tracing::warn!(source = %self.store.collection, %error, "cannot list: retrying");
                    failures += 1;
                    _ = self.cluster.with_store(&self.store, |engine| {
                        engine.caches[self.store.cache].unproven_because =
                            (failures > 1).then(|| error.to_string());
                    });
                    let (first, longest) = (Duration::from_millis(100), Duration::from_secs(10));
                    sleep(self.cluster.hub.backoff(failures, first, longest)).await;
                }
            }
        }
    }

    /// A list proves the store current. So does a watch that has reached the list's version, which
    /// takes no decoding, but may never happen.
    async fn catch_up(&self, news: &Notify) -> Result<(), Trouble> {
        let (Self { cluster, store }, page) = (self, self.begin_list().await?);
        let version = page.version;
        if !cluster
            .with_store(store, |engine| engine.prove_at(store.cache, version, Instant::now()))?
        {
            return self.finish_list(page).await;
        }
        // A consistent list from the server's watch cache brings that cache up to its version. A
        // bookmark then says so, even of a resource in which nothing has happened.
        let draw_bookmark = async {
            if let Ok(response) = self.open(BOOKMARK_WATCH).await {
                _ = self.follow(response, BOOKMARK_WATCH).await;
            }
            pending().await
        };
        tokio::select! {
            biased;
            () = self.until(news, false) => cluster.feed(store, None, Store::begin_list),
            listed = self.finish_list(page) => listed,
            never = draw_bookmark => never,
        }
    }

    async fn until(&self, news: &Notify, is_behind: bool) {
        let Self { cluster, store } = self;
        while cluster.with_store(store, |engine| engine.is_behind(store.cache)).ok()
            != Some(is_behind)
        {
            news.notified().await;
        }
    }

    async fn begin_list(&self) -> Result<Page, Trouble> {
        self.cluster.with_store(&self.store, |engine| engine.begin_list(self.store.cache))?;
        let selector = self.store.collection.selector.to_string();
        self.first_page(&[("limit", PAGE_SIZE), ("labelSelector", &selector)]).await
    }

    async fn finish_list(&self, mut page: Page) -> Result<(), Trouble> {
        let (store, version) = (&self.store, page.version);
        let selector = store.collection.selector.to_string();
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
            .with_store(store, |engine| engine.end_list(store.cache, version, Instant::now()))?;
        tracing::debug!(source = %store.collection, %version, "listed");
        Ok(())
    }

    async fn first_page(&self, query: &[(&str, &str)]) -> Result<Page, Trouble> {
        self.cluster
            .checked_list(&self.store, self.store.collection.namespace.as_deref(), query)
            .await
    }

    pub async fn open(&self, timeout: Duration) -> Result<http::Response<Body>, Trouble> {
        let Self { cluster, store } = self;
        let collection = &store.collection;
        let version =
            cluster.with_store(store, |engine| engine.caches[store.cache].store.watched())?;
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

    pub async fn follow(
        &self,
        response: http::Response<Body>,
        timeout: Duration,
    ) -> Result<(), Trouble> {
        let store = &self.store;
        self.cluster
            .with_store(store, |engine| engine.caches[store.cache].unwatched_since = None)?;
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
                self.handle(event)?;
            }
        }
    }

    fn handle(&self, Event { kind, object }: Event) -> Result<(), Trouble> {
        let store = &self.store;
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
