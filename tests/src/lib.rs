//! What the system tests and the command's tests share.

mod objects;
mod operator;
pub mod recipes;
mod relay;
mod rig;
mod tls;
mod webhook;

pub use self::{
    objects::{condition, pod, root},
    operator::{Endpoint, Operator},
    relay::relay,
    rig::Rig,
    tls::self_signed,
};

/// Compiles the code in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../docs/tutorial.md")]
#[doc = include_str!("../../docs/children.md")]
#[doc = include_str!("../../docs/sources.md")]
#[doc = include_str!("../../docs/recipes.md")]
#[doc = include_str!("../../docs/effects.md")]
#[doc = include_str!("../../docs/survival.md")]
#[doc = include_str!("../../docs/process.md")]
#[doc = include_str!("../../docs/webhooks.md")]
#[doc = include_str!("../../docs/installing.md")]
#[doc = include_str!("../../docs/dynamic.md")]
#[doc = include_str!("../../docs/clusters.md")]
#[doc = include_str!("../../docs/migrating.md")]
#[doc = include_str!("../../docs/simulator.md")]
struct Manual;
