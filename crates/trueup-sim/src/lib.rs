//! Runs a Kubernetes controller through many faulty histories in a unit test.
//!
//! The real runtime and the real reconciler run against a model of the API server, on a virtual
//! clock, with no socket and no download. A failure is shrunk to the fewest faults, and told as a story.
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use kube::CustomResourceExt;
//! use serde_json::json;
//! use trueup_controllers::pod_set::{self, PodSet};
//! use trueup_sim::{Sim, apply, delete};
//!
//! let web = |replicas: u8| json!({
//!     "apiVersion": "trueup.dev/v1alpha1", "kind": "PodSet",
//!     "metadata": {"name": "web"}, "spec": {"replicas": replicas},
//! });
//! Sim::new(pod_set::controller)
//!     .crd(PodSet::crd())
//!     .step(apply(web(3)))
//!     .step(apply(web(1)))
//!     .eventually("one pod is left", |world| world.live::<Pod>().len() == 1)
//!     .step(delete(web(1)))
//!     .always("at most three pods", |world| world.live::<Pod>().len() <= 3)
//!     .seeds(20)
//!     .run();
//! ```
//!
//! [`Sim`] declares a test, [`Check`] lists what holds with nothing written, and [`Fault`] what goes
//! wrong. [`Sim::kube`] takes a plain kube-rs operator, and [`Sim::pass`] makes a single pass.

mod declare;
mod json;
mod model;
mod network;
mod pass;
mod run;
mod search;
mod sim;
mod stand_ins;

pub use trueup_judge::Upheaval;

pub use crate::{
    declare::{Check, Fault, Step, World, act, apply, delete, upheave},
    pass::{Pass, Write},
    run::{Outside, Unanswered},
    search::{Failure, Summary},
    sim::Sim,
    stand_ins::StandIn,
};

/// The model and the network, for this project's own tests. They are not part of the stable API.
#[doc(hidden)]
pub mod internals {
    pub use crate::{
        model::{Answer, Call, Clock, Event, Reply, Server, Store, Unmodelled},
        network::{Cluster, Director, Fate, Loss, Passage, Shared, connect},
        stand_ins::round,
    };
}
