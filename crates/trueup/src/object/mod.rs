//! Objects as the server sends them, as a store keeps them, and as a read returns them.

pub mod bloat;
mod collection;
mod column;
mod cut;
mod envelope;
mod labels;
mod lazy;
pub mod managed;
pub mod managers;
pub mod marks;
mod notes;
pub mod objects;
#[cfg(feature = "packed")]
mod packing;
mod read;
mod record;
pub mod root;
pub mod source;
mod trees;
mod version;
pub mod view;

pub use self::{
    collection::{Collection, Place},
    column::{Column, Plain, Raw},
    cut::Cut,
    labels::{Labels, Text},
    notes::{Notable, Notes},
    read::Object,
    record::{Cell, Owner, Profile, Record, Uid},
    version::Version,
};
