//! Validating and mutating: what a handler is given, and what becomes of its answer.

mod align;
mod handler;
mod hook;
mod patch;
mod review;
mod scale;
mod verdict;
mod wire;

pub use self::{
    handler::{Mutator, Validator},
    hook::{Admitter, Hook, Phase},
    patch::patch,
    review::{Deletion, Operation, Request, Review},
    verdict::{Verdict, allow, deny},
    wire::{Asked, MIGRATOR, Subject},
};
