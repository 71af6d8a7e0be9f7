//! What the server sets by itself in a built-in object. No manager owns any of it.

use serde_json::{Value, json};

use super::admit::tolerate;
use crate::{
    json::{at, entries, fill, finalizers, items, items_mut, name, number, set, take, text, uid},
    model::{call::Call, kinds::Kind, state::Server},
};

impl Server {
    pub(super) fn prepare_new(&mut self, kind: &Kind, call: &Call, object: &mut Value) {
        if kind.builtin() == "PersistentVolumeClaim"
            || kind.builtin() == "Job" && object["metadata"]["labels"].is_null()
        {
            self.undefaulted.insert(uid(object).into());
        } else {
            // A create that was refused may have had this uid.
            self.undefaulted.remove(uid(object));
        }
        set(&mut object["metadata"], "generation", has_generation(kind).then_some(1));
        match kind.builtin() {
            "CustomResourceDefinition" => establish(object, self.clock.stamp(0)),
            "Job" if object["spec"]["manualSelector"] != true => select_own_pods(call, object),
            "Namespace" => fill(&mut object["spec"], "finalizers", json!(["kubernetes"])),
            "PersistentVolume" => {
                protect(object, "kubernetes.io/pv-protection");
                object["status"]["lastPhaseTransitionTime"] = self.clock.stamp(0);
            }
            "PersistentVolumeClaim" => protect(object, "kubernetes.io/pvc-protection"),
            "Pod" => {
                tolerate(&mut object["spec"]);
                object["status"] =
                    json!({"phase": "Pending", "qosClass": quality(&object["spec"])});
            }
            "Service" => self.allocate(call, &Value::Null, &mut object["spec"]),
            "StatefulSet" => label_claims(&mut object["spec"]),
            _ => {}
        }
    }

    pub(super) fn prepare_update(
        &mut self,
        kind: &Kind,
        call: &Call,
        old: &Value,
        new: &mut Value,
    ) {
        let is_status = call.subresource == "status";
        match kind.builtin() {
            "Pod" if is_status => {
                fill(&mut new["status"], "qosClass", old["status"]["qosClass"].clone())
            }
            _ if is_status => {}
            "Namespace" => new["spec"] = old["spec"].clone(),
            "Pod" => {
                tolerate(&mut new["spec"]);
                for key in ["priority", "preemptionPolicy"] {
                    fill(&mut new["spec"], key, old["spec"][key].clone());
                }
            }
            "Service" => self.allocate(call, &old["spec"], &mut new["spec"]),
            "StatefulSet" => label_claims(&mut new["spec"]),
            _ => {}
        }
        let differs = |path| at(old, path) != at(new, path);
        let is_new_generation = entries(old)
            .chain(entries(new))
            .any(|(key, _)| key != "metadata" && old.get(key) != new.get(key))
            || kind.builtin() == "Deployment" && differs("metadata.annotations");
        if is_new_generation && !is_status && has_generation(kind) {
            new["metadata"]["generation"] = (number(&old["metadata"]["generation"]) + 1).into();
        }
    }

