//! A Kubernetes controller runtime in which the obvious reconciler is the correct one.
//!
//! A [`Manager`] runs [`Controller`]s. Each run of a reconciler is a *pass* over one *root*, and
//! reads and writes through a [`Context`].
//!
//! - Every read shows this process's own writes, however far the watch lags.
//! - A write whose reply is lost is settled, so a create makes one object and not two.
//! - Reads are recorded, and a key is reconciled exactly when the answer to one has changed.
//!
//! A [`Source`] says which objects to keep, and a [`View`] which of their fields. [`Replicas`],
//! [`Context::apply`] and [`Context::finalizer`] cover the usual shapes of reconciler.

mod action;
#[cfg(feature = "args")]
pub mod args;
mod children;
mod connect;
mod context;
mod controller;
mod driver;
mod engine;
mod error;
mod filter;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
#[cfg(not(feature = "internals"))]
mod internals;
mod key;
mod managed;
mod manager;
pub mod names;
mod object;
pub mod objects;
pub mod rbac;
mod reader;
mod selector;
mod settings;
mod source;
mod view;
pub mod why;

pub use k8s_openapi;
pub use kube;

pub use crate::{
    action::Action,
    children::{Applied, Apply, Progress, Replicas},
    context::{Context, Lifecycle},
    controller::{Controller, Trigger},
    error::Error,
    filter::{Filter, Index},
    key::Key,
    manager::{Manager, ManagerError},
    object::Object,
    objects::Objects,
    reader::Reader,
    selector::{Selector, SelectorError},
    settings::{LeaderElection, Settings},
    source::Source,
    view::{Metadata, View},
};
