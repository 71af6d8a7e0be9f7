//! What a run leaves behind.

use std::{collections::HashSet, sync::Arc};

use trueup_judge::{Difference, Stored};

use super::plan::Strike;
use crate::{
    declare::Check,
    model::{Call, Event},
};

#[derive(Default)]
pub struct Record {
    pub trace: Vec<Moment>,
    pub rests: Vec<Rest>,
    /// The changes that runs are compared by.
    pub changes: Vec<Arc<Event>>,
    /// The uids of the objects that the test made.
    pub applied: HashSet<String>,
    /// The operator's writes, each with its status code.
    pub writes: Vec<(Arc<Call>, u16)>,
    pub struck: Vec<Strike>,
    /// The checks that didn't hold in a run for comparison, which goes on all the same. By step.
    pub unmet: Vec<(usize, String)>,
    /// What ended it early.
    pub broken: Option<Broken>,
}

#[derive(Clone, PartialEq)]
pub struct Moment {
    /// Since the last step began.
    pub seconds: f64,
    pub step: usize,
    pub role: Role,
    /// The plural name of the resource that it is about, if any.
    pub resource: String,
    /// The server's, afterwards.
    pub version: u64,
    pub text: String,
}

/// Why a story might tell a moment.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Step,
    Fault,
    Write,
    Event,
    Detail,
}

/// The cluster after a step, once nothing more happens. A fault at rest leads to a second one.
pub struct Rest {
    pub step: usize,
    pub version: u64,
    pub objects: Vec<Stored>,
    /// How much of the trace came before it.
    pub moments: usize,
}

/// A check that didn't hold.
#[derive(Clone)]
pub struct Broken {
    pub check: Check,
    pub step: usize,
    /// What was wrong, with the main thing first.
    pub what: Vec<String>,
    /// The main thing, if it is a difference from the quiet run.
    pub difference: Option<Difference>,
    /// How much of the trace came before it.
    pub moments: usize,
    /// The object that was one too many.
    pub culprit: Option<Arc<Event>>,
}