    /// Gives a Service its addresses and node ports, or keeps those that it had.
    fn allocate(&mut self, call: &Call, old: &Value, spec: &mut Value) {
        // A dry run gets the same unused ones each time.
        let [addresses, ports] =
            if call.is_dry_run() { &mut [30_000, 2_000] } else { &mut self.allocated };
        let type_ = text(&spec["type"]).to_owned();
        let unneeded: &[&str] = match type_.as_str() {
            "ExternalName" => &[
                "clusterIP",
                "clusterIPs",
                "ipFamilies",
                "ipFamilyPolicy",
                "internalTrafficPolicy",
            ],
            "ClusterIP" if spec["externalIPs"].is_null() => {
                &["externalTrafficPolicy", "allocateLoadBalancerNodePorts"]
            }
            "LoadBalancer" => &[],
            _ => &["allocateLoadBalancerNodePorts"],
        };
        for key in unneeded {
            if old["type"] != spec["type"] && old[key] == spec[key] {
                take(spec, key);
            }
        }
        if type_ == "ExternalName" {
            return;
        }
        fill(spec, "clusterIP", spec["clusterIPs"][0].clone());
        for key in ["clusterIP", "ipFamilies", "ipFamilyPolicy"] {
            fill(spec, key, old[key].clone());
        }
        if spec["clusterIP"].is_null() {
            *addresses += 1;
            spec["clusterIP"] =
                format!("10.96.{}.{}", 1 + *addresses / 256, *addresses % 256).into();
        }
        spec["clusterIPs"] = json!([spec["clusterIP"]]);
        let is_manual = spec["clusterIP"] == "None" && spec["selector"].is_null();
        fill(spec, "ipFamilies", &["IPv4", "IPv6"][..=usize::from(is_manual)]);
        fill(spec, "ipFamilyPolicy", if is_manual { "RequireDualStack" } else { "SingleStack" });

        let needs_ports = type_ != "ClusterIP" && spec["allocateLoadBalancerNodePorts"] != false;
        for port in items_mut(spec, "ports") {
            let before = items(&old["ports"]).iter().find(|old| old["name"] == port["name"]);
            let before = before.map_or(&Value::Null, |before| &before["nodePort"]);
            if type_ == "ClusterIP" && port["nodePort"] == *before {
                take(port, "nodePort");
            } else if needs_ports && port["nodePort"].is_null() {
                *ports += u32::from(before.is_null());
                port["nodePort"] = before.as_u64().unwrap_or(30100 + u64::from(*ports)).into();
            }
        }
    }
}

fn has_generation(kind: &Kind) -> bool {
    const KINDS: &str = "CronJob CustomResourceDefinition DaemonSet Deployment EndpointSlice FlowSchema Ingress \
        IngressClass Job MutatingWebhookConfiguration NetworkPolicy Pod PodDisruptionBudget PodTemplate \
        PriorityClass PriorityLevelConfiguration ReplicaSet ReplicationController StatefulSet \
        ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration";
    kind.custom.is_some() || KINDS.split(' ').any(|name| name == kind.kind)
}

/// A real server does this a moment after the create.
fn establish(crd: &mut Value, time: Value) {
    let conditions = [("NamesAccepted", "NoConflicts"), ("Established", "InitialNamesAccepted")].map(
        |(type_, reason)| json!({"type": type_, "status": "True", "reason": reason, "lastTransitionTime": time}),
    );
    let stored =
        items(&crd["spec"]["versions"]).iter().filter(|version| version["storage"] == true);
    let stored = Value::from_iter(stored.map(|version| version["name"].clone()));
    crd["status"] = json!({"acceptedNames": crd["spec"]["names"], "conditions": conditions, "storedVersions": stored});
}

fn select_own_pods(call: &Call, job: &mut Value) {
    let (name, uid) = (name(job).to_owned(), uid(job).to_owned());
    // A Job with no labels has its template's very map, unless it was copied to generate a name.
    let shares_labels = job["metadata"]["labels"].is_null()
        || call.body["metadata"]["labels"].is_null() && !call.object_name().is_empty();
    let labels = &mut job["spec"]["template"]["metadata"]["labels"];
    for prefix in ["", "batch.kubernetes.io/"] {
        fill(labels, &format!("{prefix}job-name"), name.as_str());
        fill(labels, &format!("{prefix}controller-uid"), uid.as_str());
    }
    if shares_labels {
        job["metadata"]["labels"] = labels.clone();
    }
    job["spec"]["selector"]["matchLabels"]["batch.kubernetes.io/controller-uid"] = uid.into();
}

fn label_claims(spec: &mut Value) {
    for claim in items_mut(spec, "volumeClaimTemplates") {
        claim["apiVersion"] = "v1".into();
        claim["kind"] = "PersistentVolumeClaim".into();
    }
}

fn protect(object: &mut Value, finalizer: &str) {
    let others = finalizers(object).iter().filter(|other| *other != finalizer).cloned();
    object["metadata"]["finalizers"] = others.chain([finalizer.into()]).collect();
}

pub fn quality(spec: &Value) -> &'static str {
    let containers = || items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
    let amounts = || {
        containers().flat_map(|container| {
            ["cpu", "memory"]
                .map(|name| ["requests", "limits"].map(|side| &container["resources"][side][name]))
        })
    };
    match () {
        () if amounts().flatten().all(Value::is_null) => "BestEffort",
        () if amounts().all(|[request, limit]| !limit.is_null() && request == limit) => {
            "Guaranteed"
        }
        () => "Burstable",
    }
}
