//! Helpers that keep a root's children. They hold no state, and read and write as any pass does.

mod adoption;
mod applied;
mod apply;
mod churn;
mod replicas;
mod slots;

pub use self::{
    applied::Applied,
    replicas::{Progress, Replicas},
};
