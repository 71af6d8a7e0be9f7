//! Which changes hurt.

use serde::Serialize;
use serde_json::{Value, json};
use trueup::why::diff;
use trueup_testkit::race::Altered;

/// From the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Harm {
    /// A claim, a volume, a Secret or a workload is deleted, or whatever holds those.
    DataDeleted,
    Deleted,
    Replaced,
    SecretChanged,
    Restarts,
    ScaledDown,
    Rerouted,
    /// The server refuses the write, so the operator would be stuck.
    Refused,
}

const HOLD_DATA: [&str; 11] = [
    "CronJob",
    "CustomResourceDefinition",
    "DaemonSet",
    "Deployment",
    "Job",
    "Namespace",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "ReplicaSet",
    "Secret",
    "StatefulSet",
];

/// Each way in which an object's course hurts, in words.
pub fn of(Altered { before, between, after, has_new_schema, .. }: &Altered) -> Vec<(Harm, String)> {
    let Some(before) = before else { return Vec::new() };
    let (kind, uid) = (before["kind"].as_str().unwrap_or_default(), &before["metadata"]["uid"]);
    let is_going = |object: &Value| object["metadata"]["deletionTimestamp"].is_string();
    let deleted = if HOLD_DATA.contains(&kind) { Harm::DataDeleted } else { Harm::Deleted };
    match after {
        None if is_going(before) && kind.starts_with("PersistentVolume") => {
            vec![(deleted, "was held back from deletion, and now goes".into())]
        }
        Some(after) if kind == "Job" && after["metadata"]["uid"] != *uid => {
            vec![(Harm::Replaced, "is deleted and made again, so it runs again".into())]
        }
        _ if is_going(before) || is_spent(kind, before) => Vec::new(),
        Some(after) if after["metadata"]["uid"] != *uid => {
            let harm = if matches!(kind, "PersistentVolumeClaim" | "Secret") {
                deleted
            } else {
                Harm::Replaced
            };
            vec![(harm, "is deleted and made again".into())]
        }
        Some(after) if !is_going(after) => {
            // An operator may undo what it did, as when it scales to zero and back.
            let mut harms = Vec::from_iter(
                [after].into_iter().chain(between).flat_map(|state| of_edit(kind, before, state)),
            );
            harms.extend(has_new_schema.then(|| pruned(before, after)).flatten());
            harms.sort_by_key(|(harm, _)| *harm);
            harms.dedup_by_key(|(harm, _)| *harm);
            harms
        }
        _ => vec![(deleted, "is deleted".into())],
    }
}

fn pruned(old: &Value, new: &Value) -> Option<(Harm, String)> {
    let lost =
        diff(old, new).into_iter().filter(|change| change.new.is_none()).map(|change| change.path);
    let lost = Vec::from_iter(
        lost.filter(|path| !path.starts_with("metadata.") && !path.starts_with("status.")),
    );
    (!lost.is_empty())
        .then(|| (Harm::DataDeleted, format!("loses {}, under its new CRD", lost.join(", "))))
}

/// Whether it is only a record of something that is over.
fn is_spent(kind: &str, object: &Value) -> bool {
    let status = &object["status"];
    match kind {
        "ControllerRevision" | "Event" => true,
        "Job" => status["completionTime"].is_string(),
        "Pod" => status["phase"] == "Succeeded" || status["phase"] == "Failed",
        "ReplicaSet" => object["spec"]["replicas"] == 0,
        _ => false,
    }
}

