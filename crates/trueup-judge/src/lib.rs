//! How a run with faults can be worse than a quiet one, and how that is told. The simulator and
//! `trueup race` share this, and each builds without the other. It is not part of the stable API.

mod census;
mod difference;
mod fault;
mod group;
mod scrub;
mod secrets;
mod state;
mod stored;
mod story;
mod upheaval;

pub use crate::{
    census::{Census, Count, born_as_garbage, census, surplus},
    difference::{Difference, Measure},
    fault::Fault,
    group::Group,
    scrub::{NUDGE, Scrubber},
    secrets::{HIDDEN, Secrets},
    state::{State, end_state, state, subject_of},
    stored::{Change, Stored, is_built_in, qualified},
    story::{Line, Story, Trouble, advice, plain_line},
    upheaval::{Family, Member, Upheaval},
};
