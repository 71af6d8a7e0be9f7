//! A Kubernetes controller runtime in which the obvious reconciler is the correct one.
//!
//! A [`Manager`] runs [`Controller`]s. Each run of a reconciler is a *pass* over one *root*, and
//! reads and writes through a [`Context`].
//!
//! - Every read shows this process's own writes, however far the watch lags.
//! - A write whose reply is lost is settled, so a create makes one object and not two.
//! - Reads are recorded, and a key is reconciled exactly when the answer to one has changed.
//!
//! A [`Source`] says which objects to keep, and a [`View`] which of their fields. [`cx.child`](crate::AnyContext::child),
//! [`Replicas`] and [`cx.once`](crate::AnyContext::once) cover the usual shapes of reconciler, and [`Installation`]
//! writes the manifests.

#![warn(missing_debug_implementations)]

mod children;
mod cluster;
mod controller;
mod engine;
#[doc(hidden)]
pub mod guest;
mod hub;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod manager;
mod object;
mod observe;
mod pass;
mod sync;
mod types;
pub mod why;

pub use http;
pub use k8s_openapi;
pub use kube;
pub use prometheus_client;

#[cfg(feature = "args")]
pub use crate::manager::args;
pub use crate::{
    children::{Apply, Child, Children, Progress, Replicas},
    controller::{Controller, Running, Trigger},
    manager::{Change, Changes, Handle, Installation, Manager, Stop, Store, rbac},
    object::{
        Object,
        bloat::trim_managed_fields,
        marks::Applied,
        objects::{self, Objects},
        root::Root,
        source::{Keeps, Source},
        view::{Lenient, Metadata, View},
    },
    observe::listen,
    pass::{
        AnyContext, Context, Effect, Lifecycle, Presence, Reader, Remote,
        filter::{Filter, Index},
    },
    types::{
        action::Action,
        buckets::ShardBy,
        error::Error,
        key::Key,
        manager_error::ManagerError,
        names,
        selector::{Selector, SelectorError},
        settings::{ClusterSecrets, LeaderElection, Settings},
        text,
    },
};
