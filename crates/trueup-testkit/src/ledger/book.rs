//! The ledger's arithmetic.

use std::{collections::HashMap, sync::Arc, time::Instant};

use kube::{Resource, ResourceExt};

use crate::{
    Change,
    feed::{Update, uid},
};

/// Totals since a [`Ledger`](crate::Ledger) started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Objects created.
    pub created: usize,
    /// Changes to objects. A write that changes nothing isn't one.
    pub modified: usize,
    /// Objects that are gone.
    pub deleted: usize,
    /// Objects that exist and aren't terminating.
    pub live: usize,
    /// Objects that exist and have a `deletionTimestamp`.
    pub terminating: usize,
    /// The highest that `live` has been.
    pub peak: usize,
}

/// One change that the server made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry<K> {
    /// When the ledger heard of it.
    pub at: Instant,
    /// What happened.
    pub change: Change,
    /// The object afterwards, or as it last was.
    pub object: Arc<K>,
    /// The totals afterwards.
    pub counts: Counts,
}

#[derive(Debug)]
pub(super) struct Book<K> {
    pub history: Vec<Entry<K>>,
    pub objects: HashMap<String, Arc<K>>,
    pub total: Counts,
    pub by_owner: HashMap<String, Counts>,
    pub version: u64,
    pub trouble: Option<String>,
}

impl<K: Resource> Book<K> {
    pub fn new() -> Self {
        let (objects, by_owner) = Default::default();
        Self {
            history: Vec::new(),
            objects,
            total: Counts::default(),
            by_owner,
            version: 0,
            trouble: None,
        }
    }

    pub fn apply(&mut self, update: Update<K>) {
        match update {
            Update::Object(change, object) => self.record(change, object),
            Update::Reached(version) => (self.version, self.trouble) = (version, None),
            Update::Trouble(trouble) => self.trouble = Some(trouble),
        }
    }

    fn record(&mut self, change: Change, object: Arc<K>) {
        let old = match change {
            Change::Deleted => self.objects.remove(&uid(&*object)),
            _ => self.objects.insert(uid(&*object), object.clone()),
        };
        if let Some(old) = old {
            self.count(&old, |counts| *counts.of(&*old) -= 1);
        }
        self.count(&object, |counts| {
            match change {
                Change::Existed => {}
                Change::Created => counts.created += 1,
                Change::Modified => counts.modified += 1,
                Change::Deleted => counts.deleted += 1,
            }
            if change != Change::Deleted {
                *counts.of(&*object) += 1;
                counts.peak = counts.peak.max(counts.live);
            }
        });
        self.history.push(Entry { at: Instant::now(), change, object, counts: self.total });
    }

    fn count(&mut self, object: &K, adjust: impl Fn(&mut Counts)) {
        adjust(&mut self.total);
        for owner in object.owner_references() {
            adjust(self.by_owner.entry(owner.uid.clone()).or_default());
        }
    }
}

impl Counts {
    fn of(&mut self, object: &impl Resource) -> &mut usize {
        if object.meta().deletion_timestamp.is_some() {
            &mut self.terminating
        } else {
            &mut self.live
        }
    }
}
