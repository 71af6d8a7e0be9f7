//! Playing the plan's faults on the network, and checking what crosses it.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;
use trueup_judge::{Change, NUDGE, qualified};

use super::{
    plan::Strike,
    record::Role,
    rights::allows,
    stage::{Stage, Who, is_compared},
};
use crate::{
    declare::{Check, Fault},
    json::{name, text, uid},
    model::{Answer, Call, Event, Reply, Unmodelled},
    network::{Cluster, Director, Fate, Loss, Passage},
};

/// The longest ordinary delay of a message, in milliseconds.
const SLOWEST: u64 = 12;
const ON_ANY_REQUEST: [Fault; 4] =
    [Fault::LostRequest, Fault::LostReply, Fault::SlowReply, Fault::LateCommit];

#[derive(Clone)]
pub struct Ticket {
    process: usize,
    strike: Option<Strike>,
}

impl Stage {
    /// Chooses the fate of a request, to the server or to an outside service. `told` is how a story
    /// names it. With `None` its sender is dead.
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
                self.processes[*process].has_lost_lease = true;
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
            && !self.is_acting
            && !self.is_after_rest;
        faults.extend([Fault::Restart, Fault::Nudge]);
        faults.extend(can_hurry.then_some(Fault::Hurry));
        faults.extend(self.test.settings.leader_election.is_some().then_some(Fault::LostLease));
        (faults, 8)
    }

    fn check_rights(&mut self, call: &Call, verb: &str) {
        // The runtime looks out for a missing CRD, and does without if it may not.
        let is_optional = self.test.program.is_none()
            && (verb, &*call.resource) == ("watch", "customresourcedefinitions");
        if !is_optional && self.rights.as_ref().is_some_and(|rules| !allows(rules, call, verb)) {
            let place = if call.namespace.is_empty() {
                "the cluster".into()
            } else {
                format!("the namespace {}", call.namespace)
            };
            self.fail(
                Check::Rights,
                format!("`{call}` needs the right to {verb} {} in {place}", call.full_resource()),
            );
        }
    }

    /// Checks what a request of the operator's has led to.
    fn check_outcome(&mut self, call: &Arc<Call>, code: u16, body: &Value, changes: &[Arc<Event>]) {
        self.check_rights(call, &call.verb);
        if code == 201 && call.verb == "patch" {
            self.check_rights(call, "create");
        }
        if call.is_write() {
            self.record.writes.push((call.clone(), code));
        }
        let is_optional = || {
            self.optional
                .iter()
                .any(|(version, plural)| (version, plural) == (&call.api_version, &call.resource))
        };
        let why = match (code, body) {
            (404, Value::String(_)) if !call.resource.is_empty() && !is_optional() => {
                Some("no CRD serves it")
            }
            (400 | 403 | 405 | 415 | 422 | 500, status) => Some(text(&status["message"])),
            // A create that finds its object, or a delete that doesn't, has got what it wanted.
            (404, status) if call.is_write() && call.verb != "delete" => {
                Some(text(&status["message"]))
            }
            (409, status) if call.action() == "apply" => Some(text(&status["message"])),
            _ => None,
        };
        if let Some(why) = why {
            self.unrest.refused =
                Some((Instant::now(), format!("`{call}` is refused again and again: {why}")));
        }
        let is_needless = self.is_after_rest && call.subresource != "status";
        for event in changes.iter().filter(|_| is_needless) {
            // A child may rightly follow its root's annotations.
            let is_own = !self.record.applied.contains(event.stored.uid())
                && !event.object().to_string().contains(NUDGE);
            let verb = match event.stored.change {
                Change::Created => "created",
                _ if event.stored.is_leaving() => "deleted",
                _ => "rewritten",
            };
            if is_own && is_compared(event) {
                self.fail(
                    Check::Rewrites,
                    format!("{} is {verb}, though nothing has changed", event.stored.label()),
                );
            }
        }
    }
}

impl Director for Stage {
    type Ticket = Ticket;

    fn cluster(&mut self) -> &mut Cluster {
        &mut self.cluster
    }

