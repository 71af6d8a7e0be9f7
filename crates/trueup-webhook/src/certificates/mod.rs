//! The certificate that a replica serves, and where it comes from.

mod current;
mod files;
mod identity;
mod keeper;
mod state;
mod targets;
mod wake;

pub use self::{current::Current, files::Files, keeper::Keeper, targets::Target};
