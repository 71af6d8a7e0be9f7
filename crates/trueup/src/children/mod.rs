//! Helpers that keep a root's children. They read and write as any pass does.

mod adoption;
mod churn;
mod created;
mod ending;
mod fill;
mod hidden;
mod keep;
mod leftovers;
mod lost;
mod named;
mod once;
mod pause;
mod replicas;
mod roll;
mod rollout;
mod set;
mod slots;
mod stranded;

pub(crate) use self::{leftovers::Leftovers, stranded::free_stranded};
pub use self::{
    named::Child,
    replicas::{Progress, Replicas},
    set::{Apply, Children},
};
