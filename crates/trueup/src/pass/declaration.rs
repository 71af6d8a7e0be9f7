//! What all of one controller's passes share.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use kube::core::ApiResource;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use super::{
    effect::AnyEffect,
    status::own::{StatusWords, identity},
};
use crate::{
    Keeps,
    cluster::{CONNECTIONS, WriteLimit},
    engine::{ControllerId, Memory, Pacing},
    object::source::{AnySource, Purpose, is_custom},
    types::cluster::ClusterId,
    why::history::History,
};

pub struct Declaration {
    pub id: ControllerId,
    pub name: String,
    /// Tells this controller from any other, in this program or another.
    pub identity: String,
    /// The roots and then the rest, as they were declared and in the engine's order.
    pub sources: Vec<AnySource>,
    pub effects: Vec<Arc<dyn AnyEffect>>,
    pub pacing: Pacing,
    pub write_limit: Arc<WriteLimit>,
    pub history: Mutex<History>,
    /// What its keys share.
    pub memory: Memory,
    pub leftovers: Gauge,
    pub(super) status_words: StatusWords,
    /// Whether this process has run another controller of the same roots beside it. What that one
    /// wrote stays when it stops, and so does this.
    has_rival: AtomicBool,
    roots_label: String,
}

impl Declaration {
    pub fn new(
        id: ControllerId,
        program: &str,
        name: String,
        sources: Vec<AnySource>,
        effects: Vec<Arc<dyn AnyEffect>>,
        pacing: Pacing,
    ) -> Self {
        // A guest's passes are usually unlimited.
        let writes =
            if pacing.is_guest { CONNECTIONS } else { pacing.concurrency.max(CONNECTIONS) };
        Self {
            id,
            identity: identity(program, &name),
            name,
            roots_label: sources[0].as_label(),
            sources,
            effects,
            pacing,
            write_limit: Arc::new(WriteLimit::new(writes)),
            history: Mutex::default(),
            memory: Memory::default(),
            leftovers: Gauge::default(),
            status_words: StatusWords::default(),
            has_rival: AtomicBool::new(false),
        }
    }

    pub fn roots(&self) -> &AnySource {
        &self.sources[0]
    }

    /// Whether one of its passes has set a status through its context.
    pub fn writes_status(&self) -> bool {
        self.status_words.any()
    }

    pub fn has_custom_roots(&self) -> bool {
        is_custom(&self.roots().resource)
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
            self.has_rival.store(true, Ordering::Relaxed);
        }
    }

    pub fn has_rival(&self) -> bool {
        self.has_rival.load(Ordering::Relaxed)
    }

    /// Whether it keeps children of this resource with `child` or `apply`.
    pub fn owns(&self, resource: &ApiResource) -> bool {
        self.sources.iter().any(|source| source.purpose == Purpose::Owns && source.is_of(resource))
    }

    /// The value of [`CHILD_OF`](crate::object::marks::CHILD_OF), if a source of this resource selects by it.
    pub fn child_label(&self, resource: &ApiResource) -> Option<&str> {
        let selects =
            |source: &AnySource| source.keeps == Keeps::Children && source.is_of(resource);
        self.sources.iter().any(selects).then_some(&self.roots_label)
    }

    /// Whether a namespaced root may have children of this resource in other namespaces.
    pub fn crosses_namespaces(&self, resource: &ApiResource) -> bool {
        self.sources.iter().any(|source| source.across_namespaces && source.is_of(resource))
    }
}
