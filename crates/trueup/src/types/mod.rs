//! Plain values that every other folder uses.

pub mod action;
pub mod buckets;
pub mod cluster;
pub mod error;
pub mod fields;
pub mod key;
pub mod manager_error;
pub mod names;
pub mod selector;
pub mod settings;
pub mod text;
