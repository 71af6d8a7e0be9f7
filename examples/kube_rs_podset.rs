//! The obvious reconciler: it counts the cached pods and makes up the difference.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, CustomResource, Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use trueup_kube::controller::{Action, Config};
use trueup_kube::reflector::{self, Store};
use trueup_kube::{Controller, WatchStreamExt, watcher};

#[derive(Clone, CustomResource, Debug, Deserialize, Serialize)]
#[kube(group = "trueup.dev", version = "v1alpha1", kind = "PodSet", namespaced)]
#[kube(status = "Status", schema = "disabled")]
pub struct Spec {
    replicas: usize,
    #[serde(default)]
    template: PodTemplateSpec,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    observed_generation: Option<i64>,
    replicas: usize,
    ready_replicas: usize,
    pod_names: Vec<String>,
}

pub async fn run(client: Client, config: Config) {
    let (pods, writer) = reflector::store();
    let events = watcher(Api::<Pod>::all(client.clone()), Default::default())
        .default_backoff()
        .modify(|pod| pod.metadata.managed_fields = None)
        .reflect(writer)
        .touched_objects();
    let retry = |_, _: &_, _| Action::requeue(Duration::from_secs(1));
    Controller::new(Api::<PodSet>::all(client.clone()), Default::default())
        .with_config(config)
        .owns_stream(events)
        .run(reconcile, retry, Arc::new((client, pods)))
        .for_each(async |_| {})
        .await;
}

async fn reconcile(set: Arc<PodSet>, context: Arc<(Client, Store<Pod>)>) -> kube::Result<Action> {
    let (client, store) = &*context;
    if store.wait_until_ready().await.is_err() || set.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let namespace = set.namespace().unwrap_or_default();
    let api = Api::<Pod>::namespaced(client.clone(), &namespace);
    let mut pods = store.state_filter(|pod| is_live_member(pod, &set));
    pods.sort_by_key(|pod| (pod.creation_timestamp(), pod.name_any()));
    while pods.len() < set.spec.replicas {
        pods.push(api.create(&PostParams::default(), &pod_for(&set)).await?.into());
    }
    for pod in pods.split_off(set.spec.replicas) {
        match api.delete(&pod.name_any(), &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            deleted => drop(deleted?),
        }
    }

    let mut status = Status {
        observed_generation: set.metadata.generation,
        replicas: pods.len(),
        ready_replicas: pods.iter().filter(|pod| is_ready(pod)).count(),
        pod_names: pods.iter().map(|pod| pod.name_any()).collect(),
    };
    status.pod_names.sort();
    if set.status.as_ref() != Some(&status) {
        let sets = Api::<PodSet>::namespaced(client.clone(), &namespace);
        let patch = Patch::Merge(json!({"status": status}));
        sets.patch_status(&set.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(Action::await_change())
}

fn is_live_member(pod: &Pod, set: &PodSet) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.owner_references().iter().any(|owner| Some(&owner.uid) == set.metadata.uid.as_ref())
        && pod.metadata.deletion_timestamp.is_none()
        && !matches!(phase, Some("Failed" | "Succeeded"))
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn pod_for(set: &PodSet) -> Pod {
    let PodTemplateSpec { metadata, spec } = set.spec.template.clone();
    let mut pod = Pod { metadata: metadata.unwrap_or_default(), spec, status: None };
    pod.metadata.generate_name = Some(format!("{}-", set.name_any()));
    pod.owner_references_mut().extend(set.controller_owner_ref(&()));
    pod
}

#[tokio::main]
async fn main() -> Result<(), trueup::ManagerError> {
    let manager = trueup::Manager::infer().await?;
    let client = manager.client();
    manager.run_until(run(client, Config::default())).await
}
