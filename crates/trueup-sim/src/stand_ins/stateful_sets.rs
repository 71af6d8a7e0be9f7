//! The StatefulSet controller.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use serde_json::{Value, json};

use super::hands::{Hands, is_active, is_ready, pod_of};
use crate::json::{at, entries, is_terminating, items, name, namespace, number};

const REVISION: &str = "controller-revision-hash";

type Pods = BTreeMap<i64, Arc<Value>>;

pub fn turn(hands: &mut Hands<'_>) {
    for set in hands.all("statefulsets.apps").iter().filter(|set| !is_terminating(set)) {
        let numbered = |pod: Arc<Value>| Some((name(&pod).rsplit('-').next()?.parse().ok()?, pod));
        let pods: Pods = hands.claim(set, "pods").into_iter().filter_map(numbered).collect();
        let (first, revision) = (
            number(at(set, "spec.ordinals.start")),
            format!("{}-{}", name(set), hands.revision(set)),
        );
        let wanted = first..first + number(&set["spec"]["replicas"]);
        let is_current = |pod: &Value| pod["metadata"]["labels"][REVISION] == revision.as_str();
        if fill_and_trim(hands, set, &pods, &wanted, &revision)
            && at(set, "spec.updateStrategy.type") == "RollingUpdate"
        {
            let from = first + number(at(set, "spec.updateStrategy.rollingUpdate.partition"));
            if let Some((_, outdated)) = pods.range(from..).rfind(|(_, pod)| !is_current(pod)) {
                hands.delete(outdated, "Background");
            }
        }

        let count =
            |counts: &dyn Fn(&Value) -> bool| pods.values().filter(|pod| counts(pod)).count();
        let (ready, updated) =
            (count(&is_ready), count(&|pod| is_current(pod) && !is_terminating(pod)));
        let current = set["status"]["currentRevision"].as_str().filter(|_| updated < pods.len());
        let current = current.unwrap_or(&revision);
        hands.set_status(set, json!({
            "observedGeneration": set["metadata"]["generation"], "replicas": pods.len(),
            "readyReplicas": ready, "availableReplicas": ready, "updatedReplicas": updated,
            "currentReplicas": count(&|pod| pod["metadata"]["labels"][REVISION] == current && !is_terminating(pod)),
            "currentRevision": current, "updateRevision": revision,
        }));
    }
}

/// Returns whether the set has just the wanted pods, all of them ready.
fn fill_and_trim(
    hands: &mut Hands<'_>,
    set: &Value,
    pods: &Pods,
    wanted: &Range<i64>,
    revision: &str,
) -> bool {
    let surplus = pods.keys().rev().copied().filter(|ordinal| !wanted.contains(ordinal));
    let mut is_settled = true;
    for ordinal in wanted.clone().chain(surplus) {
        match pods.get(&ordinal) {
            None => create_pod(hands, set, ordinal, revision),
            Some(pod) if is_terminating(pod) => {}
            Some(pod) if !is_active(pod) || !wanted.contains(&ordinal) => {
                hands.delete(pod, "Background")
            }
            Some(pod) if is_ready(pod) => continue,
            Some(_) => {}
        }
        is_settled = false;
        if set["spec"]["podManagementPolicy"] != "Parallel" {
            break;
        }
    }
    is_settled
}

fn create_pod(hands: &mut Hands<'_>, set: &Value, ordinal: i64, revision: &str) {
    let (mut pod, pod_name) = (pod_of(set), format!("{}-{ordinal}", name(set)));
    let mut volumes = items(&pod["spec"]["volumes"]).to_vec();
    for template in items(&set["spec"]["volumeClaimTemplates"]) {
        let (mut claim, claim_name) = (template.clone(), format!("{}-{pod_name}", name(template)));
        claim["metadata"]["name"] = claim_name.as_str().into();
        claim["metadata"]["namespace"] = namespace(set).into();
        for (key, value) in entries(at(set, "spec.selector.matchLabels")) {
            claim["metadata"]["labels"][key] = value.clone();
        }
        hands.create(claim);
        volumes.retain(|volume| volume["name"] != name(template));
        volumes.push(
            json!({"name": name(template), "persistentVolumeClaim": {"claimName": claim_name}}),
        );
    }
    let labels = json!({REVISION: revision, "statefulset.kubernetes.io/pod-name": pod_name, "apps.kubernetes.io/pod-index": ordinal.to_string()});
    let spec =
        json!({"hostname": pod_name, "subdomain": set["spec"]["serviceName"], "volumes": volumes});
    json_patch::merge(
        &mut pod,
        &json!({"metadata": {"name": pod_name, "labels": labels}, "spec": spec}),
    );
    hands.create(pod);
}
