//! The questions that keys have asked of one store, and which of them a delta touches.

mod effects;
mod index;
mod lookup;
mod predecode;
mod question;

use std::{collections::BTreeSet, sync::Arc};

use hashbrown::HashMap;
use slab::Slab;
use smallvec::SmallVec;

pub use self::{
    effects::Effects,
    predecode::Stage,
    question::{Criterion, Function, Question},
};
use self::{index::Index, predecode::Habits};
use super::{
    Delta, KeyId, Store,
    store::postings::{Postings, Scoped, Term},
};
use crate::{
    Error,
    object::{Collection, Record},
};

#[derive(Default)]
pub struct Readers {
    ids: HashMap<Question, u32>,
    standing: Slab<Standing>,
    /// Questions by their anchors, so that a delta never scans them all.
    by_term: Postings<Scoped>,
    indexes: Vec<Index>,
    habits: Habits,
}

/// A question that some key has asked. It ends with its last reader.
pub struct Standing {
    pub question: Question,
    pub readers: BTreeSet<KeyId>,
    anchors: Vec<Scoped>,
    tally: Tally,
    /// How many objects the tally is over.
    members: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Tally {
    sum: i128,
    /// How many covered objects have no weight, because they can't be read.
    unreadable: isize,
}

#[derive(Default)]
pub struct Answer {
    pub records: Vec<Arc<Record>>,
    pub sum: i128,
    /// How many objects the sum is over.
    pub members: usize,
}

/// A question that a delta bore on.
pub struct Touch {
    pub question: u32,
    /// Whether the answer is different for it.
    pub changed: bool,
}

impl Readers {
    /// Records that `key` asks `question`, and returns the question's id.
    pub fn subscribe(&mut self, store: &mut Store, key: KeyId, question: Question) -> u32 {
        let id = self.ids.get(&question).copied().unwrap_or_else(|| self.add(store, question));
        self.standing[id as usize].readers.insert(key);
        id
    }

    pub fn unsubscribe(&mut self, key: KeyId, id: u32) {
        let readers = &mut self.standing[id as usize].readers;
        readers.remove(&key);
        if readers.is_empty() {
            let Standing { question, anchors, .. } = self.standing.remove(id as usize);
            self.ids.remove(&question);
            anchors.into_iter().for_each(|anchor| self.by_term.remove(anchor, id));
        }
    }

    pub fn answer(&mut self, store: &mut Store, id: u32) -> Result<Answer, Error> {
        let Standing { question, tally, members, .. } = self.get(id);
        if question.tally.is_some() && tally.unreadable == 0 {
            return Ok(Answer { records: Vec::new(), sum: tally.sum, members: *members });
        }
        let question = &question.clone();
        let records = self.covered(store, question);
        let mut sum = 0;
        for record in &records {
            sum += i128::from(question.weigh(&store.collection, record)?);
        }
        Ok(Answer { members: records.len(), records, sum })
    }

    /// Works a tally out afresh, if it stands.
    pub fn recount(&mut self, store: &mut Store, question: &Question) {
        if let Some(&id) = self.ids.get(question) {
            let counted = self.count(store, question);
            let standing = &mut self.standing[id as usize];
            (standing.tally, standing.members) = counted;
        }
    }

    /// Brings indexes and tallies up to date with the delta at `position` in a step.
    pub fn apply(
        &mut self,
        collection: &Arc<Collection>,
        delta: &Delta,
        position: usize,
        effects: &mut Effects,
    ) -> SmallVec<[Touch; 8]> {
        let mut touches = SmallVec::new();
        for id in self.candidates(collection, delta) {
            let standing = &mut self.standing[id as usize];
            let before = standing.tally;
            let Some(changed) = standing.apply(collection, delta) else { continue };
            touches.push(Touch { question: id, changed });
            if changed {
                effects.note(id, before, position);
            }
        }
        touches
    }

    pub fn get(&self, id: u32) -> &Standing {
        &self.standing[id as usize]
    }

    /// Each question with each key that has asked it.
    pub fn all(&self) -> impl Iterator<Item = (u32, KeyId)> {
        let standing = self.standing.iter();
        standing
            .flat_map(|(id, standing)| standing.readers.iter().map(move |&key| (id as u32, key)))
    }

