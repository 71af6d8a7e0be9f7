//! The result of a search, for people and for CI.

mod finding;
mod html;
mod junit;
mod outcome;
mod timeline;

use std::fmt;

use serde::Serialize;

pub use self::finding::Finding;
pub(super) use self::outcome::{Outcome, Run};
use trueup_judge::plain_line;

/// What a search found. `Display` lists the runs, and tells each finding.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Report {
    format: u64,
    clear: bool,
    runs: Vec<Run>,
}

impl Report {
    /// Whether no race was found.
    pub fn is_clear(&self) -> bool {
        self.clear
    }

    /// The races: at most one for each fault, and one for the runs without any.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.runs.iter().filter_map(Run::finding)
    }

    /// The runs that reached no verdict, such as for want of budget: the name and the reason of each.
    pub fn skipped(&self) -> impl Iterator<Item = (&str, &str)> {
        self.runs.iter().filter_map(|run| match &run.outcome {
            Outcome::Skipped { reason } => Some((&*run.name, &**reason)),
            _ => None,
        })
    }

    /// One page that needs no other file and runs no script, with a timeline of each run.
    pub fn to_html(&self) -> String {
        html::page(&self.verdict(), &self.runs).into_string()
    }

    /// Every run with its outcome and its timeline, and a format version.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report has only strings for keys") + "\n"
    }

    /// JUnit XML, with a test case for each run.
    pub fn to_junit(&self) -> String {
        junit::document(&self.runs)
    }

    pub(super) fn new(runs: Vec<Run>) -> Self {
        Self { format: 1, clear: runs.iter().all(|run| run.finding().is_none()), runs }
    }

    fn verdict(&self) -> String {
        let (skipped, found) = (self.skipped().count(), self.findings().count());
        let runs = match self.runs.len() - skipped {
            1 => "1 run".into(),
            runs => format!("{runs} runs"),
        };
        match found {
            0 if skipped > 0 => format!("No race found in {runs}; {skipped} skipped."),
            0 => format!("No race found in {runs}."),
            1 => format!("1 race found in {runs}."),
            _ => format!("{found} races found in {runs}."),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for run in &self.runs {
            let line = format!("{:<8} {} ({})", run.outcome.word(), run.name, run.summary());
            writeln!(f, "{}", plain_line(&line))?;
        }
        self.findings().try_for_each(|finding| write!(f, "\n{finding}"))?;
        writeln!(f, "\n{}", self.verdict())
    }
}
