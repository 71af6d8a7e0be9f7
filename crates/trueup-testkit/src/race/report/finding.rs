//! A race, and how to understand and fix it.

use std::fmt;

use serde::Serialize;
use trueup_judge::{Difference, Line, Measure, Story, Trouble, advice};

use crate::race::{
    fault::{FaultKind, Injection},
    judge::tell,
    recording::Recording,
    schedule::{Scenario, Schedule},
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
    schedule: Schedule,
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

    /// `differences` isn't empty.
    pub(in crate::race) fn new(
        scenario: &Scenario,
        injection: Option<&Injection>,
        recording: &Recording,
        phase: usize,
        differences: &[Difference],
    ) -> Self {
        // A deletion too many leads to a create too many, and the other way round: tell the earlier.
        let counted = differences.iter().filter(|difference| matches!(difference, Difference::Surplus { measure, .. } if *measure != Measure::Peak));
        let main = counted
            .min_by_key(|difference| tell(recording, phase, difference).last().map(|(at, _)| *at));
        let main = main.unwrap_or(&differences[0]);
        let phase_name = scenario.phase_name(phase);
        let fault = injection.map(|injection| injection.fault);
        let trouble = match fault {
            Some(FaultKind::LostReply | FaultKind::LateCommit) => Trouble::Doubt,
            Some(FaultKind::Restart) => Trouble::Restart,
            Some(FaultKind::Lag | FaultKind::Relist) | None => Trouble::Staleness,
        };
        Self {
            fault,
            title: injection.map_or_else(
                || format!("Already racy with no fault, in {phase_name}"),
                |injection| format!("Race under {injection}, in {phase_name}"),
            ),
            differences: differences.iter().map(Difference::to_string).collect(),
            story: tell(recording, phase, main)
                .into_iter()
                .map(|(at, text)| Line { seconds: recording.seconds(at), text })
                .collect(),
            fix: advice(main, trouble),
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
