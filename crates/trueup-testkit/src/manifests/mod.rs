//! Objects from files, and applying them.

#![cfg_attr(not(feature = "race"), expect(dead_code, reason = "a race needs more of them"))]

pub(crate) mod apply;
mod kustomize;
pub(crate) mod read;
