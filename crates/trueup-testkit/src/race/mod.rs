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

mod aim;
mod error;
mod judge;
mod manifest;
mod operator;
mod report;
mod run;
mod schedule;
mod search;
mod secrets;

use std::time::Duration;

use self::schedule::{Saved, Script};
pub use self::{
    aim::FaultKind,
    error::Error,
    manifest::Manifests,
    operator::Operator,
    report::{Finding, Report},
    schedule::Schedule,
};

type Result<T, E = Error> = std::result::Result<T, E>;

/// A search for races in one operator.
#[derive(Debug)]
#[must_use]
pub struct Race {
    operator: Operator,
    script: Script,
    plan: Plan,
    budget: Duration,
    progress: bool,
}

#[derive(Debug)]
enum Plan {
    Search(Vec<FaultKind>),
    Replay(Option<aim::Aim>),
}

impl Race {
    /// A search with every fault. It needs at least one [`step`](Self::step).
    pub fn new(operator: Operator) -> Self {
        let plan = Plan::Search(FaultKind::ALL.into());
        Self {
            operator,
            script: Script::default(),
            plan,
            budget: Duration::from_secs(600),
            progress: false,
        }
    }

    /// Repeats the run that led to a finding, with the manifests and settings that it had.
    pub fn replay(operator: Operator, schedule: Schedule) -> Self {
        let Saved { script, aim, .. } = schedule.0;
        Self { script, plan: Plan::Replay(aim), ..Self::new(operator) }
    }

    /// Applies these before the operator starts.
    pub fn setup(mut self, manifests: Manifests) -> Self {
        self.script.setup.push(manifests.0);
        self
    }

    /// Applies these once the operator has gone quiet after the step before.
    pub fn step(mut self, manifests: Manifests) -> Self {
        self.script.steps.push(manifests.0);
        self
    }

    /// Tries only these faults.
    pub fn faults(mut self, faults: impl IntoIterator<Item = FaultKind>) -> Self {
        self.plan = Plan::Search(faults.into_iter().collect());
        self
    }

    /// Stops after this long, and reports the runs that didn't finish as skipped. The default is ten
    /// minutes. A first download of the control plane doesn't count.
    pub fn budget(mut self, budget: Duration) -> Self {
        self.budget = budget;
        self
    }

    /// How long the operator must do nothing new to count as quiet. The default is a second; an
    /// operator that pauses for longer in mid-work needs more.
    pub fn quiet_period(mut self, quiet: Duration) -> Self {
        self.script.quiet = quiet;
        self
    }

    /// How long the operator may take to connect, and to go quiet after a step. The default is 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.script.timeout = timeout;
        self
    }

    /// Leaves pods unscheduled. By default fake nodes make them ready.
    pub fn without_nodes(mut self) -> Self {
        self.script.nodes = false;
        self
    }

    /// Runs Kubernetes' Deployment and ReplicaSet controllers, for an operator that waits for them.
    pub fn workload_controllers(mut self) -> Self {
        self.script.workload_controllers = true;
        self
    }

    /// Neither faults nor compares `resource`, such as `secrets` or `deployments.apps`. Events and
    /// Leases are always ignored.
    pub fn ignore(mut self, resource: impl Into<String>) -> Self {
        self.script.ignored.push(resource.into());
        self
    }

    /// Shows a progress bar, if standard error is a terminal.
    pub fn progress_bar(mut self) -> Self {
        self.progress = true;
        self
    }

    /// Runs the search. A race is a finding in the report; an error means that there is no verdict.
    pub async fn run(self) -> Result<Report> {
        Box::pin(search::search(self)).await
    }
}
