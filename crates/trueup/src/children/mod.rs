//! Helpers that keep a root's children. They read and write as any pass does.

mod adoption;
mod apply;
mod churn;
mod replicas;
mod slots;

pub use self::{
    apply::{Applied, Apply},
    replicas::{Progress, Replicas},
};
