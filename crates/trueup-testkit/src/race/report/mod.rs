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

/// What a search found. `Display` lists the runs, tells each cause once, and ends with the verdict.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Report {
    format: u64,
    clear: bool,
    complete: bool,
    /// How the search adapted, and which faults had nothing to aim at.
    notes: Vec<String>,
    runs: Vec<Run>,
}

impl Report {
    /// Whether no race was found.
    pub fn is_clear(&self) -> bool {
        self.clear
    }

    /// Whether every run reached a verdict, with none [`skipped`](Self::skipped).
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// The races, in the order of [`FaultKind`](super::FaultKind): for each cause, the first that each
    /// fault found.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        let mut findings = Vec::<&Finding>::new();
        for found in self.runs.iter().filter_map(Run::finding) {
            if findings
                .iter()
                .all(|other| other.fault() != found.fault() || !other.cause.explains(&found.cause))
            {
                findings.push(found);
            }
        }
        findings.sort_by_key(|finding| finding.fault());
        findings.into_iter()
    }

    /// The runs that reached no verdict, such as for want of budget: the name and the reason of each.
    pub fn skipped(&self) -> impl Iterator<Item = (&str, &str)> {
        self.runs.iter().filter_map(|run| Some((&*run.name, run.why_skipped()?)))
    }

    /// One page that needs no other file and runs no script, with a timeline of each run.
    pub fn to_html(&self) -> String {
        html::page(&self.verdict(), &self.notes, &self.runs).into_string()
    }

    /// Every run with its outcome and its timeline, and a format version.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report has only strings for keys") + "\n"
    }

    /// JUnit XML, with a test case for each run.
    pub fn to_junit(&self) -> String {
        junit::document(&self.runs)
    }

    pub(super) fn new(runs: Vec<Run>, notes: Vec<String>) -> Self {
        let clear = runs.iter().all(|run| run.finding().is_none());
        let complete = runs.iter().all(|run| run.why_skipped().is_none());
        Self { format: 1, clear, complete, notes, runs }
    }

    /// The first finding of each cause, with the names of the later runs that have that cause.
    fn causes(&self) -> Vec<(&Finding, Vec<&str>)> {
        let mut causes = Vec::<(&Finding, Vec<&str>)>::new();
        for (name, found) in self.runs.iter().filter_map(|run| Some((&*run.name, run.finding()?))) {
            match causes.iter_mut().find(|(first, _)| first.cause.explains(&found.cause)) {
                Some((_, others)) => others.push(name),
                None => causes.push((found, Vec::new())),
            }
        }
        causes
    }

    fn verdict(&self) -> String {
        let skipped = self.skipped().count();
        let runs = match self.runs.len() - skipped {
            1 => "1 run".into(),
            runs => format!("{runs} runs"),
        };
        let races = match self.causes().len() {
            0 => "No race".into(),
            1 => "1 race".into(),
            races => format!("{races} races"),
        };
        match skipped {
            0 => format!("{races} found in {runs}."),
            _ => format!("{races} found in {runs}; incomplete, with {skipped} skipped."),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for run in &self.runs {
            let line = format!("{:<8} {} ({})", run.outcome.word(), run.name, run.summary());
            writeln!(f, "{}", plain_line(&line))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "{:<8} {}", "note", plain_line(note)))?;
        for (finding, others) in self.causes() {
            write!(f, "\n{finding}")?;
            others.iter().try_for_each(|name| writeln!(f, "  Also: {}", plain_line(name)))?;
        }
        writeln!(f, "\n{}", self.verdict())
    }
}
