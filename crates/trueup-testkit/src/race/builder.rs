//! Saying what to search, and how.

use std::time::Duration;

use trueup_judge::Fault as FaultKind;

use super::{
    injection::Writes,
    operator::Operator,
    plan::Plan,
    report::Report,
    scenario::Scenario,
    schedule::{Schedule, ScheduleFile},
    search::search,
};
use crate::{
    Result,
    manifests::read::{Batch, Manifests},
};

/// A search for races in one operator.
#[derive(Debug)]
#[must_use]
pub struct Race {
    operator: Operator,
    scenario: Scenario,
    plan: Plan,
    aim: Option<String>,
    budget: Duration,
    progress: bool,
}

impl Race {
    /// The faults that a search tries unless it is told otherwise.
    pub const FAULTS: &[FaultKind] = super::plan::USUAL;

    /// A search with the usual [`FAULTS`](Self::FAULTS). It needs at least one [`step`](Self::step).
    pub fn new(operator: Operator) -> Self {
        let plan = Plan::Search(Self::FAULTS.into());
        Self {
            operator,
            scenario: Scenario::default(),
            plan,
            aim: None,
            budget: Duration::from_secs(600),
            progress: false,
        }
    }

    /// Repeats the run that led to a finding, with the manifests and settings that it had.
    pub fn replay(operator: Operator, schedule: Schedule) -> Self {
        let ScheduleFile { scenario, injection, .. } = schedule.0;
        Self { scenario, plan: Plan::Replay(injection), ..Self::new(operator) }
    }

    /// Applies these before the operator starts.
    pub fn setup(mut self, manifests: Manifests) -> Self {
        self.scenario.setup.push(manifests.0);
        self
    }

    /// Applies these once the operator has gone quiet after the step before.
    pub fn step(mut self, manifests: Manifests) -> Self {
        self.scenario.steps.push(manifests.0);
        self
    }

    /// Deletes these, as `kubectl delete` would, in order with the [`step`](Self::step)s.
    pub fn delete(mut self, manifests: Manifests) -> Self {
        self.scenario.steps.push(Batch { delete: true, ..manifests.0 });
        self
    }

    /// Strikes only this write, such as `create pods`, `update podsets/status`, `create secrets db-ca`,
    /// or any write to `pods`. The faults that strike no write are left out.
    pub fn aim(mut self, write: impl Into<String>) -> Self {
        self.aim = Some(write.into());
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

    /// How long the operator must do nothing new to count as quiet. The default is a second. A
    /// pause in mid-work of up to six is noticed and allowed for; a longer one needs more.
    pub fn quiet_period(mut self, quiet: Duration) -> Self {
        self.scenario.quiet = quiet;
        self
    }

    /// How long the operator may take to connect, and to go quiet after a step. The default is 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.scenario.timeout = timeout;
        self
    }

    /// Leaves pods unscheduled. By default fake nodes make them ready.
    pub fn without_nodes(mut self) -> Self {
        self.scenario.nodes = false;
        self
    }

    /// Runs Kubernetes' Deployment and ReplicaSet controllers. Those of the workloads that the operator
    /// or a step makes are run in any case.
    pub fn workload_controllers(mut self) -> Self {
        self.scenario.workload_controllers = true;
        self
    }

    /// Runs more of Kubernetes' own controllers: see [`Builder::controllers`](crate::Builder::controllers).
    pub fn controllers(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.scenario.controllers.extend(names.into_iter().map(Into::into));
        self
    }

    /// Neither faults nor compares a resource, such as `secrets` or `deployments.apps`, an object, such
    /// as `secrets/db`, or a field, such as `secrets/db:data.password`. Events and leader election are
    /// always ignored.
    pub fn ignore(mut self, resource: impl Into<String>) -> Self {
        self.scenario.ignored.0.push(resource.into());
        self
    }

    /// Shows a progress bar, if standard error is a terminal.
    pub fn progress_bar(mut self) -> Self {
        self.progress = true;
        self
    }

    /// Runs the search. A race is a finding in the report; an error means that there is no verdict.
    pub async fn run(self) -> Result<Report> {
        let Self { operator, scenario, plan, aim, budget, progress } = self;
        let is_known =
            |fault: &&FaultKind| Self::FAULTS.contains(fault) || fault.upheaval().is_some();
        if let Plan::Search(faults) = &plan
            && let Some(fault) = faults.iter().find(|fault| !is_known(fault))
        {
            return Err(crate::Error::input(fault, "only the simulator injects this fault"));
        }
        let aim = aim.as_deref().map(Writes::parse).transpose()?;
        Box::pin(search(operator, scenario, plan, aim, budget, progress)).await
    }
}
