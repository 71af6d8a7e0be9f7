//! What feeds one store within one of its epochs, and its watches.

use std::{sync::Arc, time::Duration};

use http_body_util::BodyExt;
use kube::client::Body;
use tokio::time::{Instant, timeout_at};

use super::frames::{Event, Frames};
use crate::{
    cluster::{
        Cluster, Failure, StoreHandle, Trouble,
        transport::{self, READ_TIMEOUT},
    },
    engine::{Input, WATCH_MARGIN},
    text::describe,
};

#[derive(Clone)]
pub struct Feeder {
    pub cluster: Arc<Cluster>,
    pub store: StoreHandle,
}

impl Feeder {
    /// A watch from the store's version.
    pub async fn open(&self, timeout: Duration) -> Result<http::Response<Body>, Trouble> {
        let Self { cluster, store } = self;
        let version =
            cluster.with_store(store, |engine| engine.caches[store.cache].store.watched())?;
        self.watch(&[("resourceVersion", &version.to_string())], timeout).await
    }

    /// `start` says where it begins.
    pub(super) async fn watch(
        &self,
        start: &[(&str, &str)],
        timeout: Duration,
    ) -> Result<http::Response<Body>, Trouble> {
        let (cluster, collection) = (&self.cluster, &self.store.collection);
        let (seconds, selector) = (timeout.as_secs().to_string(), collection.selector.to_string());
        let mut query = vec![("watch", "true"), ("allowWatchBookmarks", "true")];
        query.extend(start);
        query.extend([("timeoutSeconds", &*seconds), ("labelSelector", &selector)]);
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
        let mut frames = Frames::of(&store.collection, &response);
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

    pub fn has_advanced(&self) {
        _ = self
            .cluster
            .with_store(&self.store, |engine| engine.caches[self.store.cache].stalled = None);
    }

    fn handle(&self, Event { kind, object }: Event) -> Result<(), Trouble> {
        let store = &self.store;
        match kind.as_str() {
            "ADDED" | "MODIFIED" | "DELETED" => {
                let object = object.tame();
                let (version, record) =
                    store.collection.identify(&object).map_err(Trouble::Garbled)?;
                let is_echo = self.cluster.with_store(store, |engine| {
                    engine.caches[store.cache].store.is_echo(version, &record)
                })?;
                let input = match kind.as_str() {
                    _ if is_echo => {
                        return self.cluster.feed(store, None, |store| store.event(version, None));
                    }
                    "DELETED" => Input::Absent(record.key()),
                    _ => Input::Present(store.collection.with_views(record, &object)),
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
            "ERROR" => Err(Event { kind, object }.into_trouble()),
            other => Err(Trouble::Garbled(format!("an event has the type {other:?}"))),
        }
    }
}
