//! Decoding ahead of a step, so that the step doesn't hold the engine's lock for it.
//!
//! A lazy column notes what each function makes of an object. So a step that would apply functions
//! to many objects finds the results waiting, if they were applied outside the lock first. Nothing
//! depends on that but the time.

use std::{
    any::TypeId,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use smol_str::SmolStr;

use super::{Function, Question, Readers};
use crate::{
    engine::Store,
    object::{Collection, Record},
};

/// Which objects a tally covers can depend on their index keys, so those come first.
#[derive(Clone, Copy)]
pub enum Stage {
    Keys,
    Weights,
}

/// One object, and the functions to apply to it.
pub struct Chore {
    collection: Arc<Collection>,
    record: Arc<Record>,
    jobs: Arc<[(usize, Job)]>,
}

enum Job {
    Keys(Function<Vec<SmolStr>>),
    Weight(Function<i64>),
    Guess(Arc<Companion>),
}

/// The functions of lazy columns' tallies, and which of them have been asked of the same objects.
#[derive(Default)]
pub struct Habits {
    functions: Vec<Function<i64>>,
    companions: Vec<Arc<Companion>>,
}

/// A tally that has followed another over the same objects, and so is likely to again. Applying it
/// while they are decoded for the first saves decoding them twice.
struct Companion {
    after: TypeId,
    weight: Function<i64>,
    /// It may be meant for other objects only, so it isn't guessed at again.
    has_failed: AtomicBool,
}

impl Stage {
    pub const ALL: [Self; 2] = [Self::Keys, Self::Weights];
}

impl Chore {
    fn new(store: &Store, record: Arc<Record>, jobs: Arc<[(usize, Job)]>) -> Self {
        Self { collection: store.collection.clone(), record, jobs }
    }

    /// A failure is met again, and reported, by the step itself.
    pub fn run(self) {
        let Self { collection, record, jobs } = &self;
        for (column, job) in jobs.iter() {
            match job {
                Job::Keys(keys) => _ = keys.apply(collection, *column, record),
                Job::Weight(weight) => _ = weight.apply(collection, *column, record),
                Job::Guess(guess) => {
                    if !guess.has_failed.load(Relaxed)
                        && collection.is_known_to_fit(*column, record)
                        && guess.weight.apply(collection, *column, record).is_err()
                    {
                        guess.has_failed.store(true, Relaxed);
                    }
                }
            }
        }
        for &(column, _) in jobs.iter() {
            collection.columns[column].close(&record.cells[column]);
        }
    }
}

impl Readers {
    /// What the first asking of a question about a lazy column would do.
    pub fn before_asking(
        &mut self,
        store: &mut Store,
        question: &Question,
        stage: Stage,
    ) -> Vec<Chore> {
        let column = question.column;
        let (jobs, records): (Arc<[_]>, _) = match (stage, &question.tally) {
            _ if self.ids.contains_key(question) => return Vec::new(),
            (Stage::Weights, None) => return Vec::new(),
            (Stage::Keys, _) => {
                let indexes = question.criterion.indexes().into_iter();
                let missing = indexes.filter(|keys| self.index(column, keys).is_none());
                let jobs = Arc::from_iter(missing.map(|keys| (column, Job::Keys(keys.clone()))));
                let records = store.records().take_while(|_| !jobs.is_empty());
                let records = records.map(|(_, record)| record.clone()).collect();
                (jobs, records)
            }
            (Stage::Weights, Some(weight)) => {
                self.learn(question, weight);
                let companions = self.habits.companions.iter().filter(|it| it.after == weight.id);
                let jobs = [Job::Weight(weight.clone())].into_iter();
                let jobs = jobs.chain(companions.cloned().map(Job::Guess));
                (jobs.map(|job| (column, job)).collect(), self.covered(store, question))
            }
        };
        records.into_iter().map(|record| Chore::new(store, record, jobs.clone())).collect()
    }

    /// What applying the differences that a list has found would do, in lazy columns.
    pub fn before_ending_list(&self, store: &Store, stage: Stage) -> Vec<Chore> {
        let collection = &store.collection;
        let is_lazy = |column: usize| collection.columns[column].is_lazy();
        let indexes = self.indexes.iter().filter(|index| is_lazy(index.column));
        let keys = Arc::from_iter(indexes.map(|it| (it.column, Job::Keys(it.keys.clone()))));
        let weights = |record: &Arc<Record>| {
            let ids = self.concerning(collection, record).into_iter();
            let questions = ids.map(|id| &self.get(id).question);
            let covering =
                questions.filter(|it| is_lazy(it.column) && it.covers(collection, record));
            covering.filter_map(|it| Some((it.column, Job::Weight(it.tally.clone()?)))).collect()
        };
        let chore = |record: &Record| {
            let record = Arc::new(record.clone());
            let jobs = if let Stage::Keys = stage { keys.clone() } else { weights(&record) };
            Chore::new(store, record, jobs)
        };
        let has_lazy = (0..collection.columns.len()).any(is_lazy);
        store.relisted().iter().take_while(|_| has_lazy).map(chore).collect()
    }

    /// Notes which tallies already stand over the objects of a new one.
    fn learn(&mut self, question: &Question, weight: &Function<i64>) {
        let Habits { functions, companions } = &mut self.habits;
        for earlier in functions.iter() {
            let (after, tally) = (earlier.id, Some(earlier.clone()));
            if !companions.iter().any(|it| it.after == after && it.weight == *weight)
                && self.ids.contains_key(&Question { tally, ..question.clone() })
            {
                let (weight, has_failed) = (weight.clone(), false.into());
                companions.push(Arc::new(Companion { after, weight, has_failed }));
            }
        }
        if !functions.contains(weight) {
            functions.push(weight.clone());
        }
    }
}
