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

#[cfg(feature = "args")]
pub mod args;
mod children;
mod connect;
mod context;
mod controller;
mod driver;
mod engine;
mod filter;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
#[cfg(not(feature = "internals"))]
mod internals;
mod manager;
mod object;
pub mod rbac;
mod reader;
mod types;
pub mod why;

pub use k8s_openapi;
pub use kube;

pub use crate::{
    children::{Applied, Apply, Progress, Replicas},
    context::{Context, Lifecycle},
    controller::{Controller, Trigger},
    filter::{Filter, Index},
    manager::Manager,
    object::{
        Object,
        objects::{self, Objects},
        source::Source,
        view::{Metadata, View},
    },
    reader::Reader,
    types::{
        action::Action,
        error::{Error, ManagerError},
        key::Key,
        names,
        selector::{Selector, SelectorError},
        settings::{LeaderElection, Settings},
    },
};
