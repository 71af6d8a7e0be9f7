//! Filling a store from a list.

use std::ops::ControlFlow;

use tokio::{
    task::{coop::consume_budget, yield_now},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use super::feeder::Feeder;
use crate::{
    cluster::{Page, Trouble},
    engine::{Cache, Stage},
    object::{Record, Version},
};

const PAGE_SIZE: &str = "500";
/// How many of a streamed list's objects are applied in one step of the engine.
const STEP: usize = 500;

impl Feeder {
    /// Whatever keeps a list from being streamed, it is asked for in pages instead. If those come,
    /// the fault was the stream's, and `cannot_stream` is set.
    pub async fn list(&self, cannot_stream: &mut bool) -> Result<(), Trouble> {
        let is_large = !self.store.collection.is_on_demand();
        let failure = match is_large && self.cluster.prefers_streams() && !*cannot_stream {
            true => match self.list_by_stream().await {
                Ok(()) => return Ok(()),
                Err(trouble) => Some(trouble),
            },
            false => None,
        };
        self.cluster.with_store(&self.store, |engine| engine.begin_list(self.store.cache))?;
        self.finish_list(self.first_page().await?).await?;
        if let Some(reason) = failure {
            tracing::info!(source = %self.store.collection, %reason, "cannot stream lists: asking for pages");
            *cannot_stream = true;
        }
        Ok(())
    }

    /// Asks whether the server's history was rewound.
    pub async fn probe(&self) -> Result<(), Trouble> {
        // Read to its end, so that its connection can be used again.
        let page = self.ask(&[("limit", "1")]).await?;
        page.items.decode(&self.store.collection).await.map(drop)
    }

    pub(super) async fn first_page(&self) -> Result<Page, Trouble> {
        let selector = self.store.collection.selector.to_string();
        self.ask(&[("limit", PAGE_SIZE), ("labelSelector", &selector)]).await
    }

    async fn list_by_stream(&self) -> Result<(), Trouble> {
        let highest = self.cluster.with_store(&self.store, |engine| {
            engine.begin_list(self.store.cache);
            engine.caches[self.store.cache].store.highest()
        })?;
        let (version, records) = self.stream_list().await?;
        if version < highest {
            // Pages will show whether the server's history was rewound.
            return Err(Trouble::garbled("the list is older than what was seen before it"));
        }
        let mut records = records.into_iter();
        while records.len() > 0 {
            self.take(version, records.by_ref().take(STEP))?;
            yield_now().await;
        }
        self.end_list(version).await
    }

    pub(super) async fn finish_list(&self, first: Page) -> Result<(), Trouble> {
        let version = first.version;
        let take = |objects: Vec<(Version, Record)>| {
            self.take(version, objects.into_iter().map(|(_, record)| record))
                .map(ControlFlow::Continue)
        };
        _ = self.each_page(first, take).await?;
        self.end_list(version).await
    }

    /// Gives `each` the objects of this page and of those that follow, until it breaks off.
    pub(super) async fn each_page(
        &self,
        mut page: Page,
        mut each: impl FnMut(Vec<(Version, Record)>) -> Result<ControlFlow<()>, Trouble>,
    ) -> Result<ControlFlow<()>, Trouble> {
        let store = &self.store;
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
            yield_now().await;
            let flow = each(page.items.decode(&store.collection).await?)?;
            let Some(following) = following.filter(|_| flow.is_continue()) else { return Ok(flow) };
            page = following.await.map_err(Trouble::garbled)??;
        }
    }

    fn take(
        &self,
        version: Version,
        records: impl IntoIterator<Item = Record>,
    ) -> Result<(), Trouble> {
        self.cluster.feed(&self.store, None, |store| {
            records.into_iter().for_each(|record| store.listed(version, record))
        })
    }

    async fn end_list(&self, version: Version) -> Result<(), Trouble> {
        let Self { cluster, store } = self;
        for stage in Stage::ALL {
            let chores = cluster.with_store(store, |engine| {
                let Cache { store, readers, .. } = &engine.caches[store.cache];
                readers.before_ending_list(store, stage)
            })?;
            for chore in chores {
                chore.run();
                consume_budget().await;
            }
        }
        cluster
            .with_store(store, |engine| engine.end_list(store.cache, version, Instant::now()))?;
        tracing::debug!(source = %store.collection, %version, "listed");
        Ok(())
    }

    async fn ask(&self, query: &[(&str, &str)]) -> Result<Page, Trouble> {
        self.cluster
            .checked_list(&self.store, self.store.collection.namespace.as_deref(), query)
            .await
    }
}
