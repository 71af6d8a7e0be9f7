//! A controller that counts each PodHealthySet's own pods, and waits in each pass as for an outside call.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use trueup::args::ManagerArgs;
use trueup::{Action, Context, Controller, Error, Source};
use trueup_controllers::pod_healthy_set::PodHealthySet;

use crate::readiness::Readiness;

pub async fn run(manager: ManagerArgs, wait: Duration) -> Result<()> {
    let controller = Controller::new(move |_: Arc<PodHealthySet>, cx| reconcile(cx, wait))
        .reads(Source::<Readiness>::all().only_children());
    Ok(manager.manager("subject").await?.controller(controller).run().await?)
}

async fn reconcile(cx: Context<PodHealthySet>, wait: Duration) -> Result<Action, Error> {
    let pods = cx.owned::<Readiness>()?;
    tokio::time::sleep(wait).await;
    let ready = pods.iter().filter(|pod| pod.is_ready()).count();
    cx.set_status(json!({"totalPods": pods.len(), "readyPods": ready})).await?;
    Ok(Action::await_change())
}
