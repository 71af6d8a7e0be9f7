//! What the server really did.

mod book;

use std::{
    fmt::Debug,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, VersionMatch},
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::book::Book;
pub use self::book::{Counts, Entry};
use crate::{
    Result, Revision,
    error::During,
    feed::{Feed, Update, uid, version, version_of},
    wait,
};

/// How many of the latest revisions [`Ledger::sync`] searches for objects that came and went.
const SEARCHED_REVISIONS: u64 = 16;

/// A record of every change to the objects of one kind.
///
/// An end state hides most faults: a controller that creates ten pods and deletes five ends with the
/// right five. The ledger counts ten.
///
/// When the API server restarts, the ledger lists again and records the differences, so of several
/// changes to one object in that gap it sees only the last.
#[derive(Debug)]
pub struct Ledger<K> {
    api: Api<K>,
    book: watch::Sender<Book<K>>,
    searched: AtomicU64,
    _feed: AbortOnDropHandle<()>,
}

impl<K> Ledger<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    /// Starts recording what `api` covers, on the calling runtime. Build `api` on the control plane's
    /// own client, not a proxy's.
    pub async fn start(api: Api<K>) -> Result<Self> {
        Self::start_from(api, None).await
    }

    /// Starting from a recent `revision` records what has happened since, too.
    pub(crate) async fn start_from(api: Api<K>, revision: Option<Revision>) -> Result<Self> {
        let mut book = Book::new();
        let feed = Feed::start(api.clone(), revision, |update| book.apply(update)).await?;
        let book = watch::Sender::new(book);
        let writer = book.clone();
        let feed = tokio::spawn(
            feed.run(move |update: Update<K>| writer.send_modify(|book| book.apply(update))),
        );
        Ok(Self { api, book, searched: AtomicU64::new(0), _feed: AbortOnDropHandle::new(feed) })
    }

    /// The totals so far. The watch may be a moment behind; [`sync`](Self::sync) isn't.
    pub fn counts(&self) -> Counts {
        self.book.borrow().total
    }

    /// The totals for the objects that name `owner` in their owner references.
    pub fn owned_by(&self, owner: &impl Resource) -> Counts {
        self.book.borrow().by_owner.get(&uid(owner)).copied().unwrap_or_default()
    }

    /// The objects that exist, terminating ones included, by namespace and name.
    pub fn objects(&self) -> Vec<Arc<K>> {
        sorted(&self.book.borrow())
    }

    /// Every change, in the server's order.
    pub fn history(&self) -> Vec<Entry<K>> {
        self.history_from(0)
    }

    pub(crate) fn history_from(&self, index: usize) -> Vec<Entry<K>> {
        self.book.borrow().history[index..].to_vec()
    }

    /// Waits, for up to a minute, until the totals satisfy `holds`.
    pub async fn until(&self, mut holds: impl FnMut(&Counts) -> bool) -> Result<Counts> {
        self.wait(
            "a count",
            |book| if holds(&book.total) { Ok(book.total) } else { Err(book.total) },
        )
        .await
    }

    /// Waits, for up to a minute, until the [`objects`](Self::objects) satisfy `holds`.
    pub async fn until_objects(
        &self,
        mut holds: impl FnMut(&[Arc<K>]) -> bool,
    ) -> Result<Vec<Arc<K>>> {
        let check = |book: &Book<K>| {
            let objects = sorted(book);
            if holds(&objects) { Ok(objects) } else { Err(objects) }
        };
        self.wait("a state", check).await
    }

    /// Waits until the ledger has seen what was committed before this call, and returns the totals.
    ///
    /// A watch never says that it is up to date, so this compares the ledger with a consistent list.
    /// An object that came and went is in no list; the latest 16 revisions of the cluster are searched
    /// for those.
    pub async fn sync(&self) -> Result<Counts> {
        let step = format!("list {}", self.api.resource_url());
        let list = self.api.list_metadata(&ListParams::default()).await.during(&step)?;
        let now = version(list.metadata.resource_version.as_deref());
        let agrees = |book: &Book<K>| {
            let held = |object| book.objects.get(&uid(object)).map(|held| version_of(&**held));
            book.objects.len() == list.items.len()
                && list.items.iter().all(|object| held(object) == Some(version_of(object)))
        };
        // A version above the list's is progress, unless etcd was restored and it predates that.
        let ahead = |book: &Book<K>| book.version >= now && book.trouble.is_none();
        self.catch_up(|book| agrees(book) || ahead(book)).await?;

        let searched = self.searched.load(Ordering::Relaxed);
        let searched = if searched > now { 0 } else { searched };
        for revision in now.saturating_sub(SEARCHED_REVISIONS).max(searched + 1)..now {
            if self.book.borrow().version < revision
                && self.count_at(revision).await.during(&step)? > list.items.len()
            {
                self.catch_up(|book| book.version > revision).await?;
            }
        }
        self.searched.store(now, Ordering::Relaxed);
        Ok(self.counts())
    }

    /// Zero for a revision that etcd has compacted.
    async fn count_at(&self, revision: u64) -> kube::Result<usize> {
        let params =
            ListParams::default().at(&revision.to_string()).matching(VersionMatch::Exact).limit(1);
        match self.api.list_metadata(&params).await {
            Ok(list) => {
                Ok(list.items.len() + list.metadata.remaining_item_count.unwrap_or(0) as usize)
            }
            Err(kube::Error::Api(status)) if status.code == 410 => Ok(0),
            Err(error) => Err(error),
        }
    }

    async fn catch_up(&self, done: impl Fn(&Book<K>) -> bool) -> Result<()> {
        self.wait("the watch", |book| if done(book) { Ok(()) } else { Err(book.total) }).await
    }

    async fn wait<T, Seen: Debug>(
        &self,
        what: &str,
        check: impl FnMut(&Book<K>) -> Result<T, Seen>,
    ) -> Result<T> {
        let what = || {
            let trouble = self
                .book
                .borrow()
                .trouble
                .as_ref()
                .map(|trouble| format!(" (watching fails: {trouble})"));
            format!("{what} of {}{}", self.api.resource_url(), trouble.unwrap_or_default())
        };
        wait::until(&self.book, what, check).await
    }
}

fn sorted<K: Resource>(book: &Book<K>) -> Vec<Arc<K>> {
    let mut objects: Vec<_> = book.objects.values().cloned().collect();
    objects.sort_by_cached_key(|object| (object.namespace(), object.name_any()));
    objects
}
