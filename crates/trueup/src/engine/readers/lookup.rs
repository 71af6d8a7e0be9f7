//! Finding the objects that a question covers, without a scan.

use std::sync::Arc;

use smol_str::SmolStr;

use super::{Criterion, Function, Index, Question, Readers};
use crate::{Error, engine::Store, object::Record};

impl Readers {
    /// Answers a question that no key depends on.
    pub fn peek(
        &mut self,
        store: &mut Store,
        question: &Question,
    ) -> Result<Vec<Arc<Record>>, Error> {
        let records = self.covered(store, question);
        records
            .iter()
            .try_for_each(|record| question.weigh(&store.collection, record).map(drop))?;
        Ok(records)
    }

    pub(super) fn build_indexes(&mut self, store: &mut Store, question: &Question) {
        question.criterion.label_keys(&mut |key| store.index_label(key));
        for keys in question.criterion.indexes() {
            if self.index(question.column, keys).is_none() {
                self.indexes.push(Index::build(store, question.column, keys.clone()));
            }
        }
    }

    pub(super) fn covered(&mut self, store: &mut Store, question: &Question) -> Vec<Arc<Record>> {
        self.build_indexes(store, question);
        let mut records = self.under(store, question, &question.criterion);
        if let Criterion::Both(_) | Criterion::Either(_) = question.criterion {
            records.sort_unstable_by_key(Arc::as_ptr);
            records.dedup_by_key(|record| Arc::as_ptr(record));
            records.retain(|record| question.covers(&store.collection, record));
        }
        records
    }

    /// For a combination, this may have more than it admits, and some twice.
    fn under(&self, store: &Store, question: &Question, part: &Criterion) -> Vec<Arc<Record>> {
        let namespace = question.namespace.as_deref();
        match part {
            Criterion::Name(name) => {
                store.get(namespace.unwrap_or_default(), name).into_iter().cloned().collect()
            }
            Criterion::Index { keys, key, .. } => {
                let index = self.index(question.column, keys).into_iter();
                let records = index
                    .flat_map(|index| index.under(key))
                    .filter_map(|entry| store.record(entry));
                records.filter(|record| question.is_in_scope(&record.profile)).cloned().collect()
            }
            Criterion::Controller(..) | Criterion::Labels(_) => {
                let profiles = store.profiles();
                let anchors = part.anchors(namespace, &|term| profiles.cost(term));
                let is_wanted = |record: &Arc<Record>| {
                    question.is_in_scope(&record.profile) && part.admits_metadata(record)
                };
                let entries =
                    profiles.under(&anchors, |entry| store.record(entry).is_some_and(is_wanted));
                entries.into_iter().filter_map(|entry| store.record(entry)).cloned().collect()
            }
            // An index key is taken to be narrower than a selector.
            Criterion::Both(parts) => {
                self.under(store, question, &parts[usize::from(parts[0].indexes().is_empty())])
            }
            Criterion::Either(parts) => {
                parts.iter().flat_map(|part| self.under(store, question, part)).collect()
            }
        }
    }

    pub(super) fn index(&self, column: usize, keys: &Function<Vec<SmolStr>>) -> Option<&Index> {
        self.indexes.iter().find(|index| index.column == column && index.keys == *keys)
    }
}