fn of_edit(kind: &str, old: &Value, new: &Value) -> Vec<(Harm, String)> {
    let changed = |part: &str, matters: fn(&trueup::why::FieldChange) -> bool| {
        let [old, new] = [old, new].map(|it| {
            part.rsplit('.').fold(
                it.pointer(&format!("/{}", part.replace('.', "/"))).cloned().unwrap_or_default(),
                |value, field| json!({field: value}),
            )
        });
        let paths =
            Vec::from_iter(diff(&old, &new).into_iter().filter(matters).map(|change| change.path));
        (!paths.is_empty()).then(|| paths.join(", "))
    };
    let by_kind = match kind {
        "DaemonSet" | "Deployment" | "StatefulSet" => changed("spec.template", |_| true)
            .map(|fields| {
                let when = if new["spec"]["updateStrategy"]["type"] == "OnDelete" {
                    " when they are deleted"
                } else {
                    ""
                };
                (Harm::Restarts, format!("restarts its pods{when}, for {fields}"))
            })
            .or_else(|| released(old, new)),
        "Pod" => changed("spec", |it| it.path.ends_with(".image"))
            .map(|fields| (Harm::Restarts, format!("restarts, for {fields}"))),
        "Secret" => changed("data", |it| it.old.is_some())
            .map(|fields| (Harm::SecretChanged, format!("loses the value of {fields}"))),
        "Service" => changed("spec.selector", |_| true)
            .map(|fields| (Harm::Rerouted, format!("leads to other pods, for {fields}")))
            .or_else(|| {
                let kept = entrances(new);
                let closed =
                    entrances(old).into_iter().find(|entrance| !kept.contains(entrance))?;
                Some((Harm::Rerouted, format!("no longer has {closed}")))
            }),
        "PersistentVolumeClaim" => {
            let is_owned = |it: &Value| it["metadata"]["ownerReferences"][0].is_object();
            (is_owned(new) && !is_owned(old))
                .then(|| (Harm::DataDeleted, "is now deleted when its new owner is".into()))
        }
        "CronJob" => changed("spec.suspend", |it| it.new == Some(&json!(true)))
            .map(|_| (Harm::ScaledDown, "is suspended".into())),
        _ => None,
    };
    let policies =
        ["spec.persistentVolumeReclaimPolicy", "spec.persistentVolumeClaimRetentionPolicy"];
    let unretained = policies
        .into_iter()
        .find_map(|policy| changed(policy, |it| it.new == Some(&json!("Delete"))))
        .map(|fields| (Harm::DataDeleted, format!("no longer retains its data, for {fields}")));
    let scaled_down = old["spec"]["replicas"]
        .as_u64()
        .zip(new["spec"]["replicas"].as_u64())
        .filter(|(old, new)| new < old)
        .map(|(old, new)| (Harm::ScaledDown, format!("is scaled down from {old} to {new}")));
    [by_kind, unretained, scaled_down].into_iter().flatten().collect()
}

/// A rollout that was held back goes on.
fn released(old: &Value, new: &Value) -> Option<(Harm, String)> {
    let count = |fields: [&str; 2]| fields.iter().find_map(|field| old["status"][field].as_u64());
    let is_pending = count(["updatedReplicas", "updatedNumberScheduled"]).unwrap_or(0)
        < count(["replicas", "currentNumberScheduled"]).unwrap_or(0);
    // How many pods it keeps from being updated.
    let held = |workload: &Value| {
        let (spec, strategy) = (&workload["spec"], &workload["spec"]["updateStrategy"]);
        match spec["paused"] == true || strategy["type"] == "OnDelete" {
            true => u64::MAX,
            false => strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0),
        }
    };
    (is_pending && held(new) < held(old))
        .then(|| (Harm::Restarts, "restarts its pods, for a rollout that was held back".into()))
}

/// The ways in which a Service is reached, in words.
fn entrances(service: &Value) -> Vec<String> {
    let ports = service["spec"]["ports"].as_array().into_iter().flatten();
    let ports = ports.flat_map(|port| {
        [("port", "port"), ("nodePort", "node port")]
            .map(|(field, name)| Some(format!("the {name} {}", port.get(field)?)))
    });
    let balancer = (service["spec"]["type"] == "LoadBalancer").then(|| "a load balancer".into());
    [balancer].into_iter().chain(ports).flatten().collect()
}
