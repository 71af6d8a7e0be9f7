use std::sync::Arc;

use clap::Parser;
use k8s_openapi::{
    api::core::v1::{Pod, Service},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};
use trueup::{
    Action, Context, Controller, Error, Lifecycle, Replicas, Source, View,
    args::{LogArgs, ManagerArgs},
    names,
};

// A root is any kube resource that is also `PartialEq`.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Website", namespaced)]
#[kube(status = "Status", derive = "PartialEq")]
struct WebsiteSpec {
    image: String,
    replicas: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    running: i64,
    observed_generation: i64,
    conditions: Vec<Condition>,
}

// A view: the store keeps only this of each pod, and only a change to it wakes a reader.
#[derive(Deserialize, Serialize, PartialEq)]
struct PodPhase {
    status: Phase,
}

#[derive(Deserialize, Serialize, PartialEq)]
struct Phase {
    phase: String,
}

impl View for PodPhase {
    type Of = Pod;
}

async fn reconcile(site: Arc<Website>, cx: Context<Website>) -> Result<Action, Error> {
    // The future runs only when the root is being deleted. Yours would call the DNS provider.
    let remove_record = async { Ok::<_, Error>(()) };
    if cx.finalizer("example.com/dns", remove_record).await? == Lifecycle::Terminating {
        return Ok(Action::await_change());
    }

    let labels = json!({"website": names::label_value(cx.key().name())});
    cx.child::<Service>(json!({
        "metadata": {"name": names::child_name(cx.key().name(), "http")},
        "spec": {"selector": labels, "ports": [{"port": 80}]},
    }))
    .await?;

    let container = json!({"name": "web", "image": site.spec.image});
    let pod =
        from_value(json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}}))?;
    let pods = Replicas::<PodPhase>::new(site.spec.replicas.into(), pod)
        .dead_when(|pod| matches!(pod.status.phase.as_str(), "Failed" | "Succeeded"));
    // In a scale-down the lowest rank goes first: here, pods that aren't running.
    let progress = pods.keep(&cx, |pod| pod.status.phase == "Running").await;

    let running = pods.members(&cx)?.iter().filter(|pod| pod.status.phase == "Running").count();
    let ready = pods.readiness(&cx, &progress, running);
    let status = Status { running: running as i64, ..Status::default() };
    cx.conclude(progress.map(Action::from), status, [ready]).await
}

fn controller() -> Controller {
    Controller::new(reconcile)
        .reads(Source::<PodPhase>::children())
        .writes::<Pod>(&["create", "delete"])
        .writes::<Website>(&["patch"])
        .owns(Source::<Service>::children())
}

#[derive(Parser)]
struct Cli {
    /// Print the CRD and exit
    #[arg(long)]
    crd: bool,
    #[command(flatten)]
    manager: ManagerArgs,
    #[command(flatten)]
    log: LogArgs,
}

#[tokio::main]
async fn main() -> Result<(), trueup::ManagerError> {
    let cli = Cli::parse();
    if cli.crd {
        println!("{}", json!(Website::crd()));
        return Ok(());
    }
    cli.log.init();
    cli.manager.manager("website-operator").await?.controller(controller()).run().await
}
