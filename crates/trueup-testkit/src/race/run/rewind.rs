//! How the faults between steps are played: a server that is behind, and a step that goes unseen.

use std::{collections::BTreeSet, time::Instant};

use super::state::Run;
use crate::{Fault, Match, Result, Revision, Rule, Verb, race::injection::Rewind};

impl Run<'_> {
    /// Most clients tell a new server what they have seen, but none can after a restart.
    pub(super) async fn rewind(&mut self, rewind: Rewind) -> Result<()> {
        let Rewind { to, at_rest, everything, .. } = rewind;
        let past = Revision(match self.phases.get(to) {
            Some(phase) if at_rest => phase.versions.end - 1,
            Some(phase) => phase.landed,
            None => self.landed,
        });
        let resources = if everything { self.resources_read() } else { self.resources_of_steps() };
        let server = format!(
            "a server that has {} as at the {} of {}",
            if everything { "everything".into() } else { listed(&resources) },
            if at_rest { "end" } else { "start" },
            self.scenario.phase_name(to),
        );
        self.strikes.push(Instant::now());

        let rule = self.answer_from(past, &resources);
        self.mark(format!("the operator reconnects, to {server}"));
        self.expire(&resources).await?;
        if rule.hits() > 0 {
            self.catch_up(&rule, &resources).await?;
            self.pause(self.quiet_period()).await?;
            if self.has_surplus() {
                return Ok(());
            }
        } else {
            self.mark("it accepts no answer from the past".into());
        }

        self.kill().await?;
        let rule = self.answer_from(past, &resources);
        self.mark(format!("its successor finds {server}"));
        self.launch().await?;
        self.catch_up(&rule, &resources).await
    }

    /// Keeps all news of the steps' objects from the operator.
    pub(super) fn blind(&mut self) {
        let resources = self.resources_of_steps();
        resources.iter().for_each(|resource| self.proxy.hold_events(resource));
        self.strikes.push(Instant::now());
        self.mark(format!("the operator stops hearing of {}", listed(&resources)));
        let reads = Match::any()
            .when(move |call| !call.verb.is_write() && resources.contains(&call.resource));
        self.blindfold = Some(self.proxy.inject(reads, Fault::HoldRequest));
    }

    /// A new list shows the operator only how things are now.
    pub(super) async fn unblind(&mut self) -> Result<()> {
        let resources = self.resources_of_steps();
        self.blindfold.take().inspect(Rule::remove);
        self.mark(format!("the operator's watches of {} expire", listed(&resources)));
        self.expire(&resources).await?;
        resources.iter().for_each(|resource| self.proxy.release_events(resource));
        Ok(())
    }

    fn answer_from(&self, past: Revision, resources: &BTreeSet<String>) -> Rule {
        resources.iter().for_each(|resource| self.proxy.hold_events(resource));
        let resources = resources.clone();
        self.proxy.inject(
            Match::any().when(move |call| resources.contains(&call.resource)),
            Fault::StaleRead(past),
        )
    }

    /// Lets the operator do all that it will with the past, and then ends the lag.
    async fn catch_up(&mut self, rule: &Rule, resources: &BTreeSet<String>) -> Result<()> {
        self.quiet(self.quiet_period() + self.scenario.quiet, self.patience()).await?;
        rule.remove();
        resources.iter().for_each(|resource| self.proxy.release_events(resource));
        self.mark("the server catches up".into());
        Ok(())
    }

    fn resources_of_steps(&self) -> BTreeSet<String> {
        let mut resources = self.cluster.resources(self.scenario);
        resources.retain(|resource| {
            !self.scenario.ignored.has_resource(&resource.group, &resource.plural)
        });
        resources.into_iter().map(|resource| resource.plural.clone()).collect()
    }

    fn resources_read(&self) -> BTreeSet<String> {
        let reads = self
            .calls()
            .into_iter()
            .filter(|call| matches!(call.verb, Verb::Get | Verb::List | Verb::Watch));
        reads.map(|call| call.resource).filter(|resource| !resource.is_empty()).collect()
    }
}

fn listed(resources: &BTreeSet<String>) -> String {
    Vec::from_iter(resources.iter().map(String::as_str)).join(", ")
}
