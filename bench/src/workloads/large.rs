//! What large manifests cost: a long list in one, and many copies of another.

use std::time::Duration;

use anyhow::{Result, ensure};
use kube::Api;
use kube::api::{DynamicObject, Patch};
use serde_json::{Value, json};
use trueup_testkit::ControlPlane;

use super::rounds::interleave;
use super::sets::{self, Sets};
use crate::contender::Contender::Trueup;
use crate::options::Options;
use crate::results::Run;
use crate::running::{MIB, Running};

pub const GROWTH: &str = "10 × variables: CPU (times)";
pub const MEMORY: &str = "Scale-up: peak memory (MiB)";
const CPU: [(usize, &str); 2] =
    [(1_000, "1,000 variables: CPU (ms)"), (10_000, "10,000 variables: CPU (ms)")];

const SETS: usize = 16;
const REPLICAS: usize = 500;
/// With these a pod has 5 KB of JSON.
const VARIABLES: usize = 100;

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    run.work = format!(
        "An App whose pod has many variables, made and edited; {SETS} PodSets grown to {REPLICAS} pods of 5 KB"
    );
    interleave(options, run, &[Trueup], async |_, measured| {
        let plane = sets::plane().await?;
        let mut times = Vec::new();
        for (variables, metric) in CPU {
            let ms = make_and_edit(options, &plane, variables).await? * 1e3;
            measured.add(metric, ms);
            times.push(ms);
        }
        measured.add(GROWTH, times[1] / times[0]);
        measured.add(MEMORY, scale_up(options, &plane).await? / MIB);
        Ok(())
    })
    .await
}

fn pod_spec(image: &str, variables: usize) -> Value {
    let variable = |n| json!({"name": format!("VARIABLE_{n:05}"), "value": "fourteen bytes"});
    let env = Value::from_iter((0..variables).map(variable));
    json!({"containers": [{"name": "main", "image": image, "env": env}]})
}

/// The seconds of CPU that it takes to make an App's pod, and then to change its image.
async fn make_and_edit(options: &Options, plane: &ControlPlane, variables: usize) -> Result<f64> {
    let resource = sets::resource("trueup.dev/v1alpha1", "App");
    let namespace = plane.namespace().await?;
    let apps = Api::<DynamicObject>::namespaced_with(plane.client(), &namespace, &resource);
    let spec = |image| {
        let (metadata, spec) = (json!({"name": "web"}), pod_spec(image, variables));
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        json!({"spec": {"resources": [pod]}})
    };
    let settle = async |running: &mut Running, generation: u64| {
        let is_reconciled = async |_: &Running| {
            let status = apps.get("shop").await?.data["status"].take();
            Ok(status["conditions"].as_array().into_iter().flatten().any(|found| {
                found["type"] == "Reconciled"
                    && found["status"] == "True"
                    && found["observedGeneration"] == generation
            }))
        };
        ensure!(running.until(is_reconciled).await?, "the App didn't settle within the caps");
        ensure!(running.until_idle().await?, "never idle");
        Ok(())
    };

    let mut command = Trueup.command("app", plane.kubeconfig())?;
    let mut running = Running::start(command.args(["--namespace", &namespace]), options)?;
    ensure!(running.until_idle().await?, "never idle");
    let before = running.cpu()?;
    let app = DynamicObject::new("shop", &resource).data(spec("busybox:1"));
    apps.create(&Default::default(), &app).await?;
    settle(&mut running, 1).await?;
    apps.patch("shop", &Default::default(), &Patch::Merge(spec("busybox:2"))).await?;
    settle(&mut running, 2).await?;
    Ok(running.cpu()? - before)
}

/// The peak of resident bytes while all sets grow at once.
async fn scale_up(options: &Options, plane: &ControlPlane) -> Result<f64> {
    let sets = Sets::new(plane, Trueup).await?;
    sets.create_with(SETS, REPLICAS, &pod_spec("busybox", VARIABLES)).await?;
    let mut running = Running::start(&Trueup.command("podset", plane.kubeconfig())?, options)?;
    let settled = sets.until_true(&mut running, REPLICAS, Duration::ZERO).await?;
    ensure!(settled.is_some(), "the sets didn't fill within the caps");
    running.peak_memory()
}
