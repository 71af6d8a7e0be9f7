//! PodHealthySet: how many pods under a selector are ready.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trueup::{Action, Context, Controller, Error, Selector, Source};

use crate::{schema, views::PodReadiness};

/// The pods to count.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "trueup.dev",
    version = "v1alpha1",
    kind = "PodHealthySet",
    namespaced,
    category = "trueup"
)]
#[kube(
    status = "PodHealthySetStatus",
    derive = "PartialEq",
    doc = "A PodHealthySet counts the ready pods under a selector."
)]
#[kube(printcolumn = r#"{"name": "Total", "type": "integer", "jsonPath": ".status.totalPods"}"#)]
#[kube(printcolumn = r#"{"name": "Ready", "type": "integer", "jsonPath": ".status.readyPods"}"#)]
#[kube(
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[non_exhaustive]
pub struct PodHealthySetSpec {
    /// Which pods of the namespace to count. `{}` is all of them.
    #[schemars(schema_with = "schema::label_selector")]
    pub selector: LabelSelector,
}

/// The counts.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = schema::status)]
#[non_exhaustive]
pub struct PodHealthySetStatus {
    /// The pods that match and aren't terminating.
    pub total_pods: usize,
    /// Those of them that are ready.
    pub ready_pods: usize,
    /// The generation of the spec that this status answers.
    pub observed_generation: i64,
    /// Ready and Reconciled.
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

/// The controller named `podhealthyset`. It writes a root's status at most four times a second.
pub fn controller() -> Controller {
    Controller::new(reconcile)
        .reads(Source::<PodReadiness>::all())
        .min_interval(Duration::from_millis(250))
}

async fn reconcile(set: Arc<PodHealthySet>, cx: Context<PodHealthySet>) -> Result<Action, Error> {
    let selector = match Selector::try_from(&set.spec.selector) {
        Ok(selector) => selector,
        Err(error) => {
            return cx.conclude(Err(error.into()), PodHealthySetStatus::default(), []).await;
        }
    };
    let pods = cx.read::<PodReadiness>();
    let total_pods = pods.count(&selector, |pod| !pod.is_terminating())?;
    let ready_pods = pods.count(&selector, |pod| !pod.is_terminating() && pod.is_ready())?;
    // A pod can arrive between the two reads. That wakes the key again.
    let ready_pods = ready_pods.min(total_pods);
    let all = ready_pods == total_pods;
    let ready = cx.condition("Ready", all, if all { "AllPodsReady" } else { "PodsNotReady" }, "");
    let status = PodHealthySetStatus { total_pods, ready_pods, ..PodHealthySetStatus::default() };
    cx.conclude(Ok(Action::await_change()), status, [ready]).await
}
