//! Helpers that keep a root's children. They hold no state, and read and write as any pass does.

mod adoption;
mod applied;
mod apply;
mod churn;
mod manifest;
mod replicas;
mod slots;

pub use self::{
    applied::Applied,
    apply::Apply,
    replicas::{Progress, Replicas},
};
