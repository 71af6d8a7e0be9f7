//! Trying seeds until one fails, and making that failure small.

mod failure;
mod seeds;
mod shrink;
mod verdict;

pub use self::{
    failure::Failure,
    seeds::{Summary, search},
    verdict::secrets,
};
