//! One controller for all members. Each root is at home and belongs to one member: its pass counts
//! pods at home and there, and writes the sum to the status of its namesake there.

use std::sync::Arc;

use anyhow::Result;
use kube::api::Patch;
use kube::{Config, ResourceExt};
use serde_json::json;
use trueup::{Action, Context, Controller, Error, Manager, Selector, Source};
use trueup_controllers::pod_healthy_set::PodHealthySet;

use crate::notes::note;
use crate::readiness::Readiness;

pub async fn run(home: Config, members: Vec<Config>) -> Result<()> {
    let count = members.len();
    let controller = Controller::new(move |set, cx| reconcile(set, cx, count))
        .reads(Source::<Readiness>::all())
        .reads(Source::<Readiness>::all().in_members());
    let manager = Manager::new(home)?.controller(controller);
    for (index, member) in members.into_iter().enumerate() {
        manager.handle().add_cluster(&index.to_string(), member)?;
    }
    Ok(manager.run().await?)
}

async fn reconcile(
    set: Arc<PodHealthySet>,
    cx: Context<PodHealthySet>,
    members: usize,
) -> Result<Action, Error> {
    let name = set.name_any();
    let index: usize = name.trim_start_matches("set-").parse().expect("sets are numbered");
    // The sets are dealt out ten at a time, since each tenth counts the pods of the nine before it.
    let member = cx.cluster(&(index / 10 % members).to_string());
    let member = member.inspect_err(|_| note("down", &[index]))?;
    let selector = Selector::try_from(&set.spec.selector)?;
    let (mut total, mut ready) = (0, 0);
    for pods in [cx.read::<Readiness>(), member.read()] {
        total += pods.count(&selector, |_| true)?;
        ready += pods.count(&selector, |pod| pod.is_ready())?;
    }
    note("pass", &[index]);
    let status = Patch::Merge(json!({"status": {"totalPods": total, "readyPods": ready}}));
    member.api::<PodHealthySet>().patch_status(&name, &Default::default(), &status).await?;
    Ok(Action::await_change())
}
