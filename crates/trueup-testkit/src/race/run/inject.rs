//! How each fault is played.

use std::time::Duration;

use trueup_judge::Difference;

use super::state::{Purpose, Run};
use crate::{
    Fault, Match, Request, Rule, Verb,
    race::{
        error::Result,
        fault::{FaultKind, Injection},
        schedule::Scenario,
    },
};

/// How many held events are let through singly.
const SINGLE_EVENTS: usize = 2;

impl Run<'_> {
    /// Lies in wait for the write.
    pub(super) fn arm(&self, injection: &Injection) -> Rule {
        let write = injection.first_write();
        match injection.fault {
            FaultKind::Lag => {
                self.proxy.inject_and_hold(write, Fault::DelayRequest(Duration::ZERO))
            }
            FaultKind::LostReply => self.proxy.inject_and_hold(write, Fault::LoseReply),
            FaultKind::LateCommit => self.proxy.inject(write, Fault::CommitLate(Duration::MAX)),
            FaultKind::Relist => self.proxy.inject_and_hold(write, Fault::HoldReply),
            FaultKind::Restart => self.proxy.inject(write, Fault::HoldReply),
        }
    }

    /// Plays the fault out once the write comes, and leaves the network healthy.
    pub(super) async fn play_fault(&mut self, injection: &Injection, rule: Rule) -> Result<()> {
        let (patience, resource) = (self.scenario.patience(), &injection.resource);
        self.until(self.scenario.timeout, |run| {
            rule.hits() > 0 || run.observer.silence() > patience
        })
        .await?;
        if rule.hits() > 0 {
            self.observer.note_activity();
            match injection.fault {
                FaultKind::Lag => self.lag(resource).await?,
                FaultKind::LostReply => {
                    self.leave_in_doubt(injection).await?;
                    self.mark(format!("the events of {resource} flow again"));
                }
                FaultKind::LateCommit => {
                    self.leave_in_doubt(injection).await?;
                    self.mark("the write that was answered 504 reaches the server".into());
                }
                FaultKind::Relist => self.relist(resource, &rule).await?,
                FaultKind::Restart => self.restart().await?,
            }
        }
        rule.remove();
        self.proxy.release_events(resource);
        Ok(())
    }

    /// A nudge wakes most operators. One that filters its root's events still wakes for the first of
    /// its own writes' events, while the rest are missing.
    async fn lag(&mut self, resource: &str) -> Result<()> {
        let brief = self.scenario.quiet / 2;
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
    async fn leave_in_doubt(&mut self, injection: &Injection) -> Result<()> {
        let Scenario { quiet, timeout, .. } = *self.scenario;
        let patience = self.scenario.patience();
        self.until(timeout, |run| {
            !run.may_yet_repeat(injection) || run.observer.silence() > patience
        })
        .await?;
        self.pause(quiet).await
    }

    /// Whether the faulted write is a create or a delete that the operator has yet to follow up, by
    /// asking for that name again or by sending one more than in the reference run.
    fn may_yet_repeat(&self, injection: &Injection) -> bool {
        let Purpose::Trial(_, baseline) = self.purpose else { return false };
        let mut calls = self.calls();
        calls.retain(|call| call.at >= self.began && call.resource == injection.resource);
        let mut since = calls.iter().skip_while(|call| call.fault.is_none());
        let Some(faulted) = since.next() else { return false };
        let asks_again = |call: &Request| {
            !call.name.is_empty()
                && (&call.namespace, &call.name) == (&faulted.namespace, &faulted.name)
        };
        let due =
            baseline.reference().writes_in(self.phases.len()).filter(|call| injection.covers(call));
        matches!(faulted.verb, Verb::Create | Verb::Delete)
            && !since.any(asks_again)
            && calls.iter().filter(|call| injection.covers(call)).count() <= due.count()
    }

    async fn relist(&mut self, resource: &str, rule: &Rule) -> Result<()> {
        let watches = |run: &Self| run.proxy.count(Match::watch(resource));
        let before = watches(self);
        self.mark(format!("the watches of {resource} expire"));
        self.proxy.expire_watches(resource);
        self.proxy.release_events(resource);
        rule.remove();
        self.until(self.scenario.patience(), |run| watches(run) > before).await?;
        self.observer.note_activity();
        Ok(())
    }

    /// The old operator's writes are let finish first: one that lands after a restart is a late commit.
    /// The new one gets a new proxy, so that nothing left of the old can reach the server.
    async fn restart(&mut self) -> Result<()> {
        self.mark("the operator is killed".into());
        self.running = None;
        self.quiet(self.scenario.quiet / 10, self.scenario.timeout).await?;
        let old = std::mem::replace(&mut self.proxy, Self::proxy(&self.cluster).await?);
        self.observer.change_proxy();
        self.retired.0.extend(old.requests_from(0));
        self.retired.1.extend(old.deliveries());
        drop(old);
        self.cluster.free_leases(&self.retired.0).await;
        self.launch().await
    }

    /// Gives the operator time to react. It is bounded, as some create for as long as events are held.
    async fn pause(&mut self, length: Duration) -> Result<()> {
        self.quiet(length, length * 2).await.map(drop)
    }

    fn has_surplus(&self) -> bool {
        matches!(self.purpose, Purpose::Trial(_, baseline) if self.differences(baseline).iter().any(Difference::is_surplus))
    }
}
