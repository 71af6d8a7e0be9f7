//! Copies labelled ConfigMaps from a hub to each of its member clusters.
//!
//! Run it with `--cluster-secrets cluster.x-k8s.io/cluster-name`, and label a ConfigMap
//! `example.com/sync`. The copies go to the namespace of the same name, which must exist. They follow
//! each edit, are repaired, reach a cluster that joins or comes back, and are deleted with the original.

use std::sync::Arc;

use clap::Parser;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use trueup::{
    Action, Context, Controller, Error, ManagerError, Source,
    args::{LogArgs, ManagerArgs},
};

pub fn controller() -> Controller {
    let labelled = "example.com/sync".parse().expect("the selector is valid");
    Controller::with_roots(Source::<ConfigMap>::all().matching(labelled), reconcile)
        .name("config-sync")
        .applies_to(Source::<ConfigMap>::children().in_members())
}

async fn reconcile(original: Arc<ConfigMap>, cx: Context<ConfigMap>) -> Result<Action, Error> {
    let copy = &json!({
        "metadata": {"name": original.metadata.name},
        "data": original.data,
        "binaryData": original.binary_data,
    });
    cx.in_each_cluster(|member| async move { member.apply::<ConfigMap>([copy]).await }).await?;
    Ok(Action::await_change())
}

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    manager: ManagerArgs,
    #[command(flatten)]
    log: LogArgs,
}

#[tokio::main]
async fn main() -> Result<(), ManagerError> {
    let cli = Cli::parse();
    cli.log.init();
    cli.manager.manager("config-sync").await?.controller(controller()).run().await
}
