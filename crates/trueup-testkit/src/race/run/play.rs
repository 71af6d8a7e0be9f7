//! The course of one run.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{
    built_ins,
    state::{Purpose, Run},
};
use crate::{
    Result,
    race::{
        injection::Target,
        recording::{Ending, Recording},
    },
};

pub(super) enum Played {
    Through(Box<Recording>),
    /// A reference run stopped, since it needs these of Kubernetes' controllers.
    Lacking(Vec<&'static str>),
}

impl Run<'_> {
    /// `running` has the controllers that earlier runs turned out to lack.
    pub(super) async fn play(
        mut self,
        running: &BTreeSet<&'static str>,
        linger: Duration,
    ) -> Result<Played> {
        for phase in 0..=self.scenario.steps.len() {
            if !self.begin(phase).await? {
                self.end_phase(None, Ending::Missed).await?;
                continue;
            }
            let mut rested = None;
            let went_quiet = match self.purpose {
                Purpose::Trial(injection, _) => match injection.target {
                    Target::Rewind(rewind) if rewind.after == phase => {
                        self.settle_like_baseline().await?;
                        self.rewind(rewind).await?;
                        self.settle_like_baseline().await?
                    }
                    Target::End { last }
                        if let Some(upheaval) = injection.fault.upheaval()
                            && last == phase =>
                    {
                        self.settle_like_baseline().await?;
                        let casualties = Some(self.upheave(upheaval).await?);
                        self.end_phase(None, Ending::Quiet).await?;
                        return Ok(Played::Through(
                            Recording { casualties, ..self.recording() }.into(),
                        ));
                    }
                    _ => self.settle_like_baseline().await?,
                },
                Purpose::Reference => {
                    let lacking = |run: &Self| {
                        Vec::from_iter(&built_ins::needed(&run.so_far(), run.scenario) - running)
                    };
                    let went_quiet = self.settle_freely().await?
                        && (!lacking(&self).is_empty() || self.linger(linger).await?);
                    match lacking(&self) {
                        none if none.is_empty() => went_quiet,
                        lacking => return Ok(Played::Lacking(lacking)),
                    }
                }
                Purpose::Control => {
                    let went_quiet = self.settle_freely().await?;
                    rested = Some(self.next_version().await?);
                    went_quiet
                        && self.linger(linger).await?
                        && (!self.nudge().await?
                            || self.quiet(self.scenario.quiet, self.scenario.timeout).await?)
                }
            };
            self.end_phase(rested, if went_quiet { Ending::Quiet } else { Ending::Busy }).await?;
        }
        // Only now, since the operator may install CRDs of its own.
        if matches!(self.purpose, Purpose::Reference) {
            self.cluster.check_resources(&self.scenario.ignored).await?;
        }
        Ok(Played::Through(self.recording().into()))
    }

    /// Lands the step, under the fault if that is due. Returns whether the operator gets to see it.
    async fn begin(&mut self, phase: usize) -> Result<bool> {
        let Purpose::Trial(injection, baseline) = self.purpose else {
            return self.land(phase).await.map(|()| true);
        };
        match &injection.target {
            Target::Writes(writes)
                if writes.only.as_ref().is_none_or(|place| place.step == phase)
                    && baseline.reference().writes_in(phase).any(|write| writes.covers(write)) =>
            {
                let rule = self.arm(injection.fault, writes);
                self.land(phase).await?;
                self.strike(injection.fault, writes, rule).await?;
            }
            Target::Gap { missed } if *missed == phase => {
                self.blind();
                self.land(phase).await?;
                return Ok(false);
            }
            Target::Gap { missed } if missed + 1 == phase => {
                self.land(phase).await?;
                self.unblind().await?;
            }
            _ => self.land(phase).await?,
        }
        Ok(true)
    }

    async fn land(&mut self, phase: usize) -> Result<()> {
        let Some(step) = self.scenario.step(phase) else { return self.launch().await };
        let deadline = Instant::now() + self.scenario.timeout;
        while self.cluster.has_terminating_namespace().await? && Instant::now() < deadline {
            self.until(self.scenario.quiet / 4, |_| false).await?;
        }
        self.mark(format!("{} lands", self.scenario.phase_name(phase)));
        self.landed = if step.delete {
            let must_exist = matches!(self.purpose, Purpose::Reference);
            self.cluster.delete(step, self.scenario, must_exist).await?
        } else {
            self.cluster.apply(step).await?
        };
        self.observer.note_activity();
        Ok(())
    }

    /// `rested` is the version after the operator's first rest, if the run went on from there.
    async fn end_phase(&mut self, rested: Option<u64>, ending: Ending) -> Result<()> {
        let end = self.next_version().await?;
        self.observer.sync(None, &self.scenario.ignored).await?;
        if ending != Ending::Missed {
            let differences = self.differences();
            self.known.extend(&differences);
        }
        let phase = self.phase(rested.unwrap_or(end), end, ending);
        self.began = phase.time.end;
        self.phases.push(phase);
        Ok(())
    }

    async fn next_version(&self) -> Result<u64> {
        Ok(self.cluster.plane.revision().await?.0 + 1)
    }
}
