//! The merge rule: what one watch, its lists and the replies to writes say about each name.
//!
//! Every input is a statement that a name was in some state as of a version. It is accepted only
//! if that version is above both the watch's and the name's own, so inputs may come in any order.

mod buckets;
pub mod postings;
mod profiles;
mod table;

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::HashSet;

use self::table::Table;
pub use self::{buckets::Mark, profiles::Profiles};
use crate::{
    Keeps, Key,
    object::{Collection, Column, Record, ShardKey, Uid, Version},
    types::buckets::Buckets,
};

pub struct Store {
    pub collection: Arc<Collection>,
    table: Table,
    /// The version of the watch's last event, bookmark or applied list.
    watched: Version,
    /// The version of the last applied list.
    listed: Version,
    /// The highest version of any input.
    highest: Version,
    /// Entries that writes have put ahead of the watch, and whether the write showed in this store.
    /// If not, no event will confirm it, and it waits for a bookmark.
    ahead: BTreeMap<(Version, u32), bool>,
    /// The differences that a relist has found so far.
    relisted: Vec<Record>,
    synced: bool,
    /// Some records lack a column that was added after they were decoded.
    has_narrow: bool,
    /// With a shard key, the buckets that it keeps.
    kept: Buckets,
    /// The highest version when it last gained buckets, until a list has brought their objects.
    gained_at: Option<Version>,
    deltas: Vec<Delta>,
    /// In a store of children, what replies have shown that lacks their label.
    pub unlabelled: Vec<Record>,
}

/// The state of one name.
pub enum Input {
    Present(Record),
    Absent(Key),
}

/// An accepted input. The two sides may look the same through some or all views.
pub struct Delta {
    pub entry: u32,
    pub old: Option<Arc<Record>>,
    pub new: Option<Arc<Record>>,
    /// The version up to which `old` was known to hold.
    pub since: Version,
    pub version: Version,
}

impl Store {
    pub fn new(collection: Arc<Collection>) -> Self {
        Self {
            collection,
            table: Table::default(),
            watched: Version::default(),
            listed: Version::default(),
            highest: Version::default(),
            ahead: BTreeMap::new(),
            relisted: Vec::new(),
            synced: false,
            has_narrow: false,
            kept: Buckets::new(),
            gained_at: None,
            deltas: Vec::new(),
            unlabelled: Vec::new(),
        }
    }

    /// Takes a watch event, or with no input, a bookmark.
    pub fn event(&mut self, version: Version, input: Option<Input>) {
        let entry = input.and_then(|input| self.merge(version, input));
        if let Some(entry) = entry {
            self.forget_absence(entry);
        }
        self.advance(version);
    }

    /// Takes what a write's reply, or the list that settles a write, says of a name.
    pub fn reply(&mut self, version: Version, input: Input) {
        if let Input::Present(record) = &input
            && self.collection.misses(record)
        {
            self.unlabelled.push(record.clone());
        }
        let deltas = self.deltas.len();
        if let Some(entry) = self.merge(version, input) {
            self.ahead.insert((version, entry), self.deltas.len() > deltas);
        }
    }

    /// Takes a reply that says `uid` is gone. `held` is what the store had when the request was
    /// sent. Returns `false` if the reply can't be placed among the other inputs, and so a list
    /// must settle the name.
    pub fn deleted(
        &mut self,
        key: Key,
        uid: &Uid,
        version: Option<Version>,
        held: Option<&Uid>,
    ) -> bool {
        // Hiding comes first, since a reply that lost a race to another deleter has an early version.
        let can_leave = matches!(self.collection.shard_key, Some(ShardKey::Controller { .. }));
        if held == Some(uid) && self.collection.selects_all() && !can_leave {
            self.hide(&key, uid);
            return true;
        }
        let entry = self.table.find(&key.namespace, &key.name);
        let known = entry.map_or(self.watched, |entry| self.known_until(entry));
        let is_shown = self.get(&key.namespace, &key.name).is_some_and(|it| it.uid == *uid);
        match version {
            Some(version) if version > known => self.reply(version, Input::Absent(key)),
            // The watch was quicker than the reply.
            Some(_)
                if self.collection.keeps == Keeps::Children && held == Some(uid) && !is_shown => {}
            _ => return false,
        }
        true
    }

    /// Drops what an unfinished list had found.
    pub fn begin_list(&mut self) {
        self.relisted = Vec::new();
        if self.has_gained() {
            self.forget_absences();
        }
    }

