//! What each pass has read, and whom a change therefore wakes.

pub mod cause;
pub mod cluster_facts;
pub mod feed;
pub mod journal;
pub mod recording;
