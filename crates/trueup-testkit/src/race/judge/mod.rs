//! Deciding whether a run differs from the reference in a way that matters.

mod census;
mod state;
mod story;

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
};

use kube::ResourceExt;

pub(super) use self::story::{describe_call, tell};
use self::{
    census::{Census, Count, Group, census, duplicates},
    state::{State, Subject, state},
};
use super::{
    run::{Phase, Stored, Tape},
    secrets::HIDDEN,
};
use crate::Change;

/// What the operator does when no fault is injected: the reference run, and later a second one.
pub(super) struct Baseline {
    reference: Tape,
    /// For each of those runs, and each phase. Duplicates that a run made by itself are left out.
    outcomes: Vec<Vec<(Census, State)>>,
}

/// One way in which a run is worse than the baseline.
#[derive(Clone, Debug)]
pub(super) enum Difference {
    Surplus { group: Group, measure: Measure, found: usize, expected: usize },
    EndState { subject: String, what: String, found: String, expected: String },
    NeverQuiet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Measure {
    Created,
    Deleted,
    Peak,
}

impl Baseline {
    pub fn new(reference: Tape) -> Self {
        Self { outcomes: vec![outcomes(&reference)], reference }
    }

    /// Whatever `control` did is acceptable too, and a field in which it differs is never compared.
    pub fn widen(&mut self, control: &Tape) {
        self.outcomes.push(outcomes(control));
    }

    pub fn is_confirmed(&self) -> bool {
        self.outcomes.len() > 1
    }

    pub fn reference(&self) -> &Tape {
        &self.reference
    }

    /// The first phase in which `tape` is worse, and how.
    pub fn judge(&self, tape: &Tape) -> Option<(usize, Vec<Difference>)> {
        first_phase(tape, |phase| self.differences(tape, phase))
    }

    /// How `tape` is worse at the end of `phase`. Doing less to reach the same state is no worse.
    pub fn differences(&self, tape: &Tape, phase: usize) -> Vec<Difference> {
        let (censuses, states): (Vec<_>, Vec<_>) =
            self.outcomes.iter().map(|run| (&run[phase].0, &run[phase].1)).unzip();
        let surplus = surplus(&census(tape, phase, &HashSet::new()), &censuses);
        match surplus[..] {
            [] if tape.phases[phase].went_quiet => end_state(&state(tape, phase), &states),
            [] => vec![Difference::NeverQuiet],
            _ => surplus,
        }
    }
}

/// The first phase in which a run made duplicates that are plain without a baseline.
pub(super) fn judge_alone(tape: &Tape) -> Option<(usize, Vec<Difference>)> {
    let duplicates = duplicates(tape);
    first_phase(tape, |phase| {
        surplus(&census(tape, phase, &HashSet::new()), &[&census(tape, phase, &duplicates)])
    })
}

/// Of two runs with no fault, the one that made more objects for the same step, and in which phase.
pub(super) fn judge_pair<'a>(
    reference: &'a Tape,
    control: &'a Tape,
) -> Option<(&'a Tape, (usize, Vec<Difference>))> {
    for phase in 0..reference.phases.len() {
        let Phase { versions, first_stint, .. } = &control.phases[phase];
        // An operator that was only pausing, or that answers a nudge with objects, proves nothing.
        let mut later = control.changes_in(first_stint.end..versions.end);
        if later.any(|stored| stored.change == Change::Created) {
            return None;
        }
        for (more, fewer) in [(reference, control), (control, reference)] {
            let [made, expected] = [more, fewer].map(|tape| census(tape, phase, &HashSet::new()));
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

/// Such as `Pod web-x7k2p`, or `Pod shop/web-x7k2p` outside the default namespace.
pub(super) fn label(stored: &Stored) -> String {
    format!(
        "{} {}",
        stored.resource.kind,
        qualified(&stored.object.namespace().unwrap_or_default(), &stored.object.name_any())
    )
}

pub(super) fn qualified(namespace: &str, name: &str) -> String {
    if matches!(namespace, "" | "default") { name.into() } else { format!("{namespace}/{name}") }
}

impl Difference {
    pub fn is_surplus(&self) -> bool {
        matches!(self, Self::Surplus { .. })
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Surplus { group, measure, found, expected } => {
                let how = match measure {
                    Measure::Created => "created",
                    Measure::Deleted => "deleted",
                    Measure::Peak => "alive at once",
                };
                write!(f, "{group}: {found} {how}, not {expected}")
            }
            Self::EndState { subject, what, found, expected } => {
                write!(f, "{subject}: {what} ends as {found}, not {expected}")
            }
            Self::NeverQuiet => f.write_str("the operator never goes quiet"),
        }
    }
}

fn first_phase(
    tape: &Tape,
    differences: impl Fn(usize) -> Vec<Difference>,
) -> Option<(usize, Vec<Difference>)> {
    (0..tape.phases.len())
        .map(|phase| (phase, differences(phase)))
        .find(|(_, found)| !found.is_empty())
}

fn outcomes(tape: &Tape) -> Vec<(Census, State)> {
    let duplicates = duplicates(tape);
    (0..tape.phases.len())
        .map(|phase| (census(tape, phase, &duplicates), state(tape, phase)))
        .collect()
}

fn surplus(found: &Census, baselines: &[&Census]) -> Vec<Difference> {
    let mut differences = Vec::new();
    for (group, count) in found {
        for measure in [Measure::Created, Measure::Deleted, Measure::Peak] {
            let of = |count: &Count| match measure {
                Measure::Created => count.created,
                Measure::Deleted => count.deleted,
                Measure::Peak => count.peak,
            };
            let counts = baselines.iter().filter_map(|baseline| baseline.get(group));
            let (found, expected) = (of(count), counts.map(of).max().unwrap_or(0));
            // A resource that only this run observed brings its old objects along.
            let stirred = count.created > 0 || measure != Measure::Peak;
            if found > expected && stirred {
                differences.push(Difference::Surplus {
                    group: group.clone(),
                    measure,
                    found,
                    expected,
                });
            }
        }
    }
    differences
}

fn end_state(found: &State, baselines: &[&State]) -> Vec<Difference> {
    let nothing = Subject::default();
    let mut differences = Vec::new();
    for name in BTreeSet::from_iter(found.keys().chain(baselines[0].keys())) {
        let found = found.get(name).unwrap_or(&nothing);
        let baselines: Vec<_> =
            baselines.iter().map(|state| state.get(name).unwrap_or(&nothing)).collect();
        let mut differ = |what: &str, found, expected| {
            differences.push(Difference::EndState {
                subject: name.clone(),
                what: what.into(),
                found,
                expected,
            });
        };
        if baselines.iter().all(|baseline| baseline.objects != found.objects) {
            differ("the count", found.objects.to_string(), baselines[0].objects.to_string());
            continue;
        }
        for path in BTreeSet::from_iter(found.fields.keys().chain(baselines[0].fields.keys())) {
            let hidden = found.hidden.contains(path) || baselines[0].hidden.contains(path);
            let (found, expected) = (found.fields.get(path), baselines[0].fields.get(path));
            if found != expected
                && baselines.iter().all(|baseline| baseline.fields.get(path) == expected)
            {
                differ(path.trim_start_matches('.'), show(found, hidden), show(expected, hidden));
            }
        }
    }
    differences
}

fn show(values: Option<&Vec<String>>, hidden: bool) -> String {
    let text = match values {
        None => "unset".into(),
        Some(_) if hidden => HIDDEN.into(),
        Some(values) => values.join(", "),
    };
    text.char_indices()
        .nth(120)
        .map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}
