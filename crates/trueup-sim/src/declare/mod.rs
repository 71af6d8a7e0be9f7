//! What a test declares.

mod check;
mod declaration;
mod step;
mod world;

pub use trueup_judge::Fault;

pub use self::{
    check::Check,
    declaration::{Claim, FAULTS, Program, Test, program},
    step::{Deed, Step, act, apply, delete, upheave},
    world::{Outsides, World},
};
