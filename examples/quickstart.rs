use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{from_value, json};
use trueup::{Action, Context, Controller, Error, Manager, ManagerError, Object, Source};

#[derive(kube::CustomResource, Clone, Debug, PartialEq)]
#[derive(serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
#[kube(group = "trueup.dev", version = "v1alpha1", kind = "PodSet", namespaced)]
#[kube(status = "serde_json::Value", derive = "PartialEq")]
struct PodSetSpec {
    replicas: usize,
}

async fn reconcile(set: Arc<PodSet>, cx: Context<PodSet>) -> Result<Action, Error> {
    if set.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let pods = live(&cx)?;
    for _ in pods.len()..set.spec.replicas {
        let metadata = json!({"generateName": format!("{}-", cx.key().name())});
        let main = json!({"name": "main", "image": "busybox", "args": ["sleep", "3600"]});
        let pod = json!({"metadata": metadata, "spec": {"containers": [main]}});
        cx.create_owned::<Pod>(from_value(pod)?).await?;
    }
    for surplus in pods.iter().skip(set.spec.replicas) {
        cx.delete(surplus).await?;
    }
    let replicas = live(&cx)?.len(); // already shows the writes above
    cx.set_status(json!({"replicas": replicas})).await?;
    Ok(Action::await_change())
}

fn live(cx: &Context<PodSet>) -> Result<Vec<Object<Pod>>, Error> {
    Ok(cx.owned::<Pod>()?.into_iter().filter(|pod| !pod.is_terminating()).collect())
}

#[tokio::main]
async fn main() -> Result<(), ManagerError> {
    tracing_subscriber::fmt().init();
    let controller = Controller::new(reconcile).reads(Source::<Pod>::children());
    Manager::infer().await?.controller(controller).run().await
}
