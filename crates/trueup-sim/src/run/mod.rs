//! One run of a test: the operator, the stand-ins and the steps, on one thread and a virtual clock.

mod blocking;
mod clock;
mod conduct;
mod deeds;
mod directing;
mod driver;
mod in_order;
mod losses;
mod operator;
mod outside;
mod panics;
mod plan;
mod record;
mod rest;
mod rights;
mod stage;
mod striking;
mod upheaval;

pub use self::{
    clock::{apart, on_virtual_clock},
    driver::{Prepared, run},
    outside::{Outside, Unanswered},
    plan::{Plan, Strike},
    record::{Broken, Moment, Record, Rest, Role},
};
