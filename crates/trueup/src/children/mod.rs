//! Helpers that keep a root's children. They read and write as any pass does.

mod adoption;
mod churn;
mod created;
mod ending;
mod fill;
mod hidden;
mod keep;
mod leftovers;
mod named;
mod once;
mod replicas;
mod rollout;
mod set;
mod slots;

pub(crate) use self::leftovers::Leftovers;
pub use self::{
    named::Child,
    replicas::{Progress, Replicas},
    set::{Apply, Children},
};
