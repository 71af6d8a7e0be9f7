//! Helpers that keep a root's children. They read and write as any pass does.

mod adoption;
mod apply;
mod churn;
mod ending;
mod fill;
mod once;
mod replicas;
mod slots;

pub(crate) use self::apply::Marks;
pub use self::{
    apply::{Applied, Apply, Child},
    replicas::{Progress, Replicas},
};
