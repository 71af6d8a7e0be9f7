//! PodSet: N pods.

use std::{cmp::Reverse, sync::Arc};

use k8s_openapi::{
    api::core::v1::{Container, Pod, PodSpec, PodTemplateSpec},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, ResourceExt, api::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trueup::{Action, Context, Controller, Error, Object, Replicas, Source, names};

use crate::{schema, views::PodState};

/// The label that each pod gets, so that `status.selector` finds it. Membership is by owner.
pub const LABEL: &str = "trueup.dev/podset";
const LISTED_NAMES: usize = 1000;

/// A number of identical pods.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "trueup.dev",
    version = "v1alpha1",
    kind = "PodSet",
    namespaced,
    category = "trueup"
)]
#[kube(
    status = "PodSetStatus",
    derive = "PartialEq",
    doc = "A PodSet keeps a number of identical pods."
)]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn = r#"{"name": "Desired", "type": "integer", "jsonPath": ".spec.replicas"}"#)]
#[kube(printcolumn = r#"{"name": "Current", "type": "integer", "jsonPath": ".status.replicas"}"#)]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "integer", "jsonPath": ".status.readyReplicas"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[non_exhaustive]
#[schemars(extend("default" = {}))]
pub struct PodSetSpec {
    /// How many pods to keep.
    #[serde(default = "schema::one")]
    #[schemars(range(max = 100_000), extend("format" = "int32"))]
    pub replicas: u32,
    /// What new pods are made from. Without it, each runs `sleep 3600` in busybox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::pod_template")]
    pub template: Option<PodTemplateSpec>,
}

/// What the controller last saw of a PodSet's pods.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = schema::status)]
#[non_exhaustive]
pub struct PodSetStatus {
    /// The pods that are neither terminating, Failed nor Succeeded.
    pub replicas: usize,
    /// Those of them that are ready.
    pub ready_replicas: usize,
    /// A label selector for the pods, for autoscalers.
    pub selector: String,
    /// The first 1,000 of their names, sorted.
    pub pod_names: Vec<String>,
    /// The generation of the spec that this status answers.
    pub observed_generation: i64,
    /// Ready and Reconciled.
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

/// The controller named `podset`.
pub fn controller() -> Controller {
    Controller::new(reconcile)
        .reads(Source::<PodState>::children().only_children())
        .writes::<Pod>(&["create", "delete"])
}

async fn reconcile(set: Arc<PodSet>, cx: Context<PodSet>) -> Result<Action, Error> {
    let pods = Replicas::<PodState>::new(set.spec.replicas as usize, pod_for(&set))
        .dead_when(|pod| pod.has_ended());
    let progress = pods.keep(&cx, deletion_order).await;

    let members = pods.members(&cx)?;
    let status = PodSetStatus {
        replicas: members.len(),
        ready_replicas: members.iter().filter(|pod| pod.is_ready()).count(),
        selector: format!("{LABEL}={}", names::label_value(cx.key().name())),
        pod_names: members.iter().take(LISTED_NAMES).map(|pod| pod.name().to_owned()).collect(),
        ..PodSetStatus::default()
    };
    let ready = pods.readiness(&cx, &progress, status.ready_replicas);
    cx.conclude(progress.map(Action::from), status, [ready]).await
}

/// Unscheduled, pending and unready pods go first, then the cheapest, then the newest.
fn deletion_order(pod: &Object<PodState>) -> impl Ord + use<> {
    (
        pod.is_scheduled(),
        pod.has_started(),
        pod.is_ready(),
        pod.deletion_cost(),
        Reverse(pod.created()),
    )
}

fn pod_for(set: &PodSet) -> Pod {
    let template = set.spec.template.clone().unwrap_or_default();
    let ObjectMeta { labels, annotations, finalizers, .. } = template.metadata.unwrap_or_default();
    let metadata = ObjectMeta { labels, annotations, finalizers, ..ObjectMeta::default() };
    let mut pod = Pod { metadata, spec: Some(template.spec.unwrap_or_else(sleeper)), status: None };
    pod.labels_mut().insert(LABEL.into(), names::label_value(&set.name_any()));
    pod
}

fn sleeper() -> PodSpec {
    let command = Some(vec!["sleep".into(), "3600".into()]);
    let container = Container {
        name: "busybox".into(),
        image: Some("busybox".into()),
        command,
        ..Container::default()
    };
    PodSpec { containers: vec![container], ..PodSpec::default() }
}
