//! Finds stale-cache races in any operator, with no change to its code. This is the engine of
//! `trueup race`.
//!
//! The operator first works through some steps undisturbed: the *reference run*. It then repeats them on
//! a clean cluster for each fault, aimed at the writes that it made, and what the server saw is compared.
//!
//! ```no_run
//! use trueup_testkit::race::{FaultKind, Manifests, Operator, Race};
//!
//! # async fn run_my_controller(_: kube::Client) -> Result<(), kube::Error> { Ok(()) }
//! # async fn test() -> Result<(), trueup_testkit::race::Error> {
//! let operator = Operator::task(|access| run_my_controller(access.client()));
//! let report = Race::new(operator)
//!     .setup(Manifests::read("config/crds")?)
//!     .step(Manifests::read("tests/create.yaml")?)
//!     .faults([FaultKind::Lag, FaultKind::LostReply])
//!     .run()
//!     .await?;
//! assert!(report.is_clear(), "{report}");
//! # Ok(())
//! # }
//! ```

mod builder;
mod effects;
mod ignore;
mod injection;
mod judge;
mod operator;
mod plan;
mod recording;
mod rehearsal;
mod report;
mod run;
mod scenario;
mod schedule;
mod search;
mod stored;
mod webhooks;

pub use trueup_judge::Fault as FaultKind;

pub use self::{
    builder::Race,
    operator::Operator,
    rehearsal::{Altered, Rehearsal, Rehearsed},
    report::{Finding, Report},
    schedule::Schedule,
};
pub use crate::{Error, Manifests};
