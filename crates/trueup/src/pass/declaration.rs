//! What all of one controller's passes share.

use std::{
    any::TypeId,
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use kube::core::ApiResource;
use parking_lot::Mutex;

use super::share::StatusWords;
use crate::{
    cluster::{CONNECTIONS, WriteLimit},
    engine::{ControllerId, Pacing},
    object::source::AnySource,
    types::cluster::ClusterId,
    why::history::History,
};

pub struct Declaration {
    pub id: ControllerId,
    pub name: String,
    /// The roots and then the rest, as they were declared and in the engine's order.
    pub sources: Vec<AnySource>,
    pub pacing: Pacing,
    pub write_limit: Arc<WriteLimit>,
    pub history: Mutex<History>,
    pub(super) status_words: StatusWords,
    /// Whether this process has run another controller of the same roots beside it. What that one
    /// wrote stays when it stops, and so does this.
    has_rival: AtomicBool,
    /// The views of those controllers' sources, each with its resource's group and kind.
    rivals_read: Mutex<BTreeSet<(TypeId, String, String)>>,
}

impl Declaration {
    pub fn new(id: ControllerId, name: String, sources: Vec<AnySource>, pacing: Pacing) -> Self {
        Self {
            id,
            name,
            sources,
            pacing,
            write_limit: Arc::new(WriteLimit::new(pacing.concurrency.max(CONNECTIONS))),
            history: Mutex::default(),
            status_words: StatusWords::default(),
            has_rival: AtomicBool::new(false),
            rivals_read: Mutex::default(),
        }
    }

    pub fn roots(&self) -> &AnySource {
        &self.sources[0]
    }

    /// The sources that are watched in a cluster, by position.
    pub fn sources_in(
        &self,
        cluster: &ClusterId,
    ) -> impl Iterator<Item = (usize, &AnySource)> + use<'_> {
        let is_member = cluster.member().is_some();
        let sources = self.sources.iter().enumerate();
        sources.filter(move |(_, source)| source.is_in_members(self.roots()) == is_member)
    }

    /// Takes note of another controller of this process.
    pub fn meet(&self, other: &Self) {
        let (ours, theirs) = (self.roots(), other.roots());
        if ours.is_of(&theirs.resource) && ours.is_in_members(ours) == theirs.is_in_members(theirs)
        {
            let sources = other.sources.iter();
            self.rivals_read
                .lock()
                .extend(sources.map(|source| read(source.view, &source.resource)));
            self.has_rival.store(true, Ordering::Relaxed);
        }
    }

    pub fn has_rival(&self) -> bool {
        self.has_rival.load(Ordering::Relaxed)
    }

    pub fn has_rival_reading(&self, view: TypeId, resource: &ApiResource) -> bool {
        self.has_rival() && self.rivals_read.lock().contains(&read(view, resource))
    }
}

fn read(view: TypeId, resource: &ApiResource) -> (TypeId, String, String) {
    (view, resource.group.clone(), resource.kind.clone())
}
