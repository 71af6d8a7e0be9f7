//! The rules of built-in kinds that controllers run into: what is required, and what can't change.

use std::collections::BTreeSet;

use serde_json::Value;
use trueup::Selector;

use crate::{
    json::{at, entries, items, items_mut, labels, number, selector, take, text},
    model::refusal::Cause,
};

struct Review<'a> {
    old: Option<&'a Value>,
    new: &'a Value,
    causes: &'a mut Vec<Cause>,
}

pub fn check(kind: &str, old: Option<&Value>, new: &Value, causes: &mut Vec<Cause>) {
    let mut review = Review { old, new, causes };
    if old.is_some_and(|old| new["spec"].is_object() && old["spec"] == new["spec"]) {
        return;
    }
    match kind {
        "ConfigMap" | "Secret" => review.data(),
        "DaemonSet" | "Deployment" | "ReplicaSet" => {
            review.workload(&["Always"]);
            review.fixed(&["spec.selector"]);
            let strategy = &new["spec"]["strategy"];
            let is_both = strategy["type"] == "Recreate" && strategy["rollingUpdate"].is_object();
            review.refuse(
                is_both,
                "spec.strategy.rollingUpdate",
                "Forbidden: the strategy is Recreate",
            );
        }
        "Job" => {
            review.workload(&["Never", "OnFailure"]);
            review.fixed(&["spec.selector", "spec.completionMode"]);
            // Where its pods go can change until it has started.
            let is_waiting = old.is_some_and(|old| {
                old["spec"]["suspend"] == true && old["status"]["startTime"].is_null()
            });
            review.fixed(&[if is_waiting {
                "spec.template.spec.containers"
            } else {
                "spec.template"
            }]);
            review.fixed(if new["spec"]["completionMode"] == "Indexed" {
                &[]
            } else {
                &["spec.completions"]
            });
        }
        "PersistentVolumeClaim" => {
            review.required(&["spec.accessModes", "spec.resources.requests.storage"]);
            let is_bound = old.is_some_and(|old| old["status"]["phase"] == "Bound");
            let free = [
                "volumeName",
                "volumeAttributesClassName",
                if is_bound { "resources" } else { "" },
            ];
            review.spec_is_fixed(|spec| free.iter().for_each(|key| _ = take(spec, key)));
        }
        "Pod" => review.pod(),
        "ClusterRoleBinding" | "RoleBinding" => {
            review.required(&["roleRef.kind", "roleRef.name"]);
            review.fixed(&["roleRef"]);
        }
        "Service" => review.service(),
        "StatefulSet" => {
            review.workload(&["Always"]);
            let strategy = &new["spec"]["updateStrategy"];
            let is_both = strategy["type"] == "OnDelete" && strategy["rollingUpdate"].is_object();
            review.refuse(
                is_both,
                "spec.updateStrategy.rollingUpdate",
                "Invalid value: the strategy is OnDelete",
            );
            let free = "replicas ordinals template updateStrategy revisionHistoryLimit \
                        persistentVolumeClaimRetentionPolicy minReadySeconds";
            review.spec_is_fixed(|spec| free.split(' ').for_each(|key| _ = take(spec, key)));
        }
        "StorageClass" => {
            review.fixed(&["provisioner", "parameters", "reclaimPolicy", "volumeBindingMode"])
        }
        _ => {}
    }
}

