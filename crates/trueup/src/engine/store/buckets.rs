//! A store that keeps only some buckets. To it, the objects of all others are absent.
//!
//! It gains buckets when a list begins, and the watch need not stop for that list. The watch has
//! passed over those buckets until then, so its version says nothing about them, and the list is
//! held against each name's own version alone. For that, no absence is forgotten before it ends.

use std::sync::Arc;

use super::{Delta, Store};
use crate::{
    object::{Record, Version},
    types::buckets::{Bucket, Buckets},
};

/// How far a store that lacks no object had got.
#[derive(Clone, Copy, PartialEq)]
pub struct Mark {
    pub watched: Version,
    highest: Version,
    objects: usize,
}

impl Store {
    /// Keeps these buckets too, from the list that is about to be asked for.
    pub fn gain(&mut self, buckets: impl IntoIterator<Item = Bucket>) {
        if self.collection.shard_key.is_none() {
            return;
        }
        let before = self.kept.len();
        self.kept.extend(buckets);
        if self.kept.len() > before {
            self.gained_at = Some(self.highest);
        }
    }

    /// Keeps every object. A list must follow.
    pub fn uncut(&mut self) {
        Arc::make_mut(&mut self.collection).shard_key = None;
        self.gained_at = Some(self.highest);
    }

    /// Drops the objects of these buckets.
    pub fn shed(&mut self, buckets: &Buckets) {
        if self.collection.shard_key.is_none() {
            return;
        }
        let is_shed = |record: &Record| record.bucket.is_some_and(|own| buckets.contains(&own));
        self.kept.retain(|bucket| !buckets.contains(bucket));
        self.relisted.retain(|record| !is_shed(record));
        let shed = self.records().filter(|(_, record)| is_shed(record));
        for (entry, old) in Vec::from_iter(shed.map(|(entry, record)| (entry, record.clone()))) {
            let since = self.known_until(entry);
            self.table.clear(entry, None);
            // An input that is yet to come may show it in a bucket that it has left.
            if !self.ahead.contains_key(&(self.table[entry].as_of, entry)) {
                self.forget_absence(entry);
            }
            self.deltas.push(Delta { entry, old: Some(old), new: None, since, version: since });
        }
    }

    /// Whether it lacks objects that no event will bring.
    pub fn has_gained(&self) -> bool {
        self.gained_at.is_some()
    }

    /// To be taken before a list is asked for, for [`confirm`](Self::confirm).
    pub fn mark(&self) -> Option<Mark> {
        let mark = Mark { watched: self.watched, highest: self.highest, objects: self.objects() };
        // A store on demand is so small that a list is cheapest.
        let is_whole = self.collection.shard_key.is_none() && !self.collection.is_on_demand();
        Some(mark).filter(|_| self.synced && is_whole && !self.has_gained())
    }

    /// Takes a list at `version` of this many objects, of which none is newer than the mark's watch.
    /// Each is then one of those that the store had, so it is enough to count them. Returns whether
    /// the store has been found as good as that list, which it can't be after any other input.
    pub fn confirm(&mut self, mark: Mark, version: Version, listed: usize) -> bool {
        let is_same = self.mark() == Some(mark) && listed == mark.objects;
        if is_same {
            // The watch may yet tell of objects that came and went meanwhile.
            self.advance(version);
        }
        is_same
    }

    pub(super) fn keeps(&self, record: &Record) -> bool {
        self.collection.shard_key.is_none()
            || record.bucket.is_some_and(|own| self.kept.contains(&own))
    }

    /// The version that a listed object must be above, to be taken in.
    pub(super) fn bar_for_list(&self, entry: Option<u32>) -> Version {
        let Some(gained_at) = self.gained_at else {
            return entry.map_or(self.watched, |entry| self.known_until(entry));
        };
        // An absence from before the gain may mean no more than that the bucket was another's.
        let entry = entry.map(|entry| &self.table[entry]);
        let entry = entry.filter(|entry| entry.record().is_some() || entry.as_of > gained_at);
        entry.map_or(Version::default(), |entry| entry.as_of)
    }

    pub(super) fn forget_absence(&mut self, entry: u32) {
        if !self.has_gained() {
            self.table.forget_if_absent(entry);
        }
    }

    /// Forgets the absences that were kept for a list.
    pub(super) fn forget_absences(&mut self) {
        let passed = self.table.iter().filter(|(id, entry)| {
            entry.record().is_none() && !self.ahead.contains_key(&(entry.as_of, *id))
        });
        for entry in Vec::from_iter(passed.map(|(id, _)| id)) {
            self.table.forget_if_absent(entry);
        }
    }
}
