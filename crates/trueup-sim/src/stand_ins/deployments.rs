//! The ReplicaSet and Deployment controllers.

use std::sync::Arc;

use serde_json::{Value, json};

use super::hands::{Hands, is_active, is_ready, pod_of, reference};
use crate::json::{at, is_terminating, name, namespace, number, text};

const REVISION: &str = "pod-template-hash";

pub fn turn(hands: &mut Hands<'_>) {
    for set in hands.all("replicasets.apps").iter().filter(|set| !is_terminating(set)) {
        keep_pods(hands, set);
    }
    for deployment in
        hands.all("deployments.apps").iter().filter(|deployment| !is_terminating(deployment))
    {
        let revision = hands.revision(deployment);
        let sets = hands.claim(deployment, "replicasets.apps");
        let (new, old): (Vec<_>, Vec<_>) = sets
            .iter()
            .cloned()
            .partition(|set| set["metadata"]["labels"][REVISION] == revision.as_str());
        if deployment["spec"]["paused"] != true {
            roll(hands, deployment, &revision, &new, &old);
        }
        report(hands, deployment, &new, &sets);
    }
}

fn keep_pods(hands: &mut Hands<'_>, set: &Value) {
    let mut pods = hands.claim(set, "pods");
    pods.retain(|pod| is_active(pod));
    pods.sort_by_key(|pod| !is_ready(pod));
    let wanted = number(&set["spec"]["replicas"]) as usize;
    (pods.len()..wanted).for_each(|_| hands.create(pod_of(set)));
    pods.drain(wanted.min(pods.len())..).for_each(|pod| hands.delete(&pod, "Background"));
    let ready = pods.iter().filter(|pod| is_ready(pod)).count();
    hands.set_status(
        set,
        json!({
            "observedGeneration": set["metadata"]["generation"], "replicas": pods.len(),
            "fullyLabeledReplicas": pods.len(), "readyReplicas": ready, "availableReplicas": ready,
        }),
    );
}

fn roll(
    hands: &mut Hands<'_>,
    deployment: &Value,
    revision: &str,
    new: &[Arc<Value>],
    old: &[Arc<Value>],
) {
    let (wanted, [surge, unavailable]) =
        (number(&deployment["spec"]["replicas"]), leeway(deployment));
    let (present, outdated) = (sum(new, "spec.replicas"), sum(old, "spec.replicas"));
    let mut spare = match deployment["spec"]["strategy"]["type"] == "Recreate" {
        true if old.iter().any(|set| !hands.claim(set, "pods").is_empty()) || outdated > 0 => {
            return old.iter().for_each(|set| scale(hands, set, 0));
        }
        true => 0,
        false => {
            outdated + sum(new, "status.availableReplicas").min(present) - (wanted - unavailable)
        }
    };
    let size = wanted.min(present.max(wanted + surge - outdated));
    match new.first() {
        Some(set) => scale(hands, set, size),
        None => hands.create(replica_set(deployment, revision, size)),
    }
    // Old pods that aren't available go first.
    let mut old = old.to_vec();
    old.sort_by_key(|set| number(&set["status"]["availableReplicas"]));
    for set in old {
        let size = number(&set["spec"]["replicas"]);
        let fewer = spare.clamp(0, size);
        scale(hands, &set, size - fewer);
        spare -= fewer;
    }
}

fn report(hands: &mut Hands<'_>, deployment: &Value, new: &[Arc<Value>], all: &[Arc<Value>]) {
    let wanted = number(&deployment["spec"]["replicas"]);
    let [replicas, available] =
        ["status.replicas", "status.availableReplicas"].map(|path| sum(all, path));
    let (updated, [_, leeway]) = (sum(new, "status.replicas"), leeway(deployment));
    let is_available = available >= wanted - leeway;
    let availability =
        if is_available { "MinimumReplicasAvailable" } else { "MinimumReplicasUnavailable" };
    let is_done = [replicas, updated, available] == [wanted; 3];
    let progress = if is_done { "NewReplicaSetAvailable" } else { "ReplicaSetUpdated" };
    let conditions = [
        hands.condition(deployment, "Available", is_available, availability),
        hands.condition(deployment, "Progressing", true, progress),
    ];
    hands.set_status(
        deployment,
        json!({
            "observedGeneration": deployment["metadata"]["generation"], "conditions": conditions,
            "replicas": replicas, "updatedReplicas": updated, "readyReplicas": available,
            "availableReplicas": available, "unavailableReplicas": (wanted - available).max(0),
        }),
    );
}

/// How many pods there may be above the wanted number, and how many available ones below it.
fn leeway(deployment: &Value) -> [i64; 2] {
    let (wanted, rolling) =
        (number(&deployment["spec"]["replicas"]), at(deployment, "spec.strategy.rollingUpdate"));
    let share = |key: &str, rounding: i64| match text(&rolling[key]).strip_suffix('%') {
        Some(percent) => (wanted * i64::from(percent.parse::<u16>().unwrap_or(0)) + rounding) / 100,
        None => number(&rolling[key]),
    };
    match [share("maxSurge", 99), share("maxUnavailable", 0)] {
        [0, 0] if rolling.is_object() => [0, 1],
        leeway => leeway,
    }
}

fn replica_set(deployment: &Value, revision: &str, replicas: i64) -> Value {
    let mut spec = json!({"replicas": replicas, "selector": deployment["spec"]["selector"], "template": deployment["spec"]["template"]});
    spec["selector"]["matchLabels"][REVISION] = revision.into();
    spec["template"]["metadata"]["labels"][REVISION] = revision.into();
    let metadata = json!({
        "name": format!("{}-{revision}", name(deployment)), "namespace": namespace(deployment),
        "labels": spec["template"]["metadata"]["labels"], "ownerReferences": [reference(deployment)],
    });
    json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec})
}

fn scale(hands: &mut Hands<'_>, set: &Value, replicas: i64) {
    if set["spec"]["replicas"] != replicas {
        hands.patch(set, json!({"spec": {"replicas": replicas}}));
    }
}

fn sum(sets: &[Arc<Value>], path: &str) -> i64 {
    sets.iter().map(|set| number(at(set, path))).sum()
}