    pub fn questions(&self) -> usize {
        self.standing.len()
    }

    fn add(&mut self, store: &mut Store, question: Question) -> u32 {
        self.build_indexes(store, &question);
        let (tally, members) = self.count(store, &question);
        // An anchor that few objects and few other questions have is looked at least often in vain.
        let cost = |term: &Scoped| store.profiles().cost(term) + self.by_term.count(term);
        let anchors = question.criterion.anchors(question.namespace.as_deref(), &cost);
        let id = self.standing.vacant_key() as u32;
        anchors.iter().for_each(|&anchor| self.by_term.insert(anchor, id));
        self.ids.insert(question.clone(), id);
        self.standing.insert(Standing {
            question,
            readers: BTreeSet::new(),
            anchors,
            tally,
            members,
        });
        id
    }

    fn count(&mut self, store: &mut Store, question: &Question) -> (Tally, usize) {
        let mut tally = Tally::default();
        let records = question.tally.as_ref().map(|_| self.covered(store, question));
        for record in records.iter().flatten() {
            tally.add(question.weigh(&store.collection, record), 1);
        }
        (tally, records.map_or(0, |records| records.len()))
    }

    /// Updates the indexes, and returns every question that may cover either side of the delta.
    fn candidates(&mut self, collection: &Arc<Collection>, delta: &Delta) -> SmallVec<[u32; 8]> {
        let mut ids = SmallVec::new();
        let Some(record) = delta.new.as_ref().or(delta.old.as_ref()) else { return ids };
        let mut look_up = |term: Term<'_>| ids.extend(anchored(&self.by_term, &term, record));
        for index in &mut self.indexes {
            let id = index.keys.id;
            index.apply(collection, delta, |key| look_up(Term::Indexed(id, key)));
        }
        if !self.by_term.is_empty() {
            record.terms().for_each(&mut look_up);
            if let Some(old) = delta.old.as_ref().filter(|old| !old.same_labels_and_owners(record))
            {
                old.terms().for_each(&mut look_up);
            }
        }
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Every question that may cover a record which isn't in the store yet.
    fn concerning(&self, collection: &Arc<Collection>, record: &Arc<Record>) -> BTreeSet<u32> {
        let mut ids = BTreeSet::new();
        let mut look_up = |term: Term<'_>| ids.extend(anchored(&self.by_term, &term, record));
        for index in &self.indexes {
            for key in index.keys_of(collection, record) {
                look_up(Term::Indexed(index.keys.id, key.as_deref()));
            }
        }
        record.terms().for_each(look_up);
        ids
    }
}

/// The questions that one of a record's terms is an anchor of.
fn anchored<'a>(
    by_term: &'a Postings<Scoped>,
    term: &Term<'_>,
    record: &Record,
) -> impl Iterator<Item = u32> + use<'a> {
    let [anywhere, here] = term.scopes(record.namespace());
    by_term.get(&anywhere).chain(by_term.get(&here))
}

impl Standing {
    fn is_back_at(&self, before: Tally) -> bool {
        self.question.tally.is_some() && self.tally == before
    }

    /// Returns whether the delta changed the answer, if it bears on the question at all.
    fn apply(&mut self, collection: &Arc<Collection>, delta: &Delta) -> Option<bool> {
        let question = &self.question;
        let [old, new] = [&delta.old, &delta.new]
            .map(|side| side.as_ref().filter(|r| question.covers(collection, r)));
        let changed = match (old, new) {
            (None, None) => return None,
            _ if question.tally.is_some() => {
                let before = self.tally;
                for (record, sign) in [(old, -1), (new, 1)] {
                    record
                        .inspect(|record| self.tally.add(question.weigh(collection, record), sign));
                }
                self.members += usize::from(new.is_some());
                self.members = self.members.saturating_sub(old.is_some().into());
                self.tally != before
            }
            (Some(old), Some(new)) => collection.differs(question.column, old, new),
            _ => true,
        };
        Some(changed)
    }
}

impl Tally {
    fn add(&mut self, weight: Result<i64, Error>, sign: i8) {
        match weight {
            Ok(weight) => self.sum += i128::from(weight) * i128::from(sign),
            Err(_) => self.unreadable += isize::from(sign),
        }
    }
}
