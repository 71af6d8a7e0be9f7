//! What crosses the network in a run: its fate, its checks, and its line in the story.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;
use trueup_judge::qualified;

use super::{
    record::Role,
    stage::{Stage, Who},
    striking::{SLOWEST, Ticket},
};
use crate::{
    declare::{Check, Fault},
    json::{name, text, uid},
    model::{Answer, Call, Event, Reply, Unmodelled},
    network::{Cluster, Director, Fate, Passage},
};

impl Director for Stage {
    type Ticket = Ticket;

    fn cluster(&mut self) -> &mut Cluster {
        &mut self.cluster
    }

    fn sending(&mut self, process: usize, call: &Arc<Call>) -> Option<(Fate, Ticket)> {
        let is_cut_off =
            self.processes[process].cut_off_until.is_some_and(|until| Instant::now() < until);
        if is_cut_off && call.resource == "leases" {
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
            self.check_losses(&call, &changes);
            self.check_outcome(&call, code, body, &changes);
        } else {
            self.note_requests(&changes);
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
