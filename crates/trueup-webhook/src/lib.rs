//! Admission and conversion webhooks for a [`trueup::Manager`], with certificates that look after
//! themselves.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use trueup::Manager;
//! use trueup_webhook::{Review, Serving, Webhooks, allow, deny};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let webhooks = Webhooks::new()
//!     .mutate(|map: &mut ConfigMap| _ = map.immutable.get_or_insert(true))
//!     .validate(|review: Review<ConfigMap>| match review.new.data.unwrap_or_default().len() {
//!         51.. => deny("data", "at most 50 keys"),
//!         _ => allow(),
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
