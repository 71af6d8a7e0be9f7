//! Noticing a manifest that differs at every pass, as one with a random value or the time in it does.

use std::{collections::BTreeMap, fmt};

use super::fights::subject;
use crate::engine::{Cause, Memory};

/// How many passes in a row may change a field for no reason that shows.
const FREE_PASSES: u32 = 2;

/// By child, the fields that a pass has changed because their manifest did.
#[derive(Default)]
pub struct Rewrites(pub BTreeMap<String, Vec<String>>);

/// By child and field, how many passes in a row have changed it.
#[derive(Default)]
struct Streaks(BTreeMap<(String, String), u32>);

/// The fields of one child that never settle.
pub struct Unsteady {
    child: String,
    fields: Vec<String>,
}

impl Rewrites {
    /// Returns the children that this pass has rewritten once too often.
    pub fn after_pass(self, memory: &Memory, causes: &[Cause]) -> Vec<Unsteady> {
        let Streaks(mut before) = memory.peek(std::mem::take).unwrap_or_default();
        let is_news = |cause: &Cause| match cause {
            // A child that is rewritten answers with a change of its status.
            Cause::Change { change, own } => !own && !self.0.contains_key(&subject(change)),
            Cause::Requeue | Cause::Retry | Cause::Doubt => false,
            _ => true,
        };
        if !before.is_empty() && causes.iter().any(is_news) {
            before.clear();
        }
        let mut unsteady = Vec::new();
        for (child, mut fields) in self.0 {
            fields.retain(|field| {
                let about = (child.clone(), field.clone());
                let passes = before.get(&about).map_or(1, |passes| passes.saturating_add(1));
                memory.with(|Streaks(streaks)| streaks.insert(about, passes));
                passes > FREE_PASSES
            });
            unsteady.extend((!fields.is_empty()).then_some(Unsteady { child, fields }));
        }
        unsteady
    }
}

impl fmt::Display for Unsteady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "every pass changes {} of {}, though nothing that it reads has changed. If the manifest \
             has a random value or the time in it, use `if_absent`, or derive the value from the root",
            self.fields.join(", "),
            self.child
        )
    }
}
