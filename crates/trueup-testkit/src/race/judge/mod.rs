//! Deciding whether a run differs from the reference in a way that matters.

mod census;
mod story;

use std::collections::HashSet;

use trueup_judge::{Census, Count, Difference, Group, State, end_state, surplus};

use self::census::{census, duplicates, state};
pub(super) use self::story::{describe_call, tell};
use super::recording::{Phase, Recording};
use crate::Change;

/// What the operator does when no fault is injected: the reference run, and later a second one.
pub(super) struct Baseline {
    reference: Recording,
    /// For each of those runs, and each phase. Duplicates that a run made by itself are left out.
    outcomes: Vec<Vec<(Census, State)>>,
}

impl Baseline {
    pub fn new(reference: Recording) -> Self {
        Self { outcomes: vec![outcomes(&reference)], reference }
    }

    /// Whatever `control` did is acceptable too, and a field in which it differs is never compared.
    pub fn widen(&mut self, control: &Recording) {
        self.outcomes.push(outcomes(control));
    }

    pub fn is_confirmed(&self) -> bool {
        self.outcomes.len() > 1
    }

    pub fn reference(&self) -> &Recording {
        &self.reference
    }

    /// The first phase in which `recording` is worse, and how.
    pub fn judge(&self, recording: &Recording) -> Option<(usize, Vec<Difference>)> {
        first_phase(recording, |phase| self.differences(recording, phase))
    }

    /// How `recording` is worse at the end of `phase`. Doing less to reach the same state is no worse.
    pub fn differences(&self, recording: &Recording, phase: usize) -> Vec<Difference> {
        let (censuses, states): (Vec<_>, Vec<_>) =
            self.outcomes.iter().map(|run| (&run[phase].0, &run[phase].1)).unzip();
        let surplus = surplus(&census(recording, phase, &HashSet::new()), &censuses);
        match surplus[..] {
            [] if recording.phases[phase].went_quiet => {
                end_state(&state(recording, phase), &states)
            }
            [] => vec![Difference::NeverQuiet],
            _ => surplus,
        }
    }
}

/// The first phase in which a run made duplicates that are plain without a baseline.
pub(super) fn judge_alone(recording: &Recording) -> Option<(usize, Vec<Difference>)> {
    let duplicates = duplicates(recording);
    first_phase(recording, |phase| {
        surplus(
            &census(recording, phase, &HashSet::new()),
            &[&census(recording, phase, &duplicates)],
        )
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

fn first_phase(
    recording: &Recording,
    differences: impl Fn(usize) -> Vec<Difference>,
) -> Option<(usize, Vec<Difference>)> {
    (0..recording.phases.len())
        .map(|phase| (phase, differences(phase)))
        .find(|(_, found)| !found.is_empty())
}

fn outcomes(recording: &Recording) -> Vec<(Census, State)> {
    let duplicates = duplicates(recording);
    (0..recording.phases.len())
        .map(|phase| (census(recording, phase, &duplicates), state(recording, phase)))
        .collect()
}
