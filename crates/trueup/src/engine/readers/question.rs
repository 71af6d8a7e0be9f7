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
    engine::store::postings::{Scoped, Term},
    object::{Cell, Collection, Notable, Profile, Record, Uid},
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
    /// The root with this uid controls it, or nobody does and its marks name that root.
    Controller(Uid, SmolStr),
    Labels(Selector),
    Index {
        name: &'static str,
        keys: Function<Vec<SmolStr>>,
        key: SmolStr,
    },
    Both(Arc<[Criterion; 2]>),
    Either(Arc<[Criterion; 2]>),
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
        self.is_in_scope(&record.profile)
            && self.criterion.admits(collection, self.column, record).unwrap_or(true)
    }

    pub fn is_in_scope(&self, profile: &Profile) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == profile.namespace)
    }

    /// What a covered record adds to a tally, or why the question has no answer while it stands.
    pub fn weigh(&self, collection: &Arc<Collection>, record: &Arc<Record>) -> Result<i64, Error> {
        if !matches!(self.criterion, Criterion::Controller(..) | Criterion::Labels(_)) {
            self.criterion.admits(collection, self.column, record)?;
        }
        self.tally.as_ref().map_or(Ok(0), |weight| weight.apply(collection, self.column, record))
    }
}

impl Criterion {
    /// Fails if that depends on index keys which are unknown.
    fn admits(
        &self,
        collection: &Arc<Collection>,
        column: usize,
        record: &Arc<Record>,
    ) -> Result<bool, Error> {
        match self {
            Self::Name(name) => Ok(record.name() == name),
            Self::Controller(..) | Self::Labels(_) => Ok(self.admits_metadata(record)),
            Self::Index { keys, key, .. } => {
                Ok(keys.apply(collection, column, record)?.contains(key))
            }
            Self::Both(parts) | Self::Either(parts) => {
                let decisive = matches!(self, Self::Either(_));
                match parts.each_ref().map(|part| part.admits(collection, column, record)) {
                    [Ok(verdict), _] | [_, Ok(verdict)] if verdict == decisive => Ok(decisive),
                    [first, second] => first.and(second),
                }
            }
        }
    }

    /// `false` only if no object with these labels and owners is admitted.
    pub fn admits_metadata(&self, record: &Record) -> bool {
        match self {
            Self::Controller(uid, name) => {
                record.profile.controller() == Some(uid)
                    || record.profile.root.as_ref() == Some(name)
            }
            Self::Labels(selector) => selector.matches_with(|key| record.label(key)),
            _ => true,
        }
    }

    /// Calls `each` with the keys of the labels that can be anchors.
    pub fn label_keys(&self, each: &mut impl FnMut(&str)) {
        match self {
            Self::Labels(selector) => {
                selector
                    .requirements()
                    .iter()
                    .filter(|it| !it.negated)
                    .for_each(|it| each(&it.key));
            }
            Self::Both(parts) | Self::Either(parts) => {
                parts.iter().for_each(|part| part.label_keys(each))
            }
            _ => {}
        }
    }

    /// The functions of the indexes that it needs.
    pub fn indexes(&self) -> Vec<&Function<Vec<SmolStr>>> {
        match self {
            Self::Index { keys, .. } => vec![keys],
            Self::Both(parts) | Self::Either(parts) => {
                parts.iter().flat_map(Self::indexes).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Terms of which every admitted object has at least one. Of several requirements, the one
    /// with the lowest `cost` is taken.
    pub fn anchors(&self, namespace: Option<&str>, cost: &dyn Fn(&Scoped) -> usize) -> Vec<Scoped> {
        let scope = |term: Term<'_>| term.within(namespace);
        let cheapest = |choices: &mut dyn Iterator<Item = Vec<Scoped>>| {
            let cheapest = choices.min_by_key(|terms| terms.iter().map(cost).sum::<usize>());
            cheapest.unwrap_or_else(|| vec![scope(Term::Anything)])
        };
        let of_part = |part: &Self| part.anchors(namespace, cost);
        match self {
            Self::Name(name) => vec![scope(Term::Name(name))],
            Self::Controller(uid, name) => {
                vec![scope(Term::Controller(uid)), scope(Term::Root(name))]
            }
            Self::Index { keys, key, .. } => {
                vec![scope(Term::Indexed(keys.id, Some(key))), scope(Term::Indexed(keys.id, None))]
            }
            Self::Labels(selector) => {
                let terms = |Requirement { key, values, .. }: &Requirement| match &values[..] {
                    [] => vec![scope(Term::HasLabel(key))],
                    values => values.iter().map(|value| scope(Term::Label(key, value))).collect(),
                };
                let requirements = selector.requirements().iter();
                cheapest(&mut requirements.filter(|requirement| !requirement.negated).map(terms))
            }
            Self::Both(parts) => cheapest(&mut parts.iter().map(of_part)),
            Self::Either(parts) => parts.iter().flat_map(of_part).collect(),
        }
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.tally.is_some() { "tally of " } else { "" }, self.criterion)
    }
}

impl fmt::Display for Criterion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "the one named {name}"),
            Self::Controller(..) => write!(f, "those it owns"),
            Self::Labels(selector) if selector.selects_all() => write!(f, "all"),
            Self::Labels(selector) => write!(f, "those matching {selector}"),
            Self::Index { name, key, .. } => write!(f, "those with {name} {key}"),
            Self::Both(parts) => write!(f, "({} among {})", parts[0], parts[1]),
            Self::Either(parts) => write!(f, "({} or {})", parts[0], parts[1]),
        }
    }
}

impl<T: Notable> Function<T> {
    /// The function runs while the engine is locked, so its panic must stop here.
    pub fn apply(
        &self,
        collection: &Arc<Collection>,
        column: usize,
        record: &Arc<Record>,
    ) -> Result<T, Error> {
        let notes = collection.columns[column].notes(&record.cells[column]);
        if let Some(value) = notes.and_then(|notes| notes.lock().get(self.id)) {
            return Ok(value);
        }
        let view = collection.view(column, record)?;
        match std::panic::catch_unwind(AssertUnwindSafe(|| (self.call)(collection, record, view))) {
            Ok(Some(value)) => {
                notes.inspect(|notes| notes.lock().add(self.id, &value));
                Ok(value)
            }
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
