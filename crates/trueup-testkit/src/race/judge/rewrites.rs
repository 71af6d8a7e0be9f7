//! Random values that the operator writes twice. An end state can't show them: no two runs agree.

use std::collections::{BTreeMap, BTreeSet};

use trueup_judge::{Difference, subject_of};

use crate::race::{effects::fields, recording::Recording};

/// What the operator has put in each field, by subject and path.
pub(super) type Values = BTreeMap<(String, String), Written>;

#[derive(Default)]
pub(super) struct Written {
    values: BTreeSet<String>,
    is_replaced: bool,
}

pub(super) fn values(recording: &Recording, phase: usize) -> Values {
    let uids = recording.changes.iter().map(|stored| stored.judged().uid().to_owned());
    let (scrubber, mut values) = (recording.scrubber().knowing(uids.collect()), Values::new());
    for (_, before, stored) in recording.authored(&(0..recording.phases[phase].versions.end)) {
        let subject = subject_of(stored.judged(), &recording.applied);
        let before = before.map(|before| fields(&scrubber, before)).unwrap_or_default();
        for (path, now) in fields(&scrubber, stored) {
            let is_lost = |old: &String| !old.is_empty() && !now.contains(old);
            let is_replaced = before.get(&path).is_some_and(|old| old.iter().any(is_lost));
            let written = values.entry((subject.clone(), path)).or_default();
            written.is_replaced |= is_replaced;
            written.values.extend(now);
        }
    }
    values
}

/// The fields that `found` replaces and no baseline does, and in which no two runs share all values.
pub(super) fn rewritten(found: &Values, baselines: &[&Values]) -> Vec<Difference> {
    let is_rewritten = |(key, written): &(&(String, String), &Written)| {
        let Some(usual) =
            baselines.iter().map(|values| values.get(*key)).collect::<Option<Vec<_>>>()
        else {
            return false;
        };
        let is_random = usual.iter().all(|usual| !usual.values.is_subset(&written.values))
            && usual.windows(2).all(|pair| pair[0].values != pair[1].values);
        written.is_replaced
            && is_random
            && usual.iter().all(|usual| !usual.is_replaced)
            && !written.values.iter().all(|value| is_reading(value, &key.1))
    };
    let difference = |((subject, what), _): (&(String, String), _)| Difference::Rewritten {
        subject: subject.clone(),
        what: what.clone(),
    };
    found.iter().filter(is_rewritten).map(difference).collect()
}

/// Whether it is read from a clock or a counter: a Unix time, or a plain number in the status.
fn is_reading(value: &str, path: &str) -> bool {
    let is_unix_time = matches!(value.len(), 10 | 13 | 16 | 19) && value.starts_with(['1', '2']);
    value.parse::<u64>().is_ok() && (is_unix_time || path.starts_with("status."))
}
