//! Playing a restore, a move, a replace or an orphaning delete, and judging what is left.

use std::sync::Arc;

use kube::{Client, core::ApiResource};
use serde_json::Value;
use tokio::time::sleep;
use trueup_judge::{Family, Member, Upheaval};

use super::{plan::LONGEST_DELAY, stage::Stage};
use crate::{declare::Check, json::uid, model::Event, network::Shared};

pub async fn upheave(
    stage: Shared<Stage>,
    client: Client,
    upheaval: Upheaval,
    root: Value,
) -> Result<(), String> {
    if upheaval == Upheaval::Restore {
        hold_operator_down(&stage).await;
    }
    let mut family = stage.lock().family_of(&root)?;
    family.strike(upheaval, &client).await.map_err(|error| error.to_string())?;
    if upheaval.resettles() {
        hold_operator_down(&stage).await;
        let resettled = family.resettle(upheaval, &client, false).await;
        stage.lock().is_resettling = false;
        family = resettled.map_err(|error| error.to_string())?;
    }
    let mut stage = stage.lock();
    stage.record.applied.insert(uid(family.root()).into());
    stage.losses.may_be_asked |= upheaval == Upheaval::Orphan;
    stage.survivors.push((upheaval, family));
    Ok(())
}

impl Stage {
    /// At rest. An upheaval that came in the midst of other work says nothing by itself.
    pub fn check_survival(&mut self) {
        let survivors = std::mem::take(&mut self.survivors);
        if survivors.len() != self.test.steps[self.step].0.len() || self.progress.has_hurried() {
            return;
        }
        let all = Vec::from_iter(
            self.cluster.server.store.all().filter(|_| !survivors.is_empty()).map(member),
        );
        for (upheaval, family) in survivors {
            if let Some(casualty) = family.casualties(upheaval, &all).first() {
                self.fail(Check::Survival, format!("after the {upheaval}, {casualty}"));
            }
        }
    }

    fn family_of(&self, root: &Value) -> Result<Family, String> {
        let (call, server) = (self.call("get", root)?, &self.cluster.server);
        let found = server
            .kinds
            .of(root)
            .and_then(|kind| server.store.get(&kind.resource, &call.namespace, &call.name));
        let found =
            found.ok_or_else(|| format!("there is no {} {:?}", call.resource, call.name))?;
        Ok(Family::of(member(found), server.store.all().map(member)))
    }
}

/// What it has sent is meant for the old cluster, and must not land in the new one.
async fn hold_operator_down(stage: &Shared<Stage>) {
    if !std::mem::replace(&mut stage.lock().is_resettling, true) {
        stage.lock().kill_operators();
        sleep(LONGEST_DELAY).await;
    }
}

fn member(event: &Arc<Event>) -> Member {
    let (kind, api_version) = (&event.kind, event.kind.api_version.clone());
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    let (group, version) = (group.into(), version.into());
    let resource = ApiResource {
        group,
        version,
        api_version,
        kind: kind.kind.clone(),
        plural: kind.plural.to_string(),
    };
    Member(resource, event.object().clone())
}
