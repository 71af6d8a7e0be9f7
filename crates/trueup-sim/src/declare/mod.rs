//! What a test declares.

mod check;
mod declaration;
mod fault;
mod step;
mod world;

pub use self::{
    check::Check,
    declaration::{Claim, Program, Test, program},
    fault::Fault,
    step::{Deed, Step, act, apply, delete, upheave},
    world::{Outsides, World},
};
