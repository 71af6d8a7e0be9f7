//! Plain values that every other folder uses.

pub mod action;
pub mod cluster;
pub mod error;
pub mod key;
pub mod names;
pub mod selector;
pub mod settings;
