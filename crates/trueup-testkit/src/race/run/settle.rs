//! Telling when the operator has finished a step's work.

use std::time::{Duration, Instant};

use trueup_judge::Difference;

use super::state::{Purpose, Run};
use crate::{
    Result,
    race::{
        effects::{distinct, longest_pause},
        scenario::Scenario,
    },
};

impl Run<'_> {
    /// With nothing to compare with, silence is all there is to go by.
    pub(super) async fn settle_freely(&mut self) -> Result<bool> {
        self.quiet(self.scenario.quiet, self.scenario.timeout).await
    }

    /// Sees whether the operator was only pausing. After a pause that ends in new work, it waits
    /// for twice that. Returns whether it is quiet in the end.
    pub(super) async fn linger(&mut self, least: Duration) -> Result<bool> {
        let Scenario { quiet, timeout, .. } = *self.scenario;
        if self.phases.is_empty() && self.recording().writes().next().is_none() {
            return Ok(true);
        }
        loop {
            let pause = longest_pause(&self.so_far(), self.phases.len());
            let length = least.max(pause * 2).min(timeout);
            let Some(left) = length.checked_sub(self.idleness()) else {
                return self.quiet(quiet, timeout).await;
            };
            if self.began.elapsed() > timeout * 2 + length {
                return Ok(false);
            }
            self.until(left, |_| false).await?;
        }
    }

    /// Waits for quiet, and then for as long as the operator may still be backing off before a retry.
    pub(super) async fn settle_like_baseline(&mut self) -> Result<bool> {
        let Scenario { quiet, timeout, .. } = *self.scenario;
        let has_no_work = matches!(self.purpose, Purpose::Trial(_, baseline)
            if baseline.reference().writes_in(self.phases.len()).next().is_none());
        let deadline = Instant::now() + timeout + self.patience();
        loop {
            let settled = self.quiet(if has_no_work { quiet / 2 } else { quiet }, quiet).await?;
            let differences = self.differences();
            // A surplus can't be undone, so the rest is only for the story.
            if differences.iter().any(Difference::is_surplus) {
                return self.quiet(quiet, quiet).await.map(|_| true);
            }
            let has_waited = match differences[..] {
                [] => self.quiet_period() == quiet || self.idleness() >= self.quiet_period(),
                _ => self.observer.silence() >= self.patience(),
            };
            if settled && has_waited || Instant::now() >= deadline {
                return Ok(settled);
            }
            if settled {
                self.until(quiet, |run| run.observer.silence() < quiet / 2).await?;
            }
        }
    }

    /// How long ago the operator last did something new, or was last given a reason to.
    fn idleness(&self) -> Duration {
        let recording = self.so_far();
        let writes = distinct(&recording, self.phases.len()).into_iter().map(|(call, _)| call.at);
        writes.chain(self.marks.last().map(|(at, _)| *at)).max().unwrap_or(self.began).elapsed()
    }
}
