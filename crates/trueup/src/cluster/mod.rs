//! One API server: connecting to it, listing from it, and the write layer.

pub mod connect;
mod failure;
mod list;
mod outage;
mod pace;
mod page;
mod refresh;
pub mod transport;
mod write;

use std::sync::{
    Arc,
    atomic::{AtomicU32, AtomicU64},
};

use tokio::time::Instant;

pub use self::{
    failure::{Failure, Trouble},
    list::collection_path,
    page::Page,
    refresh::Extent,
    write::{
        Advisory, Author, CONNECTIONS, Repeatable, WriteLimit, Writer, client, handle, request,
    },
};
use self::{pace::Pace, transport::Transport};
use crate::{
    engine::{CacheId, Engine, PassId, Store},
    hub::Hub,
    object::{Collection, Raw},
    types::cluster::ClusterId,
};

/// It lasts as long as the server's membership, and for whatever still runs after that, does nothing.
pub struct Cluster {
    pub hub: Arc<Hub>,
    pub id: ClusterId,
    pub transport: Transport,
    /// How many writes that lost a reply were settled, and how many were not.
    pub doubts: [AtomicU64; 2],
    /// For the first lists of stores on demand, which passes are waiting for.
    pub opening: Pace,
    /// For their later ones, as after a restart of the server.
    pub reopening: Pace,
    /// The x of the server's version 1.x, or zero if it hasn't said.
    minor: AtomicU32,
}

/// A store as it was before a request, whose answer it takes only if it hasn't started afresh since.
#[derive(Clone)]
pub struct StoreHandle {
    pub cache: CacheId,
    pub epoch: u64,
    pub collection: Arc<Collection>,
}

impl StoreHandle {
    /// `None` if the store has ended.
    pub fn new(engine: &Engine, cache: CacheId) -> Option<Self> {
        let state = engine.caches.get(cache)?;
        Some(Self { cache, epoch: state.epoch, collection: state.store.collection.clone() })
    }
}

impl Cluster {
    pub fn new(hub: Arc<Hub>, id: ClusterId, client: kube::Client, server: &http::Uri) -> Self {
        let transport = Transport::new(client, server, id.member());
        let (opening, reopening) = (Pace::per_second(1000), Pace::per_second(200));
        Self {
            hub,
            id,
            transport,
            opening,
            reopening,
            doubts: Default::default(),
            minor: AtomicU32::new(0),
        }
    }

    /// Runs a step of the engine, unless the store has ended or started afresh.
    pub fn with_store<T>(
        &self,
        store: &StoreHandle,
        step: impl FnOnce(&mut Engine) -> T,
    ) -> Result<T, Trouble> {
        self.hub.with(|engine| {
            let epoch = engine.caches.get(store.cache).map(|cache| cache.epoch);
            (epoch == Some(store.epoch)).then(|| step(engine)).ok_or(Trouble::Outdated)
        })
    }

    /// Awaits a pass's request. If a member is slow with it, the pass gives up its worker.
    pub async fn wait_for<T>(&self, pass: Option<PassId>, request: impl Future<Output = T>) -> T {
        let Some(outage) = &self.transport.outage else { return request.await };
        let stall = || {
            if let Some(pass) = pass {
                self.hub.with(|engine| engine.stall(pass));
            }
        };
        outage.wait_for(request, stall).await
    }

    /// Gives a store what the server said.
    pub fn feed(
        &self,
        store: &StoreHandle,
        raw: Option<Raw>,
        input: impl FnOnce(&mut Store),
    ) -> Result<(), Trouble> {
        self.with_store(store, |engine| engine.feed(store.cache, raw, Instant::now(), input))
    }

    /// Starts all of the cluster's stores afresh, unless this one has done so already.
    fn rewind(&self, store: &StoreHandle) {
        if self.with_store(store, |engine| engine.rewind(store.cache, Instant::now())).is_ok() {
            tracing::warn!(
                cluster = self.id.member(),
                "the server's versions went backwards, as after an etcd restore: rebuilding all stores"
            );
        }
    }
}