impl Review<'_> {
    fn data(&mut self) {
        let is_key = |key: &String| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            (1..=253).contains(&key.len()) && key.chars().all(is_allowed)
        };
        let mut keys = entries(&self.new["data"]).chain(entries(&self.new["binaryData"]));
        self.refuse(!keys.all(|(key, _)| is_key(key)), "data", "Invalid value: a key is not valid");
        self.fixed(&["type"]);
        if self.old.is_some_and(|old| old["immutable"] == true) {
            self.fixed(&["immutable", "data", "binaryData"]);
        }
    }

    fn pod(&mut self) {
        self.pod_spec("spec");
        let tolerated = |pod| items(at(pod, "spec.tolerations"));
        let has_lost_one = self.old.is_some_and(|old| {
            tolerated(old).iter().any(|toleration| !tolerated(self.new).contains(toleration))
        });
        self.refuse(
            has_lost_one,
            "spec.tolerations",
            "Forbidden: a toleration can not be modified",
        );
        self.spec_is_fixed(|spec| {
            for key in ["activeDeadlineSeconds", "tolerations", "schedulingGates"] {
                take(spec, key);
            }
            for list in ["containers", "initContainers"] {
                items_mut(spec, list).iter_mut().for_each(|container| _ = take(container, "image"));
            }
        });
    }

    fn pod_spec(&mut self, path: &str) {
        self.required(&[&format!("{path}.containers")]);
        let spec = at(self.new, path);
        let mut names = BTreeSet::new();
        for list in ["containers", "initContainers"] {
            for (position, container) in items(&spec[list]).iter().enumerate() {
                let field = |name| format!("{path}.{list}[{position}].{name}");
                let name = text(&container["name"]);
                self.refuse(
                    !super::is_label(name),
                    &field("name"),
                    "Invalid value: must be a DNS label",
                );
                self.refuse(!names.insert(name), &field("name"), "Duplicate value");
                self.refuse(container["image"].is_null(), &field("image"), "Required value");
                let is_volume = |mount: &Value| {
                    let claims = items(at(self.new, "spec.volumeClaimTemplates"));
                    items(&spec["volumes"]).iter().any(|volume| volume["name"] == mount["name"])
                        || claims.iter().any(|claim| claim["metadata"]["name"] == mount["name"])
                };
                let is_missing = !items(&container["volumeMounts"]).iter().all(is_volume);
                self.refuse(
                    is_missing,
                    &field("volumeMounts"),
                    "Not found: no volume has that name",
                );
            }
        }
    }

    fn workload(&mut self, restart_policies: &[&str]) {
        let spec = &self.new["spec"];
        self.pod_spec("spec.template.spec");
        self.required(&["spec.selector"]);
        self.refuse(
            number(&spec["replicas"]) < 0,
            "spec.replicas",
            "Invalid value: must not be negative",
        );
        let template = labels(&spec["template"]);
        self.refuse(
            Selector::try_from(&template).is_err(),
            "spec.template.labels",
            "Invalid value: a label is not valid",
        );
        let matches = selector(&spec["selector"])
            .is_some_and(|selector| selector != Selector::default() && selector.matches(&template));
        let message = "Invalid value: `selector` does not match template `labels`";
        self.refuse(!matches, "spec.template.metadata.labels", message);
        let field = "spec.template.spec.restartPolicy";
        let message = format!("Unsupported value: supported values: {restart_policies:?}");
        self.refuse(!restart_policies.contains(&text(at(self.new, field))), field, &message);
    }

    fn service(&mut self) {
        let spec = &self.new["spec"];
        let has_address = |service: &Value| service["spec"]["type"] != "ExternalName";
        if has_address(self.new) && spec["clusterIP"] != "None" {
            self.required(&["spec.ports"]);
        }
        let is_exposed = spec["clusterIP"] == "None" && spec["type"] != "ClusterIP";
        self.refuse(
            is_exposed,
            "spec.clusterIPs[0]",
            "Invalid value: may not be None for this type",
        );
        let (ports, mut names) = (items(&spec["ports"]), BTreeSet::new());
        for (position, port) in ports.iter().enumerate() {
            let field = |name| format!("spec.ports[{position}].{name}");
            let is_port = (1..=65535).contains(&number(&port["port"]));
            self.refuse(!is_port, &field("port"), "Invalid value: must be between 1 and 65535");
            self.refuse(
                ports.len() > 1 && port["name"].is_null(),
                &field("name"),
                "Required value",
            );
            self.refuse(!names.insert(text(&port["name"])), &field("name"), "Duplicate value");
            let is_stray = spec["type"] == "ClusterIP" && port["nodePort"].is_number();
            self.refuse(is_stray, &field("nodePort"), "Forbidden: the type is ClusterIP");
        }
        let is_moved = self.old.is_some_and(|old| {
            has_address(old)
                && has_address(self.new)
                && old["spec"]["clusterIP"] != spec["clusterIP"]
        });
        self.refuse(is_moved, "spec.clusterIPs[0]", "Invalid value: may not change once set");
    }

    fn required(&mut self, paths: &[&str]) {
        for path in paths {
            let value = at(self.new, path);
            self.refuse(value.is_null() || value == "", path, "Required value");
        }
    }

    fn fixed(&mut self, paths: &[&str]) {
        for path in paths {
            let has_changed = self.old.is_some_and(|old| at(old, path) != at(self.new, path));
            self.refuse(has_changed, path, "Invalid value: field is immutable");
        }
    }

    /// `without_free` takes out of a spec what may change.
    fn spec_is_fixed(&mut self, without_free: impl Fn(&mut Value)) {
        let Some(old) = self.old else { return };
        let [old, new] = [old, self.new].map(|object| {
            let mut spec = object["spec"].clone();
            without_free(&mut spec);
            spec
        });
        self.refuse(old != new, "spec", "Forbidden: updates may not change most of the spec");
    }

    fn refuse(&mut self, is_wrong: bool, field: &str, message: &str) {
        self.causes.extend(is_wrong.then(|| Cause::new(field, message)));
    }
}
