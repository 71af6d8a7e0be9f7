//! What the operator does when no fault is injected, and how a run can be worse.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use trueup_judge::{Census, Difference, Group, Measure, State, end_state, surplus};

use trueup_judge::Fault as FaultKind;

use super::{
    census::{census, duplicates, own_work, state},
    gap,
    rewrites::{Values, rewritten, values},
};
use crate::race::{
    effects::longest_pause,
    recording::{Ending, Recording},
};

/// The reference run, and later a second one.
pub(in crate::race) struct Baseline {
    reference: Recording,
    /// For each of those runs, and each phase.
    outcomes: Vec<Vec<Outcome>>,
}

struct Outcome {
    /// Without the duplicates that the run made by itself.
    census: Census,
    own_work: BTreeMap<(Group, Measure), usize>,
    state: State,
    values: Values,
    pause: Duration,
}

/// The subjects and fields that differed after an earlier step. They hide nothing that comes later.
#[derive(Default)]
pub(in crate::race) struct Known(HashSet<(String, Option<String>)>);

impl Known {
    pub fn extend(&mut self, differences: &[Difference]) {
        self.0.extend(differences.iter().map(Self::key));
    }

    fn has(&self, difference: &Difference) -> bool {
        self.0.contains(&Self::key(difference))
            || difference.field().is_some() && self.0.contains(&(difference.subject(), None))
    }

    fn key(difference: &Difference) -> (String, Option<String>) {
        (difference.subject(), difference.field().map(Into::into))
    }
}

impl Baseline {
    pub fn new(reference: Recording) -> Self {
        Self { outcomes: vec![outcomes(&reference)], reference }
    }

    /// Whatever `control` did is acceptable too, and a field in which it differs may have any value.
    pub fn widen(&mut self, control: &Recording) {
        self.outcomes.push(outcomes(control));
    }

    pub fn is_confirmed(&self) -> bool {
        self.outcomes.len() > 1
    }

    /// Whether the second run went on after a longer pause than the reference saw, to do more.
    pub fn was_cut_off(&self, quiet: Duration) -> bool {
        let [reference, control] = &self.outcomes[..] else { return false };
        reference.iter().zip(control).any(|(short, long)| {
            let does_more =
                |(work, count)| short.own_work.get(work).is_none_or(|done| done < count);
            long.pause > short.pause.max(quiet) && long.own_work.iter().any(does_more)
        })
    }

    /// Whether `recording` has more of something than it should, at the end of any phase.
    pub fn has_surplus(&self, recording: &Recording) -> bool {
        self.judge(recording)
            .iter()
            .flat_map(|(_, differences)| differences)
            .any(Difference::is_surplus)
    }

    pub fn reference(&self) -> &Recording {
        &self.reference
    }

    /// The longest that the operator has paused in the middle of this phase's work.
    pub fn pause(&self, phase: usize) -> Duration {
        self.at(phase, |outcome| outcome.pause).into_iter().max().unwrap_or_default()
    }

    /// Each phase in which `recording` is worse in some new way, and how.
    pub fn judge(&self, recording: &Recording) -> Vec<(usize, Vec<Difference>)> {
        if let Some(casualties) = recording.casualties.clone() {
            return Vec::from_iter(
                (!casualties.is_empty()).then(|| (recording.phases.len() - 1, casualties)),
            );
        }
        let mut known = Known::default();
        let judged = (0..recording.phases.len()).filter_map(|phase| {
            let mut differences = self.differences(recording, phase, &known);
            let replaced =
                rewritten(&values(recording, phase), &self.at(phase, |outcome| &outcome.values));
            differences.extend(replaced.into_iter().filter(|difference| !known.has(difference)));
            known.extend(&differences);
            (!differences.is_empty()).then_some((phase, differences))
        });
        judged.collect()
    }

