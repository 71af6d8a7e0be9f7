//! Kubernetes' ReplicaSet controller. It takes the place of kube-controller-manager's, under the
//! real Deployment controller:
//!
//! ```sh
//! trueup cluster --kube-controllers deployment
//! ```

use std::{cmp::Reverse, sync::Arc};

use clap::Parser;
use k8s_openapi::{
    api::{
        apps::v1::{ReplicaSet, ReplicaSetCondition, ReplicaSetSpec, ReplicaSetStatus},
        core::v1::Pod,
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::{SignedDuration, Timestamp},
};
use trueup::{
    Action, Context, Controller, Error, ManagerError, Object, Replicas, Selector, Source,
    args::{LogArgs, ManagerArgs},
};

pub fn controller() -> Controller {
    Controller::new(reconcile)
        .reads(Source::<Pod>::all())
        .writes::<Pod>(&["create", "patch", "delete"])
}

async fn reconcile(set: Arc<ReplicaSet>, cx: Context<ReplicaSet>) -> Result<Action, Error> {
    #[allow(
        clippy::useless_conversion,
        reason = "it is an Option only in older versions of the API"
    )]
    let spec = Option::<ReplicaSetSpec>::from(set.spec.clone()).unwrap_or_default();
    let template = spec.template.unwrap_or_default();
    let ObjectMeta { labels, annotations, finalizers, .. } = template.metadata.unwrap_or_default();
    let all_labels = labels.clone().unwrap_or_default();
    let metadata = ObjectMeta { labels, annotations, finalizers, ..ObjectMeta::default() };
    let pod = Pod { metadata, spec: template.spec, status: None };

    let pods = Replicas::<Pod>::new(spec.replicas.unwrap_or(1) as usize, pod)
        .adopting(Selector::try_from(&spec.selector)?)
        .dead_when(|pod| matches!(phase(pod), "Succeeded" | "Failed"));
    let progress = pods.keep(&cx, deletion_order).await;

    let members = pods.members(&cx)?;
    let is_labelled =
        |pod: &&Object<Pod>| all_labels.iter().all(|(key, value)| pod.label(key) == Some(value));
    let (mut ready, mut available) = (0, 0);
    let settling = SignedDuration::from_secs(spec.min_ready_seconds.unwrap_or(0).into());
    for since in members.iter().filter_map(|pod| ready_since(pod)) {
        ready += 1;
        match settling - cx.now().duration_since(since) {
            left if left.is_positive() && !settling.is_zero() => cx.wake_after(left.unsigned_abs()),
            _ => available += 1,
        }
    }
    cx.set_status(ReplicaSetStatus {
        replicas: members.len() as i32,
        fully_labeled_replicas: nonzero(members.iter().filter(is_labelled).count()),
        ready_replicas: nonzero(ready),
        available_replicas: nonzero(available),
        observed_generation: set.metadata.generation,
        conditions: progress.as_ref().err().map(|error| vec![failure(&set, error, cx.now())]),
        ..ReplicaSetStatus::default()
    })
    .await?;
    progress.map(Action::from)
}

/// Unscheduled, pending and unready pods go first, then the cheapest, then the newest.
fn deletion_order(pod: &Object<Pod>) -> impl Ord + use<> {
    let annotations = pod.metadata.annotations.as_ref();
    let cost = annotations.and_then(|all| all.get("controller.kubernetes.io/pod-deletion-cost"));
    (
        pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()),
        phase(pod) != "Pending",
        ready_since(pod).is_some(),
        cost.and_then(|cost| cost.parse().ok()).unwrap_or(0),
        Reverse(pod.created()),
    )
}

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

fn ready_since(pod: &Pod) -> Option<Timestamp> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let ready = conditions.find(|found| found.type_ == "Ready" && found.status == "True")?;
    Some(ready.last_transition_time.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0))
}

/// The Deployment controller copies this condition to its own status.
fn failure(set: &ReplicaSet, error: &Error, now: Timestamp) -> ReplicaSetCondition {
    #[allow(
        clippy::useless_conversion,
        reason = "two are Options only in newer versions of the API"
    )]
    let failure = ReplicaSetCondition {
        type_: String::from("ReplicaFailure").into(),
        status: String::from("True").into(),
        reason: Some("FailedCreate".into()),
        message: Some(error.to_string()),
        last_transition_time: Some(Time(now)),
    };
    let mut conditions = set.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let earlier = conditions.find(|found| found.type_ == failure.type_);
    earlier.cloned().unwrap_or(failure)
}

/// The server leaves out a zero, and an equal status isn't written again.
fn nonzero(count: usize) -> Option<i32> {
    (count > 0).then_some(count as i32)
}

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    manager: ManagerArgs,
    #[command(flatten)]
    log: LogArgs,
}

#[tokio::main]
async fn main() -> Result<(), ManagerError> {
    let cli = Cli::parse();
    cli.log.init();
    cli.manager.manager("replica-set").await?.controller(controller()).run().await
}
