//! How each fault that strikes a write is played.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use trueup_judge::Fault as FaultKind;

use super::state::{Purpose, Run};
use crate::{
    Fault, Match, Request, Result, Rule, Verb,
    race::{
        effects::effects,
        injection::{Place, Writes},
    },
};

/// How many held events are let through singly.
const SINGLE_EVENTS: usize = 2;

impl Run<'_> {
    /// Lies in wait for the write. What a write does shows only once it is stored, so for a restart
    /// each of its sort is held in turn.
    pub(super) fn arm(&self, fault: FaultKind, writes: &Writes) -> Rule {
        let (sort, ignored) = (writes.clone(), self.scenario.ignored.clone());
        let futile = self.futile_names(writes);
        let all = Match::any().when(move |call| {
            sort.covers(call) && !ignored.has_request(call) && !futile.contains(&call.name)
        });
        match fault {
            FaultKind::Lag => {
                self.proxy.inject_and_hold(all.first(1), Fault::DelayRequest(Duration::ZERO))
            }
            FaultKind::LostReply => self.proxy.inject_and_hold(all.first(1), Fault::LoseReply),
            FaultKind::LateCommit => {
                self.proxy.inject(all.first(1), Fault::CommitLate(Duration::MAX))
            }
            FaultKind::Relist => self.proxy.inject_and_hold(all.first(1), Fault::HoldReply),
            _ => self.proxy.inject(all, Fault::HoldReply),
        }
    }

    /// The names for which the reference's writes in this step were all refused, as a create is that
    /// comes on every pass.
    fn futile_names(&self, writes: &Writes) -> HashSet<String> {
        let Purpose::Trial(_, baseline) = self.purpose else { return HashSet::new() };
        let reference = baseline.reference();
        let time = &reference.phases[self.phases.len()].time;
        let calls =
            || reference.calls.iter().filter(|call| time.contains(&call.at) && writes.covers(call));
        let accepted = HashSet::<_>::from_iter(
            calls().filter(|call| call.is_accepted_write()).map(|call| &call.name),
        );
        calls()
            .map(|call| &call.name)
            .filter(|name| !name.is_empty() && !accepted.contains(name))
            .cloned()
            .collect()
    }

    /// Plays the fault out once the write comes, and leaves the network healthy.
    pub(super) async fn strike(
        &mut self,
        fault: FaultKind,
        writes: &Writes,
        mut rule: Rule,
    ) -> Result<()> {
        let resource = &writes.resource;
        if self.await_write(fault, writes, &mut rule).await? {
            self.strikes.push(Instant::now());
            self.observer.note_activity();
            match fault {
                FaultKind::Lag => self.lag(resource).await?,
                FaultKind::LostReply => {
                    self.leave_in_doubt(writes).await?;
                    self.mark(format!("the events of {resource} flow again"));
                }
                FaultKind::LateCommit => {
                    self.leave_in_doubt(writes).await?;
                    self.mark("the write that was answered 504 reaches the server".into());
                }
                FaultKind::Relist => self.relist(resource, &rule).await?,
                _ => {
                    self.kill().await?;
                    self.launch().await?;
                }
            }
        }
        rule.remove();
        self.proxy.release_events(resource);
        Ok(())
    }

    /// Whether it came.
    async fn await_write(
        &mut self,
        fault: FaultKind,
        writes: &Writes,
        rule: &mut Rule,
    ) -> Result<bool> {
        let (patience, deadline) = (self.patience(), Instant::now() + self.scenario.timeout);
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            self.until(left, |run| rule.hits() > 0 || run.observer.silence() > patience).await?;
            if rule.hits() == 0 || fault != FaultKind::Restart {
                return Ok(rule.hits() > 0);
            }
            let has_come = match &writes.only {
                Some(place) => {
                    self.observer.sync(Some(&writes.resource), &self.scenario.ignored).await?;
                    self.has_come(writes, place)
                }
                // A crash after a conflict would show nothing.
                None => self
                    .recording()
                    .writes()
                    .any(|call| call.at >= self.began && writes.covers(call)),
            };
            if has_come || left.is_zero() || self.observer.silence() > patience {
                return Ok(has_come);
            }
            std::mem::replace(rule, self.arm(fault, writes)).remove();
        }
    }

    fn has_come(&self, writes: &Writes, place: &Place) -> bool {
        let recording = self.so_far();
        let effects = effects(&recording, place.step);
        effects.iter().any(|effect| {
            writes.covers(effect.call) && effect.places.iter().any(|(other, _)| other == place)
        })
    }

    /// A nudge wakes most operators. One that filters its root's events still wakes for the first of
    /// its own writes' events, while the rest are missing.
    async fn lag(&mut self, resource: &str) -> Result<()> {
        let brief = self.quiet_period() - self.scenario.quiet / 2;
        self.pause(brief).await?;
        if !self.has_surplus() && self.nudge().await? {
            self.pause(brief).await?;
        }
        for _ in 0..SINGLE_EVENTS {
            let held = |run: &Self| {
                let deliveries = run.proxy.deliveries();
                deliveries
                    .iter()
                    .filter(|event| event.resource == resource && event.delivered.is_none())
                    .count()
            };
            if held(self) < 2 || self.has_surplus() {
                break;
            }
            self.mark(format!("one event of {resource} is let through"));
            self.proxy.drip_event(resource);
            self.pause(brief).await?;
        }
        self.mark(format!("the events of {resource} flow again"));
        Ok(())
    }

    /// Gives the operator time to act on the error, however slowly it works, and through a back-off.
    async fn leave_in_doubt(&mut self, writes: &Writes) -> Result<()> {
        let patience = self.patience();
        self.until(self.scenario.timeout, |run| {
            !run.may_yet_repeat(writes) || run.observer.silence() > patience
        })
        .await?;
        self.pause(self.quiet_period()).await
    }

    /// Whether the faulted write is a create or a delete that the operator has yet to follow up, by
    /// asking for that name again or by sending one more than in the reference run.
    fn may_yet_repeat(&self, writes: &Writes) -> bool {
        let Purpose::Trial(_, baseline) = self.purpose else { return false };
        let mut calls = self.calls();
        calls.retain(|call| call.at >= self.began && call.resource == writes.resource);
        let mut since = calls.iter().skip_while(|call| call.fault.is_none());
        let Some(faulted) = since.next() else { return false };
        let asks_again = |call: &Request| {
            !call.name.is_empty()
                && (&call.namespace, &call.name) == (&faulted.namespace, &faulted.name)
        };
        let due =
            baseline.reference().writes_in(self.phases.len()).filter(|call| writes.covers(call));
        matches!(faulted.verb, Verb::Create | Verb::Delete)
            && !since.any(asks_again)
            && calls.iter().filter(|call| writes.covers(call)).count() <= due.count()
    }

    async fn relist(&mut self, resource: &str, rule: &Rule) -> Result<()> {
        let watches = |run: &Self| run.proxy.count(Match::watch(resource));
        let before = watches(self);
        self.mark(format!("the watches of {resource} expire"));
        self.proxy.expire_watches(resource);
        self.proxy.release_events(resource);
        rule.remove();
        self.until(self.patience(), |run| watches(run) > before).await?;
        self.observer.note_activity();
        Ok(())
    }
}
