//! Admission and conversion webhooks for a [`trueup::Manager`], with certificates that look after
//! themselves.
//!
//! ```no_run
//! use k8s_openapi::api::apps::v1::Deployment;
//! use trueup::Manager;
//! use trueup_webhook::{Review, Serving, Webhooks, allow, deny};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let webhooks = Webhooks::new()
//!     .mutate(|deployment: &mut Deployment| {
//!         deployment.spec.get_or_insert_default().min_ready_seconds.get_or_insert(5);
//!     })
//!     .validate(|review: Review<Deployment>| {
//!         let replicas = review.new.spec.and_then(|spec| spec.replicas);
//!         if replicas > Some(50) { deny("spec.replicas", "at most 50") } else { allow() }
//!     });
//! let manager = webhooks.serve(Manager::infer().await?, Serving::new("my-operator"))?;
//! manager.run().await?;
//! # Ok(())
//! # }
//! ```
//!
//! [`Webhooks`] declares the handlers, serves them, and writes their manifests. [`migrate`] moves
//! stored objects to a CRD's new storage version.

#![warn(missing_debug_implementations)]

mod admission;
#[cfg(feature = "args")]
mod args;
mod certificates;
mod conversion;
mod decode;
#[doc(hidden)]
pub mod direct;
mod error;
mod manifests;
mod migrate;
#[cfg(feature = "round-trips")]
mod round_trips;
mod run;
mod server;
mod serving;
mod stores;
mod webhooks;

#[cfg(feature = "args")]
pub use crate::args::WebhookArgs;
#[cfg(feature = "round-trips")]
pub use crate::round_trips::RoundTrips;
pub use crate::{
    admission::{
        Deletion, Hook, Mutator, Operation, Request, Review, Validator, Verdict, allow, deny,
    },
    conversion::Version,
    error::Error,
    migrate::migrate,
    serving::{Certificates, Rotation, Serving},
    webhooks::Webhooks,
};
