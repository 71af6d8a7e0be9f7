//! MachineSet: N Machines, which are slow to make and slow to delete.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::{CustomResource, api::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trueup::{Action, Context, Controller, Error, Object, Replicas, Selector, Source, View};

use crate::{
    machine::{Machine, MachineCondition, MachineSpec},
    schema,
};

const SELECTOR_IS_NOT_EMPTY: &str = "size(self.selector.?matchLabels.orValue({})) + size(self.selector.?matchExpressions.orValue([])) > 0";
const LABELS_MATCH: &str = "!has(self.selector.matchLabels) || self.selector.matchLabels.all(key, \
    has(self.template.metadata) && has(self.template.metadata.labels) && key in self.template.metadata.labels \
    && self.template.metadata.labels[key] == self.selector.matchLabels[key])";
const EXPRESSIONS_MATCH: &str = "!has(self.selector.matchExpressions) || self.selector.matchExpressions.all(e, \
    (e.operator in ['In', 'Exists']) == (has(self.template.metadata) && has(self.template.metadata.labels) \
    && e.key in self.template.metadata.labels \
    && (!has(e.values) || size(e.values) == 0 || self.template.metadata.labels[e.key] in e.values)))";

/// A number of identical Machines.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "trueup.dev",
    version = "v1alpha1",
    kind = "MachineSet",
    namespaced,
    category = "trueup"
)]
#[kube(
    status = "MachineSetStatus",
    derive = "PartialEq",
    doc = "A MachineSet keeps a number of identical Machines."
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
    printcolumn = r#"{"name": "Available", "type": "integer", "jsonPath": ".status.availableReplicas"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": SELECTOR_IS_NOT_EMPTY, "message": "selector must not be empty: it would adopt every Machine"},
    {"rule": LABELS_MATCH, "message": "selector must match template.metadata.labels"},
    {"rule": EXPRESSIONS_MATCH, "message": "selector must match template.metadata.labels"},
]))]
#[non_exhaustive]
pub struct MachineSetSpec {
    /// How many Machines to keep.
    #[serde(default = "schema::one")]
    #[schemars(range(max = 100_000), extend("format" = "int32"))]
    pub replicas: u32,
    /// Orphans that match are adopted, and Machines that stop matching are released.
    #[schemars(schema_with = "schema::label_selector")]
    pub selector: LabelSelector,
    /// What new Machines are made from.
    pub template: MachineTemplate,
    /// How long a Machine must have been ready to count as available.
    #[serde(default)]
    #[schemars(range(max = i32::MAX), extend("format" = "int32"))]
    pub min_ready_seconds: u32,
    /// Which Machines go first in a scale-down, after those annotated `trueup.dev/delete-machine`.
    #[serde(default)]
    pub delete_policy: DeletePolicy,
}

/// What a MachineSet makes Machines from.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct MachineTemplate {
    /// The labels, annotations and finalizers of each Machine.
    #[schemars(schema_with = "schema::template_metadata")]
    pub metadata: ObjectMeta,
    /// The spec of each Machine.
    pub spec: MachineSpec,
}

/// Which Machines go first in a scale-down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub enum DeletePolicy {
    /// Those that aren't ready, and then any.
    #[default]
    Random,
    /// Those created last.
    Newest,
    /// Those created first.
    Oldest,
}

/// What the controller last saw of a MachineSet's Machines.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = schema::status)]
#[non_exhaustive]
pub struct MachineSetStatus {
    /// The Machines that aren't terminating.
    pub replicas: usize,
    /// Those of them that are ready.
    pub ready_replicas: usize,
    /// Those that have been ready for `minReadySeconds`.
    pub available_replicas: usize,
    /// The selector as text, for autoscalers.
    pub selector: String,
    /// The generation of the spec that this status answers.
    pub observed_generation: i64,
    /// Ready and Reconciled.
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

/// The controller named `machineset`.
pub fn controller() -> Controller {
    Controller::new(reconcile)
        .reads(Source::<MachineState>::all())
        .writes::<Machine>(&["create", "patch", "delete"])
}

async fn reconcile(set: Arc<MachineSet>, cx: Context<MachineSet>) -> Result<Action, Error> {
    let selector = match Selector::try_from(&set.spec.selector) {
        Ok(selector) => selector,
        Err(error) => {
            return cx
                .conclude(Err(error.into()), set.status.clone().unwrap_or_default(), [])
                .await;
        }
    };
    let machines =
        Replicas::new(set.spec.replicas as usize, machine_for(&set)).adopting(selector.clone());
    let progress =
        machines.keep(&cx, |machine| deletion_order(machine, set.spec.delete_policy)).await;

    let members = machines.members(&cx)?;
    let waits: Vec<Duration> =
        members.iter().filter_map(|machine| until_available(machine, &set, cx.now())).collect();
    let status = MachineSetStatus {
        replicas: members.len(),
        ready_replicas: waits.len(),
        available_replicas: waits.iter().filter(|wait| wait.is_zero()).count(),
        selector: selector.to_string(),
        ..MachineSetStatus::default()
    };
    let ready = machines.readiness(&cx, &progress, status.ready_replicas);
    if let Some(wait) = waits.into_iter().filter(|wait| !wait.is_zero()).min() {
        cx.wake_after(wait);
    }
    cx.conclude(progress.map(Action::from), status, [ready]).await
}

fn deletion_order(machine: &Object<MachineState>, policy: DeletePolicy) -> impl Ord + use<> {
    let priority = match policy {
        DeletePolicy::Random => machine.ready_since().is_some().into(),
        DeletePolicy::Newest => -machine.created().as_second(),
        DeletePolicy::Oldest => machine.created().as_second(),
    };
    (machine.metadata.annotations.delete_machine.is_none(), priority, machine.uid())
}

/// How much longer a ready Machine must stay so.
fn until_available(machine: &MachineState, set: &MachineSet, now: Timestamp) -> Option<Duration> {
    let needed = SignedDuration::from_secs(set.spec.min_ready_seconds.into());
    let ready_for = now.duration_since(machine.ready_since()?).max(SignedDuration::ZERO);
    Some((needed - ready_for).try_into().unwrap_or_default())
}

fn machine_for(set: &MachineSet) -> Machine {
    let MachineTemplate { metadata: ObjectMeta { labels, annotations, finalizers, .. }, spec } =
        set.spec.template.clone();
    Machine {
        metadata: ObjectMeta { labels, annotations, finalizers, ..ObjectMeta::default() },
        spec,
        status: None,
    }
}

#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct MachineState {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct Metadata {
    annotations: Annotations,
}

#[derive(Default, Deserialize, Serialize, PartialEq)]
struct Annotations {
    #[serde(rename = "trueup.dev/delete-machine")]
    delete_machine: Option<String>,
}

#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct Status {
    conditions: Vec<MachineCondition>,
}

impl View for MachineState {
    type Of = Machine;
}

impl MachineState {
    /// A provider that gives no time is taken at its word.
    fn ready_since(&self) -> Option<Timestamp> {
        let ready =
            self.status.conditions.iter().find(|c| c.r#type == "Ready" && c.status == "True")?;
        Some(ready.last_transition_time.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0))
    }
}
