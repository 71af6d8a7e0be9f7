//! When each key runs, and the course of its pass.

pub mod backoff;
pub mod keys;
pub mod memory;
pub mod pacing;
pub mod passes;
pub mod queue;
pub mod start;
pub mod turns;
