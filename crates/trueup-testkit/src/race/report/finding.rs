//! A race, and how to understand and fix it.

use std::fmt;

use serde::Serialize;

use crate::{
    race::{
        fault::{FaultKind, Injection},
        judge::{Difference, Measure, tell},
        recording::Recording,
        schedule::{Scenario, Schedule},
    },
    text::plain_line,
};

const SHOWN_DIFFERENCES: usize = 6;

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

#[derive(Clone, Debug, Serialize)]
pub(super) struct Line {
    pub seconds: f64,
    pub text: String,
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
            fix: fix(fault, main),
            schedule: Schedule::new(scenario, injection),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", plain_line(&self.title))?;
        for difference in self.differences.iter().take(SHOWN_DIFFERENCES) {
            writeln!(f, "  {}", plain_line(difference))?;
        }
        if let more @ 1.. = self.differences.len().saturating_sub(SHOWN_DIFFERENCES) {
            writeln!(f, "  and {more} more")?;
        }
        writeln!(f)?;
        for Line { seconds, text } in &self.story {
            writeln!(f, "  {seconds:7.3} s  {}", plain_line(text))?;
        }
        writeln!(f, "\n  Fix: {}", self.fix.replace('\n', "\n  "))
    }
}

fn fix(fault: Option<FaultKind>, difference: &Difference) -> &'static str {
    use FaultKind::{LateCommit, LostReply, Restart};
    match (difference, fault) {
        (Difference::NeverQuiet, _) => {
            "the operator's writes keep waking it. Write only when something differs, and keep times and\n\
             counters that change on every pass out of the status."
        }
        (Difference::EndState { .. }, _) => {
            "the operator stopped short of the right state, or did something twice. Retry after every error,\n\
             and derive each write from the cluster, not from events or memory. If it merely backs off for\n\
             longer than ten quiet periods, raise the quiet period."
        }
        (Difference::Surplus { measure: Measure::Deleted, .. }, _) => {
            "the operator chose what to delete from a cache that still showed what it had deleted. Count its\n\
             own deletions until the watch shows them, or choose in an order that every pass repeats."
        }
        (_, Some(LostReply | LateCommit)) => {
            "a write that fails with a timeout or a cut connection may still be stored. Choose the name before\n\
             sending, retry with that same name, and take AlreadyExists as success. Expectations don't help."
        }
        (_, Some(Restart)) => {
            "the operator relied on memory, or on a second write, to know of its first. Find children by\n\
             owner or label, or give them names that a new process derives again."
        }
        _ => {
            "the operator counted from a cache that didn't show its own write yet. Give children names that\n\
             every pass derives again, so that the server refuses a repeat, or read from a cache that includes\n\
             own writes, or wait for them as ReplicaSet's expectations do. A mutex or a sleep won't do."
        }
    }
}