    fn sending(&mut self, process: usize, call: &Arc<Call>) -> Option<(Fate, Ticket)> {
        if self.processes[process].has_lost_lease && call.resource == "leases" {
            return None;
        }
        let whose = if self.processes[process].who == Who::Operator { "" } else { "another's " };
        self.launch(
            process,
            &format!("{whose}{} {}", call.verb, call.full_resource()),
            Some(call),
            call,
        )
    }

    fn landing(&mut self, ticket: &Ticket, call: &Arc<Call>) -> Option<Answer> {
        let mut call = call.clone();
        if ticket.strike.as_ref().is_some_and(|strike| strike.fault == Fault::ShortPage) {
            Arc::make_mut(&mut call).query.insert("limit".into(), "1".into());
        }
        let (who, store) =
            (self.processes[ticket.process].who.clone(), &mut self.cluster.server.store);
        // Only the operator suffers from a compaction.
        store.compacted = if who == Who::Operator { self.compacted } else { 0 };
        let before = store.version();
        let answer = self.cluster.server.handle(&call).map_err(|Unmodelled(what)| {
            self.fail(
                Check::Modelled,
                format!("`{call}` ({}) needs {what}, which isn't modelled", call.path),
            );
        });
        let answer = answer.ok()?;
        let (code, body) = match &answer {
            Answer::Reply((code, body)) => (*code, &**body),
            Answer::Watch(_) => (200, &Value::Null),
        };
        let changes = self.cluster.server.store.since(before).to_vec();
        let is_news = call.is_write() && !["events", "leases"].contains(&call.resource.as_str());
        let told = match (code, call.is_write()) {
            (201, _) if call.object_name().is_empty() && is_news => {
                format!(
                    "writes: create {}/{}",
                    call.resource,
                    qualified(&call.namespace, name(body))
                )
            }
            (200..300, true) if changes.is_empty() => {
                format!("writes, and changes nothing: {call}")
            }
            (200..300, true) => format!("writes: {call}"),
            (200..300, false) => format!("reads: {call}"),
            _ => format!(
                "is answered {}: {call}",
                format!("{code} {}", text(&body["reason"])).trim_end()
            ),
        };
        if who == Who::Test && code == 201 && body["metadata"]["generateName"].is_null() {
            self.record.applied.insert(uid(body).into());
        }
        self.tell_landing(
            ticket,
            if is_news { Role::Write } else { Role::Detail },
            &call.resource,
            told,
        );
        if who == Who::Operator {
            self.check_outcome(&call, code, body, &changes);
        }
        self.follow_landing(ticket, !changes.is_empty());
        Some(answer)
    }

    fn replying(&mut self, ticket: &Ticket, _: &Call, _: Option<&Reply>) -> bool {
        !self.processes[ticket.process].is_dead
    }

    fn passage(&mut self, process: usize, type_: &str, event: &Event) -> Passage {
        if self.processes[process].who != Who::Operator || self.processes[process].is_dead {
            return Passage::After(Duration::ZERO);
        }
        let (resource, possible) =
            (&*event.kind.plural, [Fault::Lag, Fault::Lag, Fault::CutWatch, Fault::Relist]);
        let (delay, strike) =
            self.progress.meet(self.step, &format!("event {resource}"), &possible, 4, SLOWEST);
        let Some(strike) = strike else { return Passage::After(delay - Duration::from_millis(1)) };
        let (event, seconds) = (
            format!("the {type_} event for {}", event.stored.label()),
            strike.delay().as_secs_f64(),
        );
        let (passage, told) = match strike.fault {
            Fault::CutWatch => (Passage::Cut, format!("a watch is cut off before {event}")),
            Fault::Relist => (
                Passage::Expire(strike.delay()),
                format!("{event} is never sent, and its watch expires in {seconds:.3} s"),
            ),
            _ => {
                (Passage::After(strike.delay()), format!("{event} is withheld for {seconds:.3} s"))
            }
        };
        self.unrest.lasts(strike.delay());
        self.note(Role::Fault, resource, told);
        passage
    }

    fn delivering(&mut self, process: usize, type_: &str, event: &Event) -> bool {
        let is_alive = !self.processes[process].is_dead;
        if is_alive && self.processes[process].who == Who::Operator {
            self.note(
                Role::Event,
                &event.kind.plural,
                format!("the operator hears: {type_} {}", event.stored.label()),
            );
        }
        is_alive
    }
}
