//! The few fields of pods that the controllers read.

use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;
use trueup::View;

/// Whether a pod is ready or has failed, and nothing else.
#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
pub struct PodReadiness {
    status: Status,
}

/// What decides whether a pod counts, and when it goes in a scale-down.
#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
pub struct PodState {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

impl View for PodReadiness {
    type Of = Pod;
}

impl View for PodState {
    type Of = Pod;
}

impl PodReadiness {
    pub fn is_ready(&self) -> bool {
        self.status.is_ready()
    }

    pub fn has_failed(&self) -> bool {
        self.status.phase == Phase::Failed
    }
}

impl PodState {
    pub fn is_ready(&self) -> bool {
        self.status.is_ready()
    }

    pub fn is_scheduled(&self) -> bool {
        !self.spec.node_name.is_empty()
    }

    pub fn has_started(&self) -> bool {
        self.status.phase != Phase::Pending
    }

    pub fn has_ended(&self) -> bool {
        self.status.has_ended()
    }

    pub fn deletion_cost(&self) -> i32 {
        self.metadata
            .annotations
            .deletion_cost
            .as_ref()
            .and_then(|cost| cost.parse().ok())
            .unwrap_or(0)
    }
}

#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct Metadata {
    annotations: Annotations,
}

#[derive(Default, Deserialize, Serialize, PartialEq)]
struct Annotations {
    #[serde(rename = "controller.kubernetes.io/pod-deletion-cost")]
    deletion_cost: Option<Box<str>>,
}

#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Box<str>,
}

#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
struct Status {
    phase: Phase,
    conditions: Ready,
}

impl Status {
    /// A kubelet that evicts a pod, or dies, can leave it with Ready=True.
    fn is_ready(&self) -> bool {
        self.conditions.0 && !self.has_ended()
    }

    fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }
}

#[derive(Default, Deserialize, Serialize, PartialEq)]
enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

/// A list of conditions, reduced to whether Ready is True.
#[derive(Default, Deserialize, PartialEq)]
#[serde(from = "Vec<Condition>")]
struct Ready(bool);

#[derive(Deserialize)]
struct Condition {
    #[serde(default)]
    r#type: Word,
    #[serde(default)]
    status: Word,
}

#[derive(Default, Deserialize, PartialEq)]
enum Word {
    Ready,
    True,
    #[default]
    #[serde(other)]
    Other,
}

impl From<Vec<Condition>> for Ready {
    fn from(conditions: Vec<Condition>) -> Self {
        Self(
            conditions
                .iter()
                .any(|condition| condition.r#type == Word::Ready && condition.status == Word::True),
        )
    }
}

/// Laid out as in the pod, so that `trueup why` names the real field and finds its manager.
impl Serialize for Ready {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        json!([{"type": "Ready", "status": if self.0 { "True" } else { "False" }}])
            .serialize(serializer)
    }
}
