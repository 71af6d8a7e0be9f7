//! What a read asks, and which objects bear on the answer.

use std::{
    any::TypeId,
    fmt,
    hash::{Hash, Hasher},
    panic::AssertUnwindSafe,
    sync::Arc,
};

use smol_str::SmolStr;

use crate::{
    Error, Selector,
    engine::postings::{Scoped, Term},
    object::{Cell, Collection, Profile, Record, Uid},
    types::{error::describe_panic, selector::Requirement},
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    pub column: usize,
    /// `None` is all namespaces.
    pub namespace: Option<SmolStr>,
    pub criterion: Criterion,
    /// With this, the answer is the sum of the objects' weights rather than the objects.
    pub tally: Option<Function<i64>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Criterion {
    Name(SmolStr),
    Controller(Uid),
    Labels(Selector),
    Index { name: &'static str, keys: Function<Vec<SmolStr>>, key: SmolStr },
}

/// A user's function of one object.
pub struct Function<T> {
    pub id: TypeId,
    pub call: Arc<Call<T>>,
}

type Call<T> = dyn Fn(&Arc<Collection>, &Arc<Record>, Cell) -> Option<T> + Send + Sync;

impl Question {
    /// Whether `record` bears on the answer. One whose index keys are unknown may, so it does.
    pub fn covers(&self, collection: &Arc<Collection>, record: &Arc<Record>) -> bool {
        self.covers_profile(&record.profile)
            && match &self.criterion {
                Criterion::Name(name) => *record.name == **name,
                Criterion::Index { keys, key, .. } => keys
                    .apply(collection, self.column, record)
                    .map_or(true, |keys| keys.contains(key)),
                Criterion::Controller(_) | Criterion::Labels(_) => true,
            }
    }

    pub fn covers_profile(&self, profile: &Profile) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == profile.namespace)
            && match &self.criterion {
                Criterion::Controller(uid) => profile.controller() == Some(uid),
                Criterion::Labels(selector) => selector.matches_with(|key| profile.label(key)),
                Criterion::Name(_) | Criterion::Index { .. } => true,
            }
    }

    /// What a covered record adds to a tally, or why the question has no answer while it stands.
    pub fn weigh(&self, collection: &Arc<Collection>, record: &Arc<Record>) -> Result<i64, Error> {
        if let Criterion::Index { keys, .. } = &self.criterion {
            keys.apply(collection, self.column, record)?;
        }
        self.tally.as_ref().map_or(Ok(0), |weight| weight.apply(collection, self.column, record))
    }

    /// Terms of which every covered object has at least one. Of a selector's requirements, the
    /// one with the lowest `cost` is taken.
    pub fn anchors(&self, cost: impl Fn(&Scoped) -> usize) -> Vec<Scoped> {
        let scope = |term: Term<'_>| term.within(self.namespace.as_deref());
        match &self.criterion {
            Criterion::Name(name) => vec![scope(Term::Name(name))],
            Criterion::Controller(uid) => vec![scope(Term::Controller(uid))],
            Criterion::Index { keys, key, .. } => {
                vec![scope(Term::Indexed(keys.id, Some(key))), scope(Term::Indexed(keys.id, None))]
            }
            Criterion::Labels(selector) => {
                let terms = |Requirement { key, values, .. }: &Requirement| match &values[..] {
                    [] => vec![scope(Term::HasLabel(key))],
                    values => values.iter().map(|value| scope(Term::Label(key, value))).collect(),
                };
                let positive =
                    selector.requirements().iter().filter(|requirement| !requirement.negated);
                let cheapest =
                    positive.map(terms).min_by_key(|terms| terms.iter().map(&cost).sum::<usize>());
                cheapest.unwrap_or_else(|| vec![scope(Term::Anything)])
            }
        }
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.tally.is_some() { "tally of " } else { "" })?;
        match &self.criterion {
            Criterion::Name(name) => write!(f, "the one named {name}"),
            Criterion::Controller(_) => write!(f, "those it owns"),
            Criterion::Labels(selector) if selector.selects_all() => write!(f, "all"),
            Criterion::Labels(selector) => write!(f, "those matching {selector}"),
            Criterion::Index { name, key, .. } => write!(f, "those with {name} {key}"),
        }
    }
}

impl<T> Function<T> {
    /// The function runs while the engine is locked, so its panic must stop here.
    pub fn apply(
        &self,
        collection: &Arc<Collection>,
        column: usize,
        record: &Arc<Record>,
    ) -> Result<T, Error> {
        let view = collection.view(column, record)?;
        match std::panic::catch_unwind(AssertUnwindSafe(|| (self.call)(collection, record, view))) {
            Ok(Some(value)) => Ok(value),
            Ok(None) => Err(collection.unreadable(record, "it is kept as another view".into())),
            Err(panic) => Err(collection.unreadable(record, describe_panic(&*panic))),
        }
    }
}

impl<T> Clone for Function<T> {
    fn clone(&self) -> Self {
        Self { id: self.id, call: self.call.clone() }
    }
}

impl<T> PartialEq for Function<T> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl<T> Eq for Function<T> {}

impl<T> Hash for Function<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}
