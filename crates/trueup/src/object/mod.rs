//! Objects as the server sends them, as a store keeps them, and as a read returns them.

mod collection;
mod column;
mod cut;
pub mod managed;
pub mod objects;
#[cfg(feature = "packed")]
mod packed;
mod read;
mod record;
pub mod root;
pub mod source;
mod version;
pub mod view;

pub use self::{
    collection::{Collection, Place},
    column::{Column, Plain, Raw},
    cut::Cut,
    read::Object,
    record::{Cell, Owner, Profile, Record, Uid},
    version::Version,
};
