//! What the system tests and the command's tests share.

mod objects;
mod operator;
mod rig;

pub use self::{
    objects::{condition, pod, root},
    operator::{Endpoint, Operator},
    rig::Rig,
};
