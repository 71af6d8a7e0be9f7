//! Which stores exist, who uses each, and whether it can be read.

pub mod cache;
pub mod demand;
pub mod followers;
pub mod members;
pub mod recovery;
pub mod relays;
pub mod unlabelled;
pub mod wanted;
