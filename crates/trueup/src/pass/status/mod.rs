//! Writing this controller's part of a root's status, beside other writers.

pub mod attested;
pub mod own;
pub mod patch;
pub mod report;
pub mod snapshot;
pub mod write;
