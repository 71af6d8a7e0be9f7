//! The delays and losses between the processes and the server.

use std::sync::Arc;

use tokio::time::Instant;
use trueup_sim::internals::{Answer, Call, Cluster, Director, Event, Fate, Loss, Passage, Reply};

use crate::{
    checks::Sent,
    world::{Process, World, up_to},
};

/// The most objects in a page, so that even small lists have several.
const PAGE: &str = "2";

impl Director for World {
    /// With whether it lands late.
    type Ticket = (Sent, bool);

    fn cluster(&mut self) -> &mut Cluster {
        &mut self.cluster
    }

    fn sending(&mut self, process: usize, call: &Arc<Call>) -> Option<(Fate, Self::Ticket)> {
        let (Process { dead, cut_off_until, .. }, weather) =
            (&self.processes[process], self.weather);
        let is_cut_off = cut_off_until.is_some_and(|until| Instant::now() < until);
        if *dead || (is_cut_off && call.resource == "leases") {
            return None;
        }
        let sent = self.check_sending(process, call);
        let mut fate =
            Fate { there: up_to(weather.latency), back: up_to(weather.latency), loss: None };
        // Reads and renewals go wrong less often, or nothing would ever get done.
        let rarity = if call.is_write() && call.resource != "leases" { 1 } else { 4 };
        if !call.resource.is_empty() && fastrand::u8(..100) < weather.fault_percent / rarity {
            match fastrand::u8(..4) {
                0 => fate.loss = Some(Loss::Request),
                _ if call.verb == "watch" => {}
                1 => fate.loss = Some(Loss::Reply),
                2 => fate.back = up_to(weather.lateness),
                _ => (fate.there, fate.loss) = (up_to(weather.lateness), Some(Loss::Patience)),
            }
        }
        self.log.note(|| format!("{process} sends {call}: {fate:?}"));
        Some((fate, (sent, fate.loss == Some(Loss::Patience))))
    }

    fn landing(&mut self, (sent, late): &Self::Ticket, call: &Arc<Call>) -> Option<Answer> {
        let mut call = call.clone();
        if call.query.get("limit").is_some_and(|limit| limit != "1") {
            Arc::make_mut(&mut call).query.insert("limit".into(), PAGE.into());
        }
        let before = self.live_pods().len();
        let answer = self.cluster.server.handle(&call);
        let answer =
            answer.map_err(|gap| self.log.violate(format!("{call} meets {gap:?}"))).ok()?;
        if let Answer::Reply((code, _)) = answer {
            let version = self.store().version();
            self.log.note(|| format!("  {call} of {} lands: {code} at {version}", sent.process));
        }
        self.landed(sent, &call, before, *late);
        Some(answer)
    }

    fn replying(&mut self, (sent, _): &Self::Ticket, call: &Call, reply: Option<&Reply>) -> bool {
        self.check_reply(sent, call, reply);
        true
    }

    fn passage(&mut self, _: usize, _: &str, event: &Event) -> Passage {
        Passage::After(up_to(if is_of_pod(event) {
            self.weather.pod_lag
        } else {
            self.weather.root_lag
        }))
    }

    fn delivering(&mut self, process: usize, _: &str, event: &Event) -> bool {
        self.check_store(process);
        self.log.note(|| format!("  event {} reaches {process}", event.version));
        if is_of_pod(event) {
            self.processes[process].pods_seen = event.version;
        }
        true
    }
}

fn is_of_pod(event: &Event) -> bool {
    &*event.stored.resource == "pods"
}
