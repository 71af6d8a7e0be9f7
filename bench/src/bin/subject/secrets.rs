//! A controller that puts in each Website's status the size of the Secret that has its name.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};
use serde_json::json;
use trueup::args::ManagerArgs;
use trueup::{Action, Context, Controller, Error, Source};

#[derive(kube::CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize)]
#[kube(group = "bench.trueup.dev", version = "v1", kind = "Website", namespaced)]
#[kube(status = "serde_json::Value", derive = "PartialEq", schema = "disabled")]
struct Spec {
    /// `busy` is for a root whose passes take a second each, and never end.
    page: String,
}

pub async fn run(manager: ManagerArgs) -> Result<()> {
    let controller = Controller::new(reconcile).reads(Source::<Secret>::on_demand());
    Ok(manager.manager("subject").await?.controller(controller).run().await?)
}

async fn reconcile(site: Arc<Website>, cx: Context<Website>) -> Result<Action, Error> {
    if site.spec.page == "busy" {
        tokio::time::sleep(Duration::from_secs(1)).await;
        return Ok(Action::again());
    }
    if let Some(secret) = cx.fetch::<Secret>(cx.key().name()).await? {
        let size = secret.data.as_ref().and_then(|data| data.get("key")).map_or(0, |it| it.0.len());
        cx.set_status(json!({"readyReplicas": size})).await?;
    }
    Ok(Action::await_change())
}