    /// Takes one object of a list at `version`.
    ///
    /// Readers see nothing of a relist until it ends. An unchanged object only has its entry's
    /// version raised, so a relist needs memory for the differences alone.
    pub fn listed(&mut self, version: Version, record: Record) {
        if !self.keeps(&record) {
            return;
        }
        if self.has_narrow
            && let Some(entry) = self.table.find(record.namespace(), record.name())
            && let Some(old) = self.table[entry].record()
            && old.cells.len() < record.cells.len()
            && self.table[entry].as_of <= version
            && (self.known_until(entry) >= version || !self.differs(old, &record))
        {
            self.table.fill(entry, record);
            return self.raise(entry, version);
        }
        if !self.synced {
            return self.merge_listed(version, record);
        }
        let entry = self.table.find(record.namespace(), record.name());
        let unchanged = |entry: &u32| match self.table[*entry].record() {
            Some(old) => !self.differs(old, &record),
            None => self.table[*entry].hidden() == Some(&record.uid),
        };
        let is_later = |entry: &u32| {
            self.table[*entry].as_of >= version && self.bar_for_list(Some(*entry)) >= version
        };
        match entry.filter(|entry| is_later(entry) || unchanged(entry)) {
            Some(entry) => self.raise(entry, version),
            None => self.relisted.push(record),
        }
    }

    /// Applies a whole list's differences, removals included.
    pub fn end_list(&mut self, version: Version) {
        for record in std::mem::take(&mut self.relisted) {
            self.merge_listed(version, record);
        }
        let unlisted = self.table.iter().filter(|(_, entry)| entry.as_of < version);
        for key in unlisted.map(|(_, entry)| entry.key()).collect::<Vec<_>>() {
            self.reply(version, Input::Absent(key));
        }
        self.advance(version);
        (self.listed, self.synced, self.has_narrow) = (version, true, false);
        if self.gained_at.take().is_some() {
            self.forget_absences();
        }
    }

    /// Takes a list of all that a namespace holds, or all namespaces, outside the watch's course.
    pub fn settle_all(&mut self, version: Version, namespace: Option<&str>, records: Vec<Record>) {
        let listed: HashSet<Key> = records.iter().map(Record::key).collect();
        let in_scope = |key: &Key| namespace.is_none_or(|namespace| key.namespace == namespace);
        let held = self.table.iter().map(|(_, entry)| entry.key());
        let gone: Vec<Key> = held.filter(|key| in_scope(key) && !listed.contains(key)).collect();
        for input in
            gone.into_iter().map(Input::Absent).chain(records.into_iter().map(Input::Present))
        {
            self.reply(version, input);
        }
    }

