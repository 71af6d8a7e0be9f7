//! A race, and how to understand and fix it.

use std::{
    collections::HashSet,
    fmt,
    mem::{Discriminant, discriminant},
};

use serde::Serialize;
use trueup_judge::{Difference, Line, Measure, Story, Trouble, advice};

use trueup_judge::Fault as FaultKind;

use crate::race::{
    injection::Injection, judge::tell, recording::Recording, scenario::Scenario, schedule::Schedule,
};

/// A race. `Display` tells its story in a few lines.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    #[serde(skip)]
    fault: Option<FaultKind>,
    pub(super) title: String,
    pub(super) differences: Vec<String>,
    pub(super) story: Vec<Line>,
    pub(super) fix: &'static str,
    #[serde(skip)]
    pub(super) cause: Cause,
    #[serde(skip)]
    schedule: Schedule,
}

/// What sort of trouble did what harm.
#[derive(Clone, Debug)]
pub(super) struct Cause {
    trouble: Option<Trouble>,
    /// How each subject or field differs, but for the status.
    symptoms: HashSet<(Discriminant<Difference>, String, Option<String>)>,
}

impl Cause {
    /// Whether `later` shows nothing that this doesn't.
    pub fn explains(&self, later: &Self) -> bool {
        self.trouble == later.trouble && self.symptoms.is_superset(&later.symptoms)
    }
}

impl Finding {
    /// The fault that brought it out, or `None` if the operator was racy without one.
    pub fn fault(&self) -> Option<FaultKind> {
        self.fault
    }

    /// What the server saw that it shouldn't have, such as `pods of PodSet web: 6 created, not 3`.
    pub fn differences(&self) -> impl Iterator<Item = &str> {
        self.differences.iter().map(String::as_str)
    }

    /// What reproduces it. A race that needed no fault is down to timing, and may not come again.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// `verdicts` has each phase in which `recording` is worse, and how. Neither is empty.
    pub(in crate::race) fn new(
        scenario: &Scenario,
        injection: Option<&Injection>,
        recording: &Recording,
        reference: Option<&Recording>,
        verdicts: &[(usize, Vec<Difference>)],
    ) -> Self {
        let (phase, differences) = &verdicts[0];
        let tell = |difference| tell(recording, reference, *phase, difference);
        // A deletion too many leads to a create too many, and the other way round: tell the earlier.
        let counted = differences.iter().filter(|difference| matches!(difference, Difference::Surplus { measure, .. } if *measure != Measure::Peak));
        let main = counted.min_by_key(|difference| tell(difference).last().map(|(at, _)| *at));
        // The status only echoes what has gone wrong elsewhere.
        let is_echo = |difference: &&Difference| {
            difference.field().is_some_and(|field| field.starts_with("status."))
        };
        let main = main.or(differences.iter().min_by_key(is_echo)).unwrap_or(&differences[0]);
        let later = verdicts[1..].iter().flat_map(|(phase, differences)| {
            differences.iter().map(move |difference| format!("after step {phase}, {difference}"))
        });
        let all = verdicts.iter().flat_map(|(_, differences)| differences);
        let symptoms =
            all.filter(|difference| !is_echo(difference)).chain([main]).map(|difference| {
                (discriminant(difference), difference.subject(), difference.field().map(Into::into))
            });
        let (phase_name, fault) =
            (scenario.phase_name(*phase), injection.map(|injection| injection.fault));
        let trouble = fault.map(FaultKind::trouble);
        Self {
            fault,
            title: injection.map_or_else(
                || format!("Already racy with no fault, in {phase_name}"),
                |injection| format!("Race under {injection}, in {phase_name}"),
            ),
            differences: differences.iter().map(Difference::to_string).chain(later).collect(),
            story: tell(main)
                .into_iter()
                .map(|(at, text)| Line { seconds: recording.seconds(at), text })
                .collect(),
            fix: advice(main, trouble.unwrap_or(Trouble::Staleness)),
            cause: Cause { trouble, symptoms: symptoms.collect() },
            schedule: Schedule::new(scenario, injection),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { title, differences, story, fix, .. } = self;
        Story { title, differences, lines: story, fix }.fmt(f)
    }
}
