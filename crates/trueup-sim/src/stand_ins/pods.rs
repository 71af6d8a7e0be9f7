//! The scheduler and the kubelet.

use serde_json::{Value, json};

use super::hands::{Hands, controller};
use crate::json::{dice, is_terminating, items, name, namespace, number, text};

pub fn turn(hands: &mut Hands<'_>) {
    for pod in &hands.all("pods") {
        let is_of_job = controller(pod).is_some_and(|owner| owner["kind"] == "Job");
        match text(&pod["status"]["phase"]) {
            _ if number(&pod["metadata"]["deletionGracePeriodSeconds"]) > 0 => {
                hands.send("delete", "", pod, json!({"gracePeriodSeconds": 0}));
            }
            _ if is_terminating(pod) => {}
            "Pending" if pod["spec"]["schedulingGates"].is_array() => {}
            "Pending" if pod["spec"]["nodeName"].is_null() => {
                hands.send("create", "binding", pod, json!({"target": {"name": "node"}}));
            }
            "Pending" => report(hands, pod, true),
            "Running" if is_of_job => report(hands, pod, false),
            "Running" if has_new_image(pod) => report(hands, pod, true),
            _ => {}
        }
    }
}

fn has_new_image(pod: &Value) -> bool {
    let mut pairs =
        items(&pod["spec"]["containers"]).iter().zip(items(&pod["status"]["containerStatuses"]));
    pairs.any(|(wanted, running)| wanted["image"] != running["image"])
}

fn report(hands: &mut Hands<'_>, pod: &Value, is_running: bool) {
    let now = hands.server.clock.stamp(0);
    let (phase, state) = match is_running {
        true => ("Running", json!({"running": {"startedAt": now}})),
        false => (
            "Succeeded",
            json!({"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now}}),
        ),
    };
    let containers = Value::from_iter(items(&pod["spec"]["containers"]).iter().map(|container| {
        json!({"name": container["name"], "image": container["image"], "ready": is_running, "state": state})
    }));
    let conditions = [
        ("PodScheduled", true),
        ("Initialized", true),
        ("ContainersReady", is_running),
        ("Ready", is_running),
    ];
    let conditions = conditions.map(|(type_, holds)| hands.condition(pod, type_, holds, ""));
    // In the range of cluster IPs, which no comparison of runs looks at.
    let [high, low] = dice(&[namespace(pod), name(pod)], &[]).u16(..).to_be_bytes();
    let address = format!("10.96.{}.{low}", high | 0x80);
    let start = pod["status"].get("startTime").unwrap_or(&now);
    hands.set_status(
        pod,
        json!({
            "phase": phase, "conditions": conditions, "containerStatuses": containers,
            "podIP": address, "podIPs": [{"ip": address}], "startTime": start,
        }),
    );
}
