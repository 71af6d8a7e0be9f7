//! Playing the plan's faults on a request, to the server or to an outside service.

use std::time::Duration;

use super::{
    plan::Strike,
    record::Role,
    stage::{Stage, Who},
};
use crate::{
    declare::{Check, Fault},
    model::Call,
    network::{Fate, Loss},
};

/// The longest ordinary delay of a message, in milliseconds.
pub const SLOWEST: u64 = 12;
const ON_ANY_REQUEST: [Fault; 4] =
    [Fault::LostRequest, Fault::LostReply, Fault::SlowReply, Fault::LateCommit];

#[derive(Clone)]
pub struct Ticket {
    pub process: usize,
    pub strike: Option<Strike>,
}

impl Stage {
    /// Chooses the fate of a request. `told` is how a story names it. With `None` its sender is dead.
    pub fn launch(
        &mut self,
        process: usize,
        site: &str,
        call: Option<&Call>,
        told: &dyn std::fmt::Display,
    ) -> Option<(Fate, Ticket)> {
        self.check_panics();
        if self.processes[process].who == Who::Operator && self.unrest.is_spinning() {
            self.fail(
                Check::Quiet,
                format!("requests that change nothing come without a pause, such as `{told}`"),
            );
        }
        if self.processes[process].is_dead || self.is_over() {
            return None;
        }
        let (possible, weight) = self.possible(process, call);
        let (delay, strike) = self.progress.meet(self.step, site, &possible, weight, SLOWEST);
        let mut fate =
            Fate { there: delay, back: Duration::from_millis(1) + delay / 2, loss: None };
        let resource = call.map_or("", |call| &call.resource);
        if let Some(strike) = &strike {
            self.unrest.lasts(strike.delay());
            match strike.fault {
                Fault::LostRequest => {
                    self.note(
                        Role::Fault,
                        resource,
                        format!("the operator's request is lost: {told}"),
                    );
                    fate.loss = Some(Loss::Request);
                }
                Fault::LostReply => fate.loss = Some(Loss::Reply),
                Fault::SlowReply => fate.back = strike.delay(),
                Fault::LateCommit => {
                    self.note(
                        Role::Fault,
                        resource,
                        format!("the operator is told that a request timed out: {told}"),
                    );
                    (fate.there, fate.loss) = (strike.delay(), Some(Loss::Patience));
                }
                Fault::Restart if strike.millis.is_multiple_of(4) => {
                    self.note(
                        Role::Fault,
                        resource,
                        format!("the operator dies as it is about to {told}"),
                    );
                    self.kill(process);
                    return None;
                }
                _ => {}
            }
        }
        Some((fate, Ticket { process, strike }))
    }

    pub fn tell_landing(&mut self, ticket: &Ticket, role: Role, resource: &str, told: String) {
        let Ticket { process, strike } = ticket;
        let who = match &self.processes[*process].who {
            Who::Operator => "the operator",
            Who::Test => "the test",
            Who::Actor(name) => name,
        };
        let sequel = match strike.as_ref().map(|strike| (strike.fault, strike.delay())) {
            Some((Fault::LostReply, _)) => ", but the reply is lost".into(),
            Some((Fault::SlowReply, delay)) => {
                format!(", and the reply takes {:.3} s", delay.as_secs_f64())
            }
            Some((Fault::LateCommit, _)) => ", after all".into(),
            Some((Fault::Restart, _)) => ", but it dies before the reply".into(),
            Some((Fault::ShortPage, _)) => ", and the page has just one item".into(),
            _ => String::new(),
        };
        self.note(
            if sequel.is_empty() { role } else { Role::Fault },
            resource,
            format!("{who} {told}{sequel}"),
        );
    }

    /// Checks the state that a request has left, and plays a fault that comes after it.
    pub fn follow_landing(&mut self, Ticket { process, strike }: &Ticket, has_changed: bool) {
        if has_changed {
            self.check_changes();
        }
        match strike.as_ref().map(|strike| strike.fault) {
            Some(Fault::Restart) => self.kill(*process),
            Some(Fault::LostLease) => {
                self.note(Role::Fault, "", "the leader is cut off from its Lease".into());
                let election = self.test.settings.leader_election.as_ref();
                let lease = election.map(|it| it.lease_duration).unwrap_or_default();
                self.processes[*process].cut_off_until = Some(tokio::time::Instant::now() + lease);
                // It steps down, and then waits for its own hold to run out.
                self.unrest.lasts(lease * 3);
            }
            Some(Fault::Nudge) => {
                self.note(Role::Fault, "", "someone annotates the test's objects".into());
                self.nudge();
            }
            Some(Fault::Hurry)
                if strike.as_ref().is_some_and(|strike| strike.step == self.step) =>
            {
                self.note(Role::Fault, "", "the next step comes early".into());
                self.begin_step(self.step + 1);
                self.test.clone().steps[self.step].0.iter().for_each(|deed| self.play(deed));
                self.check_changes();
            }
            _ => {}
        }
    }

    /// The faults that can strike a request, and their weight. Reads and renewals go wrong less
    /// often, or they would take all the faults of a step.
    fn possible(&self, process: usize, call: Option<&Call>) -> (Vec<Fault>, u32) {
        let mut faults = ON_ANY_REQUEST.to_vec();
        match call {
            _ if self.processes[process].who != Who::Operator => return (Vec::new(), 0),
            Some(call) if call.resource.is_empty() => return (Vec::new(), 0),
            Some(call) if call.resource == "leases" => return (faults, 1),
            Some(call) if !call.is_write() => {
                faults.extend(call.query.contains_key("limit").then_some(Fault::ShortPage));
                return (faults, 2);
            }
            _ => {}
        }
        let next = self.test.steps.get(self.step + 1);
        let can_hurry = next.is_some_and(|next| next.can_hurry())
            && !self.progress.has_hurried()
            && self.test.always.iter().all(|(step, _)| *step != Some(self.step + 1))
            && !self.is_acting
            && !self.is_after_rest;
        faults.extend([Fault::Restart, Fault::Nudge]);
        faults.extend(can_hurry.then_some(Fault::Hurry));
        faults.extend(self.test.settings.leader_election.is_some().then_some(Fault::LostLease));
        (faults, 8)
    }
}
