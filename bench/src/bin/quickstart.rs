//! PodHealthySet in a program like the quickstart's, with Tokio's default runtime and the system's
//! allocator. The argument says how it keeps pods: `whole`, `packed`, whole for a `walk`, or through the usual `view`.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use trueup::{Action, Context, Controller, Error, Manager, Selector, Source};
use trueup_controllers::pod_healthy_set::{self, PodHealthySet};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let over = |pods| Controller::new(reconcile).reads(pods);
    let controller = match std::env::args().nth(1).as_deref() {
        Some("whole") => over(Source::<Pod>::all()),
        Some("packed") => over(Source::<Pod>::all().packed()),
        Some("walk") => Controller::new(walk).reads(Source::<Pod>::all()),
        Some("view") => pod_healthy_set::controller(),
        other => anyhow::bail!("expected whole, packed, walk or view, not {other:?}"),
    };
    Ok(Manager::infer().await?.controller(controller).run().await?)
}

async fn reconcile(set: Arc<PodHealthySet>, cx: Context<PodHealthySet>) -> Result<Action, Error> {
    let (pods, selector) = (cx.read::<Pod>(), Selector::try_from(&set.spec.selector)?);
    let total = pods.count(&selector, |pod| !pod.is_terminating())?;
    let ready = pods.count(&selector, |pod| !pod.is_terminating() && is_ready(pod))?;
    report(&cx, total, ready).await
}

async fn walk(set: Arc<PodHealthySet>, cx: Context<PodHealthySet>) -> Result<Action, Error> {
    let pods = cx.read::<Pod>().list(Selector::try_from(&set.spec.selector)?)?;
    let live = || pods.iter().filter(|pod| !pod.is_terminating());
    report(&cx, live().count(), live().filter(|pod| is_ready(pod)).count()).await
}

async fn report(cx: &Context<PodHealthySet>, total: usize, ready: usize) -> Result<Action, Error> {
    let generation = cx.root().metadata.generation;
    cx.set_status(
        json!({"totalPods": total, "readyPods": ready, "observedGeneration": generation}),
    )
    .await?;
    Ok(Action::await_change())
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
