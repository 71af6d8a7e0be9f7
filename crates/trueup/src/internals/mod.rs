//! Hooks for the simulation and the benchmark. They are not part of the stable API.

mod bench;
mod probe;

pub use self::{bench::time_per_flip, probe::Probe};
