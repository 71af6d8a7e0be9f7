//! What a report keeps of one run.

use serde::Serialize;

use trueup_judge::Fault as FaultKind;

use super::{
    finding::Finding,
    timeline::{Moment, timeline},
};
use crate::race::recording::Recording;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::race) struct Run {
    pub(super) name: String,
    pub fault: Option<FaultKind>,
    #[serde(flatten)]
    pub outcome: Outcome,
    pub(super) seconds: f64,
    writes: usize,
    pub(super) timeline: Vec<Moment>,
    pub(super) moments_left_out: usize,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub(in crate::race) enum Outcome {
    Clear,
    Race { finding: Box<Finding> },
    Skipped { reason: String },
}

impl Run {
    pub fn new(
        name: String,
        fault: Option<FaultKind>,
        recording: &Recording,
        outcome: Outcome,
    ) -> Self {
        let seconds =
            recording.phases.last().map_or(0.0, |phase| recording.seconds(phase.time.end));
        let (timeline, moments_left_out) = timeline(recording);
        Self {
            name,
            fault,
            outcome,
            seconds,
            writes: recording.writes().count(),
            timeline,
            moments_left_out,
        }
    }

    pub fn skipped(name: String, fault: FaultKind, reason: &str) -> Self {
        let outcome = Outcome::Skipped { reason: reason.into() };
        Self {
            name,
            fault: Some(fault),
            outcome,
            seconds: 0.0,
            writes: 0,
            timeline: Vec::new(),
            moments_left_out: 0,
        }
    }

    pub fn finding(&self) -> Option<&Finding> {
        if let Outcome::Race { finding } = &self.outcome { Some(finding) } else { None }
    }

    pub fn why_skipped(&self) -> Option<&str> {
        if let Outcome::Skipped { reason } = &self.outcome { Some(reason) } else { None }
    }

    pub(super) fn summary(&self) -> String {
        match (&self.outcome, self.writes) {
            (Outcome::Skipped { reason }, _) => reason.clone(),
            (_, 1) => format!("1 write, {:.1} s", self.seconds),
            (_, writes) => format!("{writes} writes, {:.1} s", self.seconds),
        }
    }
}

impl Outcome {
    pub(super) fn word(&self) -> &'static str {
        match self {
            Self::Clear => "clear",
            Self::Race { .. } => "race",
            Self::Skipped { .. } => "skipped",
        }
    }
}

impl From<Finding> for Outcome {
    fn from(finding: Finding) -> Self {
        Self::Race { finding: Box::new(finding) }
    }
}
