//! Why a key was woken. Causes explain a pass and show up fights, but never decide whether it runs.

use std::{
    any::TypeId,
    collections::BTreeSet,
    sync::{Arc, OnceLock, Weak},
};

use crate::object::{Collection, Plain, Raw, Record, Uid, Version, marks::Marks};

/// A key keeps this many causes for its next pass, and counts the rest.
pub const KEPT: usize = 32;

#[derive(Clone)]
pub enum Cause {
    Startup,
    Retry,
    Requeue,
    Trigger,
    /// A write turned out not to have had the effect that the last pass believed.
    Doubt,
    /// A source, a namespace or a cluster came or went.
    Notice {
        object: Arc<str>,
        reason: &'static str,
    },
    /// This many changes, which were too many to keep.
    Omitted(usize),
    Change {
        change: Arc<Change>,
        own: bool,
    },
}

/// A delta, as the readers of one column see it.
pub struct Change {
    pub collection: Arc<Collection>,
    pub column: usize,
    pub old: Option<Arc<Record>>,
    pub new: Option<Arc<Record>>,
    pub since: Version,
    pub version: Version,
    /// The event itself, for its managed fields. Only the latest few are kept alive.
    pub raw: Weak<Raw>,
    /// The fields that it touched, and their managers. The first pass that it wakes works them out.
    pub words: OnceLock<(Vec<String>, BTreeSet<String>)>,
}

#[derive(Default)]
pub struct Causes {
    pub kept: Vec<Cause>,
    pub omitted: usize,
}

impl Change {
    pub fn record(&self) -> Option<&Arc<Record>> {
        self.new.as_ref().or(self.old.as_ref())
    }

    /// Whether a child has gone, or has lost a mark or a field that was applied.
    pub fn is_drift(&self) -> bool {
        self.old.is_some()
            && self.collection.columns[self.column].id() == TypeId::of::<Plain<Marks>>()
    }

    pub fn uid(&self) -> Option<&Uid> {
        self.record().map(|record| &record.uid)
    }
}

impl Causes {
    pub fn add(&mut self, cause: Cause) {
        let repeats = |kept: &Cause| match (kept, &cause) {
            (Cause::Change { change: a, .. }, Cause::Change { change: b, .. }) => Arc::ptr_eq(a, b),
            (Cause::Notice { object, reason }, Cause::Notice { object: b, reason: why }) => {
                (object, reason) == (b, why)
            }
            (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
        };
        if let Cause::Omitted(changes) = cause {
            self.omitted += changes;
        } else if self.kept.len() == KEPT {
            self.omitted += 1;
        } else if !self.kept.iter().any(repeats) {
            self.kept.push(cause);
        }
    }
}