    /// How the counts and the state of `recording` are worse at the end of `phase`.
    pub fn differences(
        &self,
        recording: &Recording,
        phase: usize,
        known: &Known,
    ) -> Vec<Difference> {
        let counts = census(recording, phase, &HashSet::new());
        let mut differences = self.surplus(recording, phase, &counts);
        differences.retain(|difference| !known.has(difference));
        if differences.is_empty() {
            differences = match recording.phases[phase].ending {
                Ending::Quiet => self.at_rest(recording, phase, &counts),
                Ending::Busy => vec![Difference::NeverQuiet],
                Ending::Missed => Vec::new(),
            };
            differences.retain(|difference| !known.has(difference));
        }
        differences
    }

    fn surplus(&self, recording: &Recording, phase: usize, counts: &Census) -> Vec<Difference> {
        let mut differences = surplus(counts, &self.at(phase, |outcome| &outcome.census));
        // Any operator passes an old spec on for a moment, and Kubernetes' own controllers follow it.
        if matches!(recording.fault, Some(FaultKind::StaleServer | FaultKind::MissedState)) {
            let usual = self.at(phase, |outcome| &outcome.own_work);
            let mut work = own_work(recording, phase);
            work.retain(|key, count| {
                usual.iter().all(|usual| usual.get(key).is_none_or(|usual| *count > *usual))
            });
            differences.retain(|difference| {
                work.keys().any(|(group, _)| group.to_string() == difference.subject())
            });
        }
        differences
    }

    fn at_rest(&self, recording: &Recording, phase: usize, counts: &Census) -> Vec<Difference> {
        let mut differences =
            end_state(&state(recording, phase), &self.at(phase, |outcome| &outcome.state));
        excuse_passing_conditions(&mut differences);
        let undone =
            match recording.phases[..phase].iter().position(|phase| phase.ending == Ending::Missed)
            {
                Some(missed) => {
                    gap::excuse(&mut differences, [recording, &self.reference], phase);
                    gap::kept_claims(recording, &self.reference, missed, phase)
                }
                None => self.undone(phase, counts),
            };
        let told = HashSet::<_>::from_iter(differences.iter().map(Difference::subject));
        differences.extend(undone.into_iter().filter(|undone| !told.contains(&undone.subject())));
        differences
    }

    /// Work that leaves no trace in the end, such as a restart of each pod or a Job that is cleared away.
    fn undone(&self, phase: usize, counts: &Census) -> Vec<Difference> {
        let short = |(group, measure): &(Group, Measure)| {
            let count = |census: &Census| census.get(group).map_or(0, |count| count.of(*measure));
            let (found, usual) = (count(counts), self.at(phase, |outcome| count(&outcome.census)));
            let expected = usual[0];
            (found < expected && usual.iter().all(|usual| *usual == expected)).then(|| {
                Difference::Undone { group: group.clone(), measure: *measure, found, expected }
            })
        };
        self.outcomes[0][phase].own_work.keys().filter_map(short).collect()
    }

    fn at<'a, T>(&'a self, phase: usize, part: impl Fn(&'a Outcome) -> T) -> Vec<T> {
        self.outcomes.iter().map(|run| part(&run[phase])).collect()
    }
}

/// A condition that was true for a moment is left false in a run that saw that moment, and absent in
/// one that didn't.
fn excuse_passing_conditions(differences: &mut Vec<Difference>) {
    let passing = Vec::from_iter(differences.iter().filter_map(|difference| match difference {
        Difference::EndState { subject, what, found, expected }
            if matches!([&**found, expected], ["unset", "False"] | ["False", "unset"]) =>
        {
            Some((subject.clone(), what.strip_suffix("].status")?.to_owned() + "]"))
        }
        _ => None,
    }));
    differences.retain(|difference| {
        !passing.iter().any(|(subject, condition)| {
            difference.subject() == *subject
                && difference.field().is_some_and(|field| field.starts_with(condition))
        })
    });
}

fn outcomes(recording: &Recording) -> Vec<Outcome> {
    let duplicates = duplicates(recording);
    let outcome = |phase| Outcome {
        census: census(recording, phase, &duplicates),
        own_work: own_work(recording, phase),
        state: state(recording, phase),
        values: values(recording, phase),
        pause: longest_pause(recording, phase),
    };
    (0..recording.phases.len()).map(outcome).collect()
}
