//! The scaffold's operator with a ConfigMap and a Secret more, and all its defaults.

use std::sync::Arc;

use clap::Parser;
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Secret, Service},
    },
    apimachinery::pkg::apis::meta::v1::Condition,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use trueup::{
    Action, Context, Controller, Error, ManagerError, Source,
    args::{LogArgs, ManagerArgs},
};

#[derive(kube::CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize)]
#[kube(group = "bench.trueup.dev", version = "v1", kind = "Website", namespaced)]
#[kube(status = "Status", derive = "PartialEq", schema = "disabled")]
struct Spec {
    image: String,
    replicas: u16,
    page: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    ready_replicas: i32,
    observed_generation: i64,
    conditions: Vec<Condition>,
}

async fn reconcile(site: Arc<Website>, cx: Context<Website>) -> Result<Action, Error> {
    let (name, Spec { image, replicas, page }) = (cx.key().name(), &site.spec);
    let labels = json!({"bench.trueup.dev/website": name});
    let metadata = json!({"name": name, "labels": labels});

    let password = getrandom::u64().map_err(|error| Error::transient("NoRandomness", error))?;
    let secret = json!({"metadata": metadata, "stringData": {"password": password.to_string()}});
    cx.child::<Secret>(secret).if_absent().await?;
    cx.child::<ConfigMap>(json!({"metadata": metadata, "data": {"index.html": page}})).await?;
    let service = json!({"selector": labels, "ports": [{"port": 80}]});
    cx.child::<Service>(json!({"metadata": metadata, "spec": service})).await?;

    let container = json!({
        "name": "web",
        "image": image,
        "envFrom": [{"secretRef": {"name": name}}],
        "volumeMounts": [{"name": "pages", "mountPath": "/srv"}],
    });
    let pod = json!({"containers": [container], "volumes": [{"name": "pages", "configMap": {"name": name}}]});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    let deployment = cx.child::<Deployment>(json!({"metadata": metadata, "spec": spec})).await?;

    let ready = deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0);
    let is_ready = ready >= (*replicas).into();
    let condition =
        cx.condition("Ready", is_ready, if is_ready { "RolledOut" } else { "RollingOut" }, "");
    cx.conclude(Ok(Action::await_change()), json!({"readyReplicas": ready}), [condition]).await
}

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    manager: ManagerArgs,
    #[command(flatten)]
    log: LogArgs,
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), ManagerError> {
    let cli = Cli::parse();
    cli.log.init();
    let controller = Controller::new(reconcile)
        .owns(Source::<Secret>::children())
        .owns(Source::<ConfigMap>::children())
        .owns(Source::<Service>::children())
        .owns(Source::<Deployment>::children());
    cli.manager.manager("ordinary").await?.controller(controller).run().await
}
