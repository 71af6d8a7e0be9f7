//! The writes that a scheduler and a kubelet would make.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};

use super::PodState;

const NODE: &str = "fake-node";
const MANAGER: &str = "fake-kubelet";

pub(super) async fn register(client: Client) -> kube::Result<()> {
    let room = json!({"cpu": "1M", "memory": "1Pi", "ephemeral-storage": "1Pi", "pods": "1M"});
    let labels = json!({"kubernetes.io/hostname": NODE, "kubernetes.io/os": "linux"});
    let node = json!({
        "metadata": {"name": NODE, "labels": labels},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    });
    let node = serde_json::from_value(node).map_err(kube::Error::SerdeError)?;
    match Api::<Node>::all(client).create(&PostParams::default(), &node).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        created => created.map(drop),
    }
}

pub(super) fn state_of(pod: &Pod) -> PodState {
    let status = pod.status.as_ref();
    let mut conditions = status.and_then(|status| status.conditions.as_ref()).into_iter().flatten();
    match status.and_then(|status| status.phase.as_deref()) {
        Some("Failed") => PodState::Failed,
        Some("Succeeded") => PodState::Succeeded,
        Some("Running") if conditions.any(|c| c.type_ == "Ready" && c.status == "True") => {
            PodState::Ready
        }
        Some("Running") => PodState::Running,
        _ if pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()) => PodState::Pending,
        _ => PodState::Unscheduled,
    }
}

/// Whether a container's image has been changed since it was reported.
pub(super) fn is_outdated(pod: &Pod) -> bool {
    let reported = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let wanted = pod.spec.iter().flat_map(|spec| &spec.containers);
    reported.zip(wanted).any(|(reported, wanted)| Some(&reported.image) != wanted.image.as_ref())
}

pub(super) async fn bind(client: &Client, pod: &Pod) -> kube::Result<()> {
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name_any(), "uid": pod.uid()},
        "target": {"kind": "Node", "name": NODE},
    });
    let (api, name) = (api(client, pod), pod.name_any());
    api.create_subresource::<_, Value>("binding", &name, &PostParams::default(), &binding)
        .await
        .map(drop)
}

/// Refused with 409 if the pod has changed since `pod` was read.
pub(super) async fn report(client: &Client, pod: &Pod, state: PodState) -> kube::Result<Pod> {
    let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let ended = |code, reason| json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": now}});
    let (phase, container) = match state {
        PodState::Unscheduled | PodState::Pending => {
            ("Pending", json!({"waiting": {"reason": "ContainerCreating"}}))
        }
        PodState::Running | PodState::Ready => ("Running", json!({"running": {"startedAt": now}})),
        PodState::Succeeded => ("Succeeded", ended(0, "Completed")),
        PodState::Failed => ("Failed", ended(1, "Error")),
    };
    let ready = state == PodState::Ready;
    let condition = |name: &str, holds| {
        let status = if holds { "True" } else { "False" };
        let mut old = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        old.find(|old| old.type_ == name && old.status == status).map_or_else(
            || json!({"type": name, "status": status, "lastTransitionTime": now}),
            |old| json!(old),
        )
    };
    let containers: Vec<_> = (pod.spec.iter().flat_map(|spec| &spec.containers))
        .map(|c| json!({"name": c.name, "image": c.image, "imageID": "", "ready": ready, "restartCount": 0, "state": container, "resources": c.resources}))
        .collect();
    let patch = json!({
        "metadata": {"resourceVersion": pod.resource_version()},
        "status": {
            "phase": phase,
            "conditions": [condition("Initialized", true), condition("ContainersReady", ready), condition("Ready", ready)],
            "containerStatuses": containers,
        },
    });
    let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
    api(client, pod).patch_status(&pod.name_any(), &params, &Patch::Strategic(patch)).await
}

pub(super) async fn finish_deletion(client: &Client, pod: &Pod) -> kube::Result<()> {
    let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
    let params = DeleteParams::default().grace_period(0).preconditions(same_pod);
    api(client, pod).delete(&pod.name_any(), &params).await.map(drop)
}

pub(super) fn api(client: &Client, pod: &Pod) -> Api<Pod> {
    Api::namespaced(client.clone(), &pod.namespace().unwrap_or_default())
}
