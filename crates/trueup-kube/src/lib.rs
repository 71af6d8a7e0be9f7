//! kube-runtime's API on trueup's engine. An operator that is written for kube-rs moves here without
//! a change to its reconciler.
//!
//! Write `trueup_kube` in place of `kube::runtime`, take the client from a [`Manager`], and let the
//! manager run your program:
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use futures::StreamExt;
//! use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
//! use kube::Api;
//! use trueup_kube::{Controller, Manager, controller::Action, watcher::Config};
//!
//! # async fn reconcile(_: Arc<ConfigMap>, _: Arc<kube::Client>) -> kube::Result<Action> { Ok(Action::await_change()) }
//! # fn error_policy(_: Arc<ConfigMap>, _: &kube::Error, _: Arc<kube::Client>) -> Action { Action::await_change() }
//! # async fn example() -> Result<(), trueup::ManagerError> {
//! let manager = Manager::infer().await?;
//! let client = manager.client();
//! let results = Controller::new(Api::<ConfigMap>::all(client.clone()), Config::default())
//!     .owns(Api::<Deployment>::all(client.clone()), Config::default())
//!     .shutdown_on_signal()
//!     .run(reconcile, error_policy, Arc::new(client));
//! manager.run_until(results.for_each(async |_| {})).await
//! # }
//! ```
//!
//! Every store that a [`watcher()`] feeds then shows the client's writes by the time that they return.
//! A write whose reply is lost is settled, and the manager's [`Settings`](trueup::Settings) add leader
//! election, shards, metrics and probes. `docs/migrating.md` lists what differs from kube-runtime.

pub mod controller;
pub mod watcher;

pub use kube::runtime::{
    Predicate, PredicateConfig, WatchStreamExt, conditions, events, finalizer, predicates,
    reflector, scheduler, utils, wait,
};
pub use trueup::{self, Manager};

pub use self::{
    controller::{Config, Controller},
    watcher::{metadata_watcher, watcher},
};

/// The context of the reconcile that is running, for moving to trueup's own calls one at a time.
/// Declare what they read and own with [`Controller::declare`].
///
/// It fails outside a reconciler, and in a task that the reconciler has spawned: give that a clone.
pub fn context() -> Result<trueup::AnyContext, trueup::Error> {
    trueup::guest::context()
}
