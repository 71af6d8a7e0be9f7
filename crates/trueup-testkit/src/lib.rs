//! A real local Kubernetes control plane, with faults, for testing any controller.
//!
//! | Part | Job |
//! |---|---|
//! | [`ControlPlane`] | etcd and kube-apiserver on loopback, and their companions on request |
//! | [`Manifests`] | objects from YAML or JSON files, for [`ControlPlane::apply`] |
//! | [`FakeNodes`] | moves pods through their life without running containers |
//! | [`Proxy`] | stands between a controller and the server, and injects faults |
//! | [`Ledger`] | what the server really did, seen past the proxy |
//! | [`Process`] | a controller in any language, as a child that can't outlive the test |
//! | [`Upheaval`] | a restore, a move, a replace or an orphaning delete, for [`ControlPlane::upheave`] |
//! | [`eventually`] | waits for a condition |
//! | [`race`] | uses all of these to search an operator for races |
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::Pod;
//! use kube::Api;
//! use trueup_testkit::{ControlPlane, Fault, Ledger, Match};
//!
//! # async fn test() -> Result<(), trueup_testkit::Error> {
//! let plane = ControlPlane::start().await?;
//! let namespace = plane.namespace().await?;
//! let pods = Ledger::start(Api::<Pod>::namespaced(plane.client(), &namespace)).await?;
//!
//! let proxy = plane.proxy().await?;
//! proxy.hold_events("pods");
//! proxy.inject(Match::create("pods").nth(2), Fault::LoseReply);
//! // Run the controller on `proxy.client()`, and ask it for five pods.
//!
//! pods.until(|counts| counts.live == 5).await?;
//! assert_eq!(pods.sync().await?.created, 5);
//! # Ok(())
//! # }
//! ```

#![cfg_attr(
    not(feature = "race"),
    expect(dead_code, unused_imports, reason = "a race needs more of the kit")
)]

mod access;
mod assets;
mod backup;
#[cfg(feature = "download")]
mod download;
mod error;
mod feed;
mod ledger;
mod manifests;
mod nodes;
mod plane;
mod process;
mod proxy;
#[cfg(feature = "race")]
pub mod race;
mod scratch;
mod wait;

pub use access::Access;
pub use backup::Backup;
#[cfg(feature = "download")]
pub use download::channel;
pub use error::{Error, Result};
pub use feed::Change;
pub use k8s_openapi;
pub use kube;
pub use ledger::{Counts, Entry, Ledger};
pub use manifests::read::Manifests;
pub use nodes::{FakeNodes, PodState, volumes::FakeVolumes};
pub use plane::{Builder, ControlPlane, Revision, Snapshot};
pub use process::Process;
pub use proxy::{Fault, Match, Proxy, Request, Rule, Verb};
pub use trueup_judge::Upheaval;
pub use wait::{eventually, eventually_within};

#[cfg(all(doctest, feature = "race"))]
#[doc = include_str!("../../../docs/testing.md")]
#[doc = include_str!("../../../docs/race.md")]
struct Docs;

/// Locks past poisoning: a test that has panicked should show its own message, not ours.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