    /// Forgets all versions, because the server's history was rewound. A list must follow.
    pub fn rewind(&mut self) {
        (self.watched, self.listed, self.highest, self.synced) = Default::default();
        self.gained_at = self.gained_at.map(|_| Version::default());
        self.ahead.clear();
        for entry in self.table.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            self.table[entry].as_of = Version::default();
            if self.table[entry].record().is_none() {
                self.table.clear(entry, None);
                self.table.forget_if_absent(entry);
            }
        }
    }

    /// Drops every object, because the server no longer has the resource. A list must follow.
    pub fn empty(&mut self) {
        self.begin_list();
        self.rewind();
        self.end_list(Version::from(1));
        self.rewind();
    }

    /// Adds a view. The next list fills it in, with no delta for an object that is otherwise the same.
    pub fn widen(&mut self, column: Arc<dyn Column>) {
        Arc::make_mut(&mut self.collection).columns.push(column);
        self.has_narrow = self.objects() > 0;
    }

    /// Whether a list has passed over a write and found it undone. No delta then shows either the
    /// write or its undoing, so the writer would go on believing in it.
    pub fn was_undone(&self, version: Version, written: &Record) -> bool {
        let held = self.get(written.namespace(), written.name());
        version <= self.listed
            && self.collection.selects(written)
            && self.keeps(written)
            && held.is_none_or(|held| self.differs(held, written))
    }

    /// Whether a write's reply has already said what an event says, which is then as good as a bookmark.
    pub fn is_echo(&self, version: Version, record: &Record) -> bool {
        let mut entries = self.ahead.range((version, 0)..=(version, u32::MAX));
        entries
            .any(|(&(_, entry), _)| self.table[entry].name() == (record.namespace(), record.name()))
    }

    pub fn take_deltas(&mut self) -> Vec<Delta> {
        std::mem::take(&mut self.deltas)
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&Arc<Record>> {
        self.record(self.table.find(namespace, name)?)
    }

    pub fn record(&self, entry: u32) -> Option<&Arc<Record>> {
        self.table[entry].record()
    }

    pub fn records(&self) -> impl Iterator<Item = (u32, &Arc<Record>)> {
        self.table.iter().filter_map(|(id, entry)| Some((id, entry.record()?)))
    }

    pub fn profiles(&self) -> &Profiles {
        &self.table.profiles
    }

    /// Makes the objects findable by the values of this label.
    pub fn index_label(&mut self, key: &str) {
        self.table.index_label(key);
    }

    /// The differences that a relist has found so far.
    pub fn relisted(&self) -> &[Record] {
        &self.relisted
    }

    pub fn watched(&self) -> Version {
        self.watched
    }

    pub fn highest(&self) -> Version {
        self.highest
    }

    pub fn objects(&self) -> usize {
        self.table.present()
    }

    /// How many names show a write that the watch has yet to show.
    pub fn unconfirmed(&self) -> usize {
        self.ahead.values().filter(|has_shown| **has_shown).count()
    }

    /// Returns the entry, if the input was accepted.
    fn merge(&mut self, version: Version, input: Input) -> Option<u32> {
        self.merge_above(version, input, |store, entry| {
            entry.map_or(store.watched, |entry| store.known_until(entry))
        })
    }

    fn merge_listed(&mut self, version: Version, record: Record) {
        self.merge_above(version, Input::Present(record), Self::bar_for_list);
    }

    /// The one way in. `bar` gives the version that an input for an entry must be above.
    fn merge_above(
        &mut self,
        version: Version,
        input: Input,
        bar: impl FnOnce(&Self, Option<u32>) -> Version,
    ) -> Option<u32> {
        self.highest = self.highest.max(version);
        let (key, record) = match input {
            Input::Present(record) => {
                let is_wanted = self.collection.selects(&record) && self.keeps(&record);
                (record.key(), is_wanted.then_some(record))
            }
            Input::Absent(key) => (key, None),
        };
        let entry = self.table.find(&key.namespace, &key.name);
        let since = bar(self, entry);
        if version <= since {
            return None;
        }
        let entry = entry.unwrap_or_else(|| self.table.add(key));
        self.ahead.remove(&(self.table[entry].as_of, entry));
        self.table[entry].as_of = version;
        let old = self.table[entry].record().cloned();
        let new = match record {
            Some(record) if self.table[entry].hidden() == Some(&record.uid) => None,
            Some(record) => Some(self.table.fill(entry, record)),
            None => {
                self.table.clear(entry, None);
                None
            }
        };
        if old.is_some() || new.is_some() {
            self.deltas.push(Delta { entry, old, new, since, version });
        }
        Some(entry)
    }

    /// Hides `uid` until an input shows it gone. The store held it when the delete was sent and has
    /// no selector, so any other state that the name is in by now is later than the deletion.
    fn hide(&mut self, key: &Key, uid: &Uid) {
        let Some(entry) = self.table.find(&key.namespace, &key.name) else { return };
        let old = self.table[entry].record().filter(|record| record.uid == *uid).cloned();
        if old.is_some() {
            let since = self.known_until(entry);
            self.table.clear(entry, Some(uid.clone()));
            self.deltas.push(Delta { entry, old, new: None, since, version: since });
        }
    }

    fn differs(&self, old: &Record, new: &Record) -> bool {
        (0..old.cells.len().min(new.cells.len()))
            .any(|column| self.collection.differs(column, old, new))
    }

    fn raise(&mut self, entry: u32, version: Version) {
        let as_of = self.table[entry].as_of;
        if as_of < version {
            self.ahead.remove(&(as_of, entry));
            self.table[entry].as_of = version;
        }
    }

    fn advance(&mut self, version: Version) {
        self.watched = self.watched.max(version);
        self.highest = self.highest.max(version);
        while let Some((&(as_of, entry), _)) = self.ahead.first_key_value()
            && as_of <= self.watched
        {
            self.ahead.pop_first();
            self.forget_absence(entry);
        }
    }

    fn known_until(&self, entry: u32) -> Version {
        self.watched.max(self.table[entry].as_of)
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.table.iter().count()
    }
}
