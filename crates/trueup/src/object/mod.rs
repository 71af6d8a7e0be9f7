//! Objects as the server sends them, as a store keeps them, and as a read returns them.

pub mod bloat;
mod collection;
mod column;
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
mod shard_key;
pub mod source;
mod trees;
mod version;
pub mod view;

pub use self::{
    collection::{Collection, Place},
    column::{Column, Plain, Raw, Unmanaged},
    labels::{Labels, Text},
    notes::{Notable, Notes},
    read::Object,
    record::{Cell, Owner, Profile, Record, Uid},
    shard_key::ShardKey,
    version::Version,
};
