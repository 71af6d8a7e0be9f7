//! Deciding whether a run differs from the reference in a way that matters.

mod baseline;
mod census;
mod gap;
mod rewrites;
mod story;

use std::collections::HashSet;

use trueup_judge::{Count, Difference, Group, surplus};

use self::census::{census, duplicates};
pub(super) use self::{
    baseline::{Baseline, Known},
    story::{describe_call, tell},
};
use super::recording::{Phase, Recording};
use crate::Change;

/// The first phase in which a run made duplicates that are plain without a baseline.
pub(super) fn judge_alone(recording: &Recording) -> Option<(usize, Vec<Difference>)> {
    let duplicates = duplicates(recording);
    (0..recording.phases.len()).find_map(|phase| {
        let [made, wanted] =
            [&HashSet::new(), &duplicates].map(|excluded| census(recording, phase, excluded));
        Some((phase, surplus(&made, &[&wanted]))).filter(|(_, differences)| !differences.is_empty())
    })
}

/// Of two runs with no fault, the one that made more objects for the same step, and in which phase.
pub(super) fn judge_pair<'a>(
    reference: &'a Recording,
    control: &'a Recording,
) -> Option<(&'a Recording, (usize, Vec<Difference>))> {
    for phase in 0..reference.phases.len() {
        let Phase { versions, until_first_quiet, .. } = &control.phases[phase];
        // An operator that was only pausing, or that answers a nudge with objects, proves nothing.
        let mut later = control.changes_in(until_first_quiet.end..versions.end);
        if later.any(|stored| stored.change == Change::Created) {
            return None;
        }
        for (more, fewer) in [(reference, control), (control, reference)] {
            let [made, expected] =
                [more, fewer].map(|recording| census(recording, phase, &HashSet::new()));
            let outnumbers = |(group, count): &(Group, Count)| {
                expected.get(group).is_some_and(|other| count.live > other.live)
            };
            let differences = surplus(&made.into_iter().filter(outnumbers).collect(), &[&expected]);
            if !differences.is_empty() {
                return Some((more, (phase, differences)));
            }
        }
    }
    None
}
