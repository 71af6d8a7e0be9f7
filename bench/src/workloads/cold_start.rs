//! PodHealthySet starting over pods that a real API server already holds.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use trueup_testkit::{ControlPlane, Ledger};

use super::rounds::interleave;
use super::sets::{self, each};
use crate::contender::Contender::{self, *};
use crate::fleet::{Count, Encoding, Fleet};
use crate::options::Options;
use crate::results::Run;
use crate::running::{MIB, Running};

pub const WALL: &str = "Wall time to the first right answer (s)";
pub const CPU: &str = "CPU (s)";
pub const MEMORY: &str = "Peak memory (MiB)";
const SERVER_CPU: &str = "The API server's CPU (s)";
const SERVER_MEMORY: &str = "Memory that the API server allocates (MiB)";

const CONTENDERS: &[Contender] =
    &[Trueup, TrueupStreaming, Go, GoIndexed, GoConsistent, GoTrimmed, KubeRs, KubeRsSlim];

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    let fleet = Fleet::new(options.real_pods, options.real_pods / 100);
    run.work = format!("{} pods, {} selectors", fleet.pods, fleet.selectors);
    let plane = sets::plane().await?;
    store_pods(&plane.client(), &fleet).await?;
    let right = fleet.counts(&fleet.initial_states());
    let is_right = |set: &DynamicObject| {
        let index =
            set.name_any().strip_prefix("set-").and_then(|index| index.parse::<usize>().ok());
        Count::of(&set.data["status"]) == index.map(|index| right[index])
    };

    interleave(options, run, CONTENDERS, async |contender, measured| {
        let sets = new_sets(&plane, &fleet).await?;
        let before = server_costs(&plane).await?;
        let mut running =
            Running::start(&contender.command("podhealthyset", plane.kubeconfig())?, options)?;
        let all_right = async |_: &Running| {
            Ok(sets.counts().modified >= fleet.selectors
                && sets.objects().iter().all(|set| is_right(set)))
        };
        let done = running.until(all_right).await?;
        measured.add_unless_capped(done, WALL, running.started.elapsed().as_secs_f64());
        measured.add_unless_capped(done, CPU, running.cpu()?);
        measured.add_unless_capped(done, MEMORY, running.peak_memory()? / MIB);
        let [cpu, allocated] = server_costs(&plane).await?;
        measured.add_unless_capped(done, SERVER_CPU, cpu - before[0]);
        measured.add_unless_capped(done, SERVER_MEMORY, (allocated - before[1]) / MIB);
        Ok(())
    })
    .await
}

/// The API server's seconds of CPU so far, and the bytes that it has allocated, by its own metrics.
async fn server_costs(plane: &ControlPlane) -> Result<[f64; 2]> {
    let metrics =
        plane.client().request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
    let value = |name: &str| -> Result<f64> {
        let value = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("the server has no metric {name}"))?.parse()?)
    };
    Ok([value("process_cpu_seconds_total")?, value("go_memstats_alloc_bytes_total")?])
}

/// Creates each pod and writes its status, as its controller and its kubelet would.
pub async fn store_pods(client: &Client, fleet: &Fleet) -> Result<()> {
    eprintln!("storing {} pods", fleet.pods);
    let namespaces: BTreeSet<_> = (0..fleet.selectors)
        .map(|set| fleet.set(set)["metadata"]["namespace"].to_string())
        .collect();
    for name in namespaces {
        let namespace = serde_json::from_str(&format!(r#"{{"metadata":{{"name":{name}}}}}"#))?;
        Api::<Namespace>::all(client.clone()).create(&PostParams::default(), &namespace).await?;
    }
    let manager = |name: &str| PostParams { field_manager: Some(name.into()), dry_run: false };
    each(fleet.initial_states().into_iter().enumerate(), async |(pod, state)| {
        let mut json = Vec::new();
        fleet.write_pod(pod, state, Encoding::Json, &mut json);
        let mut pod: Pod = serde_json::from_slice(&json)?;
        (pod.metadata.resource_version, pod.metadata.managed_fields) = (None, None);
        let status = Patch::Merge(json!({"status": pod.status.take()}));
        let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
        pods.create(&manager("kube-controller-manager"), &pod).await?;
        let kubelet =
            PatchParams { field_manager: Some("kubelet".into()), ..PatchParams::default() };
        pods.patch_status(&pod.name_any(), &kubelet, &status).await?;
        Ok(())
    })
    .await
}

/// Replaces the sets with ones that have no status.
async fn new_sets(plane: &ControlPlane, fleet: &Fleet) -> Result<Ledger<DynamicObject>> {
    let (client, resource) =
        (plane.client(), sets::resource("trueup.dev/v1alpha1", "PodHealthySet"));
    each((0..fleet.selectors).map(|set| fleet.set(set)), async |set: Value| {
        let set: DynamicObject = serde_json::from_value(set)?;
        let api =
            Api::namespaced_with(client.clone(), &set.namespace().unwrap_or_default(), &resource);
        if api.get_opt(&set.name_any()).await?.is_some() {
            api.delete(&set.name_any(), &Default::default()).await?;
        }
        api.create(&PostParams::default(), &set).await?;
        Ok(())
    })
    .await?;
    Ok(Ledger::start(Api::all_with(client, &resource)).await?)
}
