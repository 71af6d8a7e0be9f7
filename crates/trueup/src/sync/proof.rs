//! Proving a full store current, as a new holder of buckets must, with as little of a list as will do.

use std::{convert::Infallible, future::pending, ops::ControlFlow, sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::feeder::Feeder;
use crate::{
    cluster::{Page, Trouble},
    engine::{Mark, Store},
    object::{Record, Version},
};

/// The shortest watch that the server ends with a bookmark.
const BOOKMARK_WATCH: Duration = Duration::from_secs(3);

impl Feeder {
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

    /// A list proves the store current. So does a list of metadata that shows no change, and so does
    /// a watch that has reached either list's version, which is quickest, but may never happen.
    async fn catch_up(&self, news: &Notify) -> Result<(), Trouble> {
        let Self { cluster, store } = self;
        let mark = cluster.with_store(store, |engine| {
            engine.begin_list(store.cache);
            engine.caches[store.cache].store.mark()
        })?;
        let Some(mark) = mark else { return self.finish_list(self.first_page().await?).await };
        let list = async {
            match self.confirm(mark).await {
                Ok(true) => Ok(()),
                _ => self.finish_list(self.first_page_of_proof().await?).await,
            }
        };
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
            listed = list => listed,
            never = draw_bookmark => never,
        }
    }

    /// Whether a list of metadata shows that nothing has changed since the mark.
    async fn confirm(&self, mark: Mark) -> Result<bool, Trouble> {
        let (mut bare, mut listed, mut is_same) = (self.clone(), 0, false);
        // With no view, only metadata is asked for.
        Arc::make_mut(&mut bare.store.collection).columns.clear();
        let count = |page: Vec<(Version, Record)>| {
            listed += page.len();
            let has_news = page.iter().any(|(version, _)| *version > mark.watched);
            Ok(if has_news { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        let first = bare.first_page_of_proof().await?;
        let version = first.version;
        if bare.each_page(first, count).await?.is_continue() {
            self.cluster
                .feed(&self.store, None, |store| is_same = store.confirm(mark, version, listed))?;
        }
        Ok(is_same)
    }

    async fn first_page_of_proof(&self) -> Result<Page, Trouble> {
        let (Self { cluster, store }, page) = (self, self.first_page().await?);
        cluster.with_store(store, |engine| {
            engine.prove_at(store.cache, page.version, Instant::now())
        })?;
        Ok(page)
    }

    async fn until(&self, news: &Notify, is_behind: bool) {
        let Self { cluster, store } = self;
        while cluster.with_store(store, |engine| engine.is_behind(store.cache)).ok()
            != Some(is_behind)
        {
            news.notified().await;
        }
    }
}
