//! One run of the operator through the steps.

mod cluster;
mod inject;
mod observer;
mod state;

use std::time::{Duration, Instant};

use trueup_judge::Difference;

pub(super) use self::{cluster::Cluster, state::Purpose};
use self::{observer::Observer, state::Run};
use super::{
    error::Result, judge::Baseline, operator::Operator, recording::Recording, schedule::Scenario,
};

pub(super) async fn run(
    cluster: Cluster,
    scenario: &Scenario,
    operator: &Operator,
    purpose: Purpose<'_>,
) -> Result<Recording> {
    let proxy = Run::proxy(&cluster).await?;
    let (start, observer) = (Instant::now(), Observer::new());
    let (running, retired, phases, marks) = Default::default();
    let mut run = Run {
        running,
        observer,
        proxy,
        retired,
        cluster,
        scenario,
        operator,
        purpose,
        start,
        began: start,
        phases,
        marks,
    };
    if !scenario.ignores("", "pods") {
        run.observer.observe(&run.cluster, "", "v1", "pods").await;
    }
    if let Purpose::Trial(_, baseline) = purpose {
        for write in baseline.reference().writes() {
            run.observer.observe(&run.cluster, &write.group, &write.version, &write.resource).await;
        }
    }
    for phase in 0..=scenario.steps.len() {
        run.play(phase).await?;
    }
    // Only now, since the operator may install CRDs of its own.
    if matches!(purpose, Purpose::Reference) {
        run.cluster.check_resources(&scenario.ignored).await?;
    }
    Ok(run.recording())
}

impl Run<'_> {
    async fn play(&mut self, phase: usize) -> Result<()> {
        let armed = match self.purpose {
            Purpose::Trial(injection, baseline)
                if baseline.reference().writes_in(phase).any(|write| injection.covers(write)) =>
            {
                Some((injection, self.arm(injection)))
            }
            _ => None,
        };
        match phase.checked_sub(1) {
            None => self.launch().await?,
            Some(step) => {
                self.mark(format!("{} is applied", self.scenario.phase_name(phase)));
                self.cluster.apply(&self.scenario.steps[step]).await?;
            }
        }
        if let Some((injection, rule)) = armed {
            self.play_fault(injection, rule).await?;
        }

        let mut went_quiet = match self.purpose {
            Purpose::Trial(_, baseline) => self.settle_like(baseline).await?,
            _ => self.settle_freely(self.scenario.quiet).await?,
        };
        let rested = self.next_version().await?;
        let mut end = rested;
        if matches!(self.purpose, Purpose::Control) {
            let Scenario { quiet, timeout, .. } = *self.scenario;
            went_quiet = went_quiet
                && self.settle_freely(quiet * 2).await?
                && (!self.nudge().await? || self.quiet(quiet, timeout).await?);
            end = self.next_version().await?;
        }
        self.observer.sync().await?;
        let phase = self.phase(rested, end, went_quiet);
        self.began = phase.time.end;
        self.phases.push(phase);
        Ok(())
    }

    async fn next_version(&self) -> Result<u64> {
        Ok(self.cluster.plane.revision().await?.0 + 1)
    }

    /// With nothing to compare with, silence is all there is to go by. Before a step's first write it
    /// is likelier to be a slow start than the end.
    async fn settle_freely(&mut self, quiet: Duration) -> Result<bool> {
        let (began, step) = (self.began, !self.phases.is_empty());
        let wrote =
            |run: &Self| run.calls().iter().any(|call| call.at >= began && call.verb.is_write());
        if !self.quiet(if step { quiet } else { quiet / 2 }, self.scenario.timeout).await? {
            return Ok(false);
        }
        let longer = match (step, wrote(self)) {
            (true, false) => quiet * 3,
            (false, false) => quiet / 2,
            (_, true) => quiet,
        };
        self.quiet(longer, self.scenario.timeout).await
    }

    /// Waits for quiet, and then for as long as the operator may still be backing off before a retry.
    async fn settle_like(&mut self, baseline: &Baseline) -> Result<bool> {
        let Scenario { quiet, timeout, .. } = *self.scenario;
        let idle = baseline.reference().writes_in(self.phases.len()).next().is_none();
        let deadline = Instant::now() + timeout + self.scenario.patience();
        loop {
            let settled = self.quiet(if idle { quiet / 2 } else { quiet }, quiet).await?;
            let differences = self.differences(baseline);
            // A surplus can't be undone, so the rest is only for the story.
            if differences.iter().any(Difference::is_surplus) {
                return self.quiet(quiet, quiet).await.map(|_| true);
            }
            if settled
                && (differences.is_empty() || self.observer.silence() >= self.scenario.patience())
            {
                return Ok(true);
            }
            if Instant::now() >= deadline {
                return Ok(settled);
            }
            if settled {
                self.until(quiet, |run| run.observer.silence() < quiet / 2).await?;
            }
        }
    }
}
