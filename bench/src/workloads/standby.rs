//! How soon a standby writes once the leader has stopped, cold and warm, over pods on a real server.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, ListParams, Patch};
use kube::{Api, ResourceExt};
use serde_json::json;
use trueup_testkit::ControlPlane;

use super::cold_start::store_pods;
use super::rounds::interleave;
use super::sets;
use crate::contender::{self, Contender::Trueup};
use crate::fleet::Fleet;
use crate::options::Options;
use crate::results::Run;
use crate::running::{Endpoint, Running};

const COLD: &str = "Cold: from the release to the first write (s)";
/// While pods change, and while none does.
pub const WARM: [&str; 2] =
    ["Warm, 10 pod changes a second: the same (s)", "Warm, no pod changes: the same (s)"];
pub const RATIO: [&str; 2] =
    ["Warm over cold, 10 pod changes a second", "Warm over cold, no pod changes"];

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    let fleet = Fleet::new(options.real_pods, options.real_pods / 100);
    run.work = format!("{} pods", fleet.pods);
    let plane = sets::plane().await?;
    store_pods(&plane.client(), &fleet).await?;
    interleave(options, run, &[Trueup], async |_, measured| {
        let cold = take_over(options, &plane, &fleet, "--leader-elect").await?;
        let busy = tokio::select! {
            seconds = take_over(options, &plane, &fleet, "--warm-standby") => seconds?,
            failure = change_a_pod(&plane) => return failure,
        };
        let quiet = take_over(options, &plane, &fleet, "--warm-standby").await?;
        measured.add(COLD, cold);
        for (index, warm) in [busy, quiet].into_iter().enumerate() {
            measured.add(WARM[index], warm);
            measured.add(RATIO[index], warm / cold);
        }
        Ok(())
    })
    .await
}

/// The leader releases the Lease as it exits. A set that is made then has only the standby to serve it.
async fn take_over(
    options: &Options,
    plane: &ControlPlane,
    fleet: &Fleet,
    flag: &str,
) -> Result<f64> {
    let start = async || {
        let probes = Endpoint::free()?;
        let mut command =
            contender::trueup("podhealthyset", plane.kubeconfig(), "0", &probes.0.to_string())?;
        let mut running = Running::start(command.arg(flag), options)?;
        ensure!(running.until(async |_| Ok(probes.is_ready().await)).await?, "never ready");
        Ok(running)
    };
    let set: DynamicObject = serde_json::from_value(fleet.set(0))?;
    let resource = sets::resource("trueup.dev/v1alpha1", "PodHealthySet");
    let api = Api::namespaced_with(plane.client(), &set.namespace().unwrap_or_default(), &resource);
    let serve = async |running: &mut Running| {
        api.create(&Default::default(), &set).await?;
        let has_status =
            async |_: &Running| Ok(api.get(&set.name_any()).await?.data.get("status").is_some());
        ensure!(running.until(has_status).await?, "the set got no status within the caps");
        let served = Instant::now();
        api.delete(&set.name_any(), &Default::default()).await?;
        Ok(served)
    };

    let mut leader = start().await?;
    serve(&mut leader).await?;
    let mut standby = start().await?;
    standby.until_idle().await?;
    leader.process.terminate();
    leader.process.wait().await?;
    let released = Instant::now();
    let served = serve(&mut standby).await?;
    standby.process.terminate();
    standby.process.wait().await?;
    Ok((served - released).as_secs_f64())
}

async fn change_a_pod(plane: &ControlPlane) -> Result<()> {
    let first = Api::<Pod>::all(plane.client()).list(&ListParams::default().limit(1)).await?;
    let pod = &first.items[0];
    let pods = Api::<Pod>::namespaced(plane.client(), &pod.namespace().unwrap_or_default());
    let mut ticks = tokio::time::interval(Duration::from_millis(100));
    loop {
        ticks.tick().await;
        let note = json!({"metadata": {"annotations": {"note": fastrand::u64(..).to_string()}}});
        pods.patch(&pod.name_any(), &Default::default(), &Patch::Merge(note)).await?;
    }
}
