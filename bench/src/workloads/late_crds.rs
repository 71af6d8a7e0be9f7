//! How soon a pass follows a CRD that arrives long after its controller began to wait for it.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{DynamicObject, Patch, PatchParams, WatchEvent, WatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::time::sleep;
use trueup_testkit::ControlPlane;

use super::rounds::interleave;
use super::sets::resource;
use super::subject::{now, percentile, until_notes};
use crate::contender::{self, Contender::Trueup};
use crate::options::Options;
use crate::results::Run;
use crate::running::Running;

/// For a key that asked about the kind, and for a root of it.
pub const SLOWEST: [&str; 2] = [
    "Established to the pass of a key that asked, slowest (ms)",
    "Established to the pass of a root, slowest (ms)",
];
const MEDIAN: [&str; 2] = [
    "Established to the pass of a key that asked, median (ms)",
    "Established to the pass of a root, median (ms)",
];
const ROLES: [&str; 2] = ["asked", "root"];

const KINDS: usize = 10;
/// The pauses between lists reach their longest, 8 to 10 s, within 16 s.
const ABSENCE: Duration = Duration::from_secs(20);

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    run.work = format!("{KINDS} CRDs for each figure, one at a time, after {ABSENCE:?} without");
    interleave(options, run, &[Trueup], async |_, measured| {
        let plane = ControlPlane::start().await?;
        let mut command = contender::subject(plane.kubeconfig(), "late-crds")?;
        let mut running = Running::start(command.arg(KINDS.to_string()), options)?;
        until_notes(&mut running, "absent", KINDS).await?;
        sleep(ABSENCE).await;

        let (client, mut times) = (plane.client(), [Vec::new(), Vec::new()]);
        for index in 0..KINDS {
            for (role, times) in ROLES.into_iter().zip(&mut times) {
                let group = format!("{role}-{index}.trueup.dev");
                let established = install(&client, &group).await?;
                if role == "root" {
                    add_root(&client, &group).await?;
                }
                let notes = until_notes(&mut running, role, index + 1).await?;
                ensure!(notes[index].numbers == [index], "a {role} had two passes");
                // trueup may hear of the CRD before the harness does.
                times.push((notes[index].at - established).max(0.0) * 1e3);
            }
        }
        for (role, times) in times.iter().enumerate() {
            measured.add(MEDIAN[role], percentile(times, 50));
            measured.add(SLOWEST[role], percentile(times, 100));
        }
        Ok(())
    })
    .await
}

/// Returns when a watch, opened beforehand, showed the CRD to be Established.
async fn install(client: &Client, group: &str) -> Result<f64> {
    let name = format!("widgets.{group}");
    let version = json!({
        "name": "v1", "served": true, "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    });
    let crd = serde_json::from_value(json!({
        "metadata": {"name": name},
        "spec": {
            "group": group, "scope": "Cluster", "versions": [version],
            "names": {"kind": "Widget", "plural": "widgets"},
        },
    }))?;
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    // On an old etcd, a watch from 0 that asks for bookmarks is refused.
    let only_this =
        WatchParams::default().fields(&format!("metadata.name={name}")).disable_bookmarks();
    let mut events = pin!(crds.watch(&only_this, "0").await?);
    crds.create(&Default::default(), &crd).await?;
    while let Some(event) = events.try_next().await? {
        let (WatchEvent::Added(crd) | WatchEvent::Modified(crd)) = event else { continue };
        let mut conditions = crd.status.into_iter().flat_map(|status| status.conditions).flatten();
        if conditions.any(|found| found.type_ == "Established" && found.status == "True") {
            return now();
        }
    }
    bail!("{name} was never Established")
}

/// Applies it, because the server holds a create for 2 s while its CRD is under 5 s old.
async fn add_root(client: &Client, group: &str) -> Result<()> {
    let resource = resource(&format!("{group}/v1"), "Widget");
    let widgets = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let widget = Patch::Apply(DynamicObject::new("first", &resource));
    let apply = || async { widgets.patch("first", &PatchParams::apply("bench"), &widget).await };
    trueup_testkit::eventually(apply, Result::is_ok).await??;
    Ok(())
}
