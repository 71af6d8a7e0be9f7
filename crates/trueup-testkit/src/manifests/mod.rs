//! Objects from files, and applying them.

pub(crate) mod apply;
mod kustomize;
pub(crate) mod read;
