//! What the pods of one app have in common: a running pod as a real cluster stores it.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::encoded::Blank;

pub const APPS_PER_GROUP: usize = 10;
const APPS_PER_NAMESPACE: usize = 100;

const WORDS: [&str; 24] = [
    "account", "audit", "basket", "billing", "cache", "catalog", "courier", "export", "feed",
    "fraud", "gateway", "image", "index", "ledger", "mail", "media", "order", "price", "profile",
    "quote", "report", "search", "stock", "tax",
];

/// An app, by its number.
#[derive(Clone, Copy)]
pub struct App(pub usize);

/// What makes an app's pods, and how it names and labels them.
struct Controller {
    api_version: &'static str,
    kind: &'static str,
    name: String,
    pod_name: String,
    labels: Value,
}

impl App {
    pub fn name(self) -> String {
        format!("{}-{}", WORDS[self.0 % WORDS.len()], self.0)
    }

    pub fn namespace(self) -> String {
        format!("team-{:03}", self.0 / APPS_PER_NAMESPACE)
    }

    pub fn group(self) -> String {
        format!("product-{}", self.0 / APPS_PER_GROUP)
    }

    /// Also the pod's shape: `web` has probes, `mesh` a sidecar too, `data` a claim, `batch` none.
    pub fn tier(self) -> &'static str {
        ["web", "batch", "web", "mesh", "data", "web", "batch"][self.0 % 7]
    }

    pub fn pod(self, ready: bool, sidecars: usize) -> Value {
        let rng = &mut Rng::with_seed(self.0 as u64);
        let (name, hash, version) = (self.name(), hex(rng, 10), version(rng));
        let owner_uid = [8, 4, 4, 4, 12].map(|digits| hex(rng, digits)).join("-");
        let Controller { api_version, kind, name: owner, pod_name, mut labels } =
            self.controller(&hash, &owner_uid);
        let shared = json!({
            "app.kubernetes.io/name": name,
            "app.kubernetes.io/part-of": self.group(),
            "app.kubernetes.io/version": version,
            "tier": self.tier(),
        });
        merge(&mut labels, shared);
        let mut metadata = json!({
            "generateName": format!("{owner}-"),
            "labels": labels,
            "annotations": {"checksum/config": hex(rng, 32), "prometheus.io/scrape": "true"},
            "ownerReferences": [{
                "apiVersion": api_version, "kind": kind, "name": owner,
                "uid": owner_uid, "controller": true, "blockOwnerDeletion": true,
            }],
        });
        let mut spec = self.spec(rng, &version, sidecars);
        let submitted = json!({"metadata": metadata, "spec": spec});
        admit(&mut spec);
        let status = status(rng, &spec, ready);
        let identity = json!({
            "name": pod_name,
            "namespace": self.namespace(),
            "uid": Blank::Uid.text(),
            "resourceVersion": Blank::Version.text(),
            "generation": 1,
            "creationTimestamp": Blank::Created.text(),
            "managedFields": [
                manager("kube-controller-manager", Blank::Created, &submitted),
                manager("kubelet", Blank::Changed, &json!({"status": status})),
            ],
        });
        merge(&mut metadata, identity);
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
    }

    /// Of six apps, one is a StatefulSet, one an indexed Job, and the rest are Deployments.
    fn controller(self, hash: &str, uid: &str) -> Controller {
        let (name, index, suffix) = (self.name(), Blank::Index.text(), Blank::Suffix.text());
        match self.0 % 6 {
            2 => {
                let pod_name = format!("{name}-{index}");
                let labels = json!({
                    "apps.kubernetes.io/pod-index": index,
                    "controller-revision-hash": format!("{name}-{hash}"),
                    "statefulset.kubernetes.io/pod-name": pod_name,
                });
                Controller { api_version: "apps/v1", kind: "StatefulSet", name, pod_name, labels }
            }
            5 => {
                let pod_name = format!("{name}-{index}-{suffix}");
                let labels = json!({
                    "batch.kubernetes.io/controller-uid": uid, "controller-uid": uid,
                    "batch.kubernetes.io/job-name": name, "job-name": name,
                    "batch.kubernetes.io/job-completion-index": index,
                });
                Controller { api_version: "batch/v1", kind: "Job", name, pod_name, labels }
            }
            _ => {
                let (name, labels) = (format!("{name}-{hash}"), json!({"pod-template-hash": hash}));
                let pod_name = format!("{name}-{suffix}");
                Controller { api_version: "apps/v1", kind: "ReplicaSet", name, pod_name, labels }
            }
        }
    }

    fn spec(self, rng: &mut Rng, version: &str, sidecars: usize) -> Value {
        let name = self.name();
        let mut main = container(rng, "main", &format!("{}/{name}:{version}", self.namespace()));
        main["volumeMounts"] = json!([{"name": "files", "mountPath": format!("/var/lib/{name}")}]);
        if self.tier() != "batch" {
            let port = rng.u16(3000..9000);
            merge(
                &mut main,
                json!({
                    "ports": [{"name": "http", "containerPort": port, "protocol": "TCP"}],
                    "livenessProbe": probe(rng, "/livez"),
                    "readinessProbe": probe(rng, "/readyz"),
                }),
            );
        }
        let mut containers = vec![main];
        if self.tier() == "mesh" {
            containers.push(container(rng, "proxy", "mesh/proxy:1.27.3"));
        }
        containers.extend(
            (0..sidecars).map(|n| container(rng, &format!("sidecar-{n}"), "mesh/agent:2.1.0")),
        );
        let files = match self.tier() {
            "data" => json!({"name": "files", "persistentVolumeClaim": {"claimName": name}}),
            "batch" => json!({"name": "files", "emptyDir": {"sizeLimit": "2Gi"}}),
            _ => json!({"name": "files", "configMap": {"name": name, "defaultMode": 420}}),
        };
        json!({
            "containers": containers, "volumes": [files], "restartPolicy": "Always",
            "terminationGracePeriodSeconds": 10 * rng.u8(1..10), "dnsPolicy": "ClusterFirst",
            "serviceAccountName": name, "serviceAccount": name, "enableServiceLinks": true,
            "securityContext": {"fsGroup": rng.u16(1000..)}, "schedulerName": "default-scheduler",
        })
    }
}

fn container(rng: &mut Rng, name: &str, image: &str) -> Value {
    let words = rng.choose_multiple(WORDS, rng.clone().usize(1..7));
    let mut variable = |word: &str| {
        let name = format!("{}_URL", word.to_uppercase());
        if rng.u8(..4) == 0 {
            json!({"name": name, "valueFrom": {"secretKeyRef": {"name": word, "key": "url"}}})
        } else {
            json!({"name": name, "value": format!("http://{word}-{}.svc:{}", rng.u16(..2000), rng.u16(1024..))})
        }
    };
    let env: Vec<_> = words.into_iter().map(&mut variable).collect();
    let memory = format!("{}Mi", 16 * rng.u16(2..60));
    json!({
        "name": name, "image": format!("images.example.com/{image}"), "env": env,
        "args": [format!("--workers={}", rng.u8(1..64)), format!("--shard-key={}", hex(rng, 8))],
        "resources": {
            "limits": {"memory": memory},
            "requests": {"cpu": format!("{}m", 10 * rng.u16(1..99)), "memory": memory},
        },
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent", "securityContext": {"allowPrivilegeEscalation": false},
    })
}

fn probe(rng: &mut Rng, path: &str) -> Value {
    json!({
        "httpGet": {"path": path, "port": "http", "scheme": "HTTP"},
        "timeoutSeconds": rng.u8(1..5), "periodSeconds": rng.u8(5..30),
        "successThreshold": 1, "failureThreshold": rng.u8(2..6),
    })
}

/// Adds what admission and the scheduler add.
fn admit(spec: &mut Value) {
    let token = format!("kube-api-access-{}", Blank::TokenSuffix.text());
    let toleration = |taint| {
        json!({
            "key": format!("node.kubernetes.io/{taint}"), "operator": "Exists",
            "effect": "NoExecute", "tolerationSeconds": 300,
        })
    };
    merge(
        spec,
        json!({
            "nodeName": format!("worker-{}", Blank::Node.text()),
            "tolerations": [toleration("not-ready"), toleration("unreachable")],
            "priority": 0, "preemptionPolicy": "PreemptLowerPriority",
        }),
    );
    let namespace = json!({"apiVersion": "v1", "fieldPath": "metadata.namespace"});
    push(
        &mut spec["volumes"],
        json!({"name": token, "projected": {"defaultMode": 420, "sources": [
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": namespace}]}},
        ]}}),
    );
    for container in spec["containers"].as_array_mut().into_iter().flatten() {
        let path = "/var/run/secrets/kubernetes.io/serviceaccount";
        push(
            &mut container["volumeMounts"],
            json!({"name": token, "readOnly": true, "mountPath": path}),
        );
    }
}

fn status(rng: &mut Rng, spec: &Value, ready: bool) -> Value {
    let condition = |kind, holds, since: Blank| {
        json!({
            "type": kind, "status": if holds { "True" } else { "False" }, "observedGeneration": 1,
            "lastProbeTime": null, "lastTransitionTime": since.text(),
        })
    };
    let container = |spec: &Value| {
        json!({
            "name": spec["name"], "image": spec["image"], "ready": ready, "started": true,
            "imageID": format!("{}@sha256:{}", spec["image"].as_str().unwrap_or(""), hex(rng, 64)),
            "containerID": format!("containerd://{}", Blank::ContainerId.text()),
            "state": {"running": {"startedAt": Blank::Started.text()}}, "lastState": {}, "restartCount": 0,
            "allocatedResources": spec["resources"]["requests"], "resources": spec["resources"],
            "volumeMounts": spec["volumeMounts"],
        })
    };
    let containers: Vec<_> =
        spec["containers"].as_array().into_iter().flatten().map(container).collect();
    let (host_ip, pod_ip) = (Blank::HostIp.text(), Blank::PodIp.text());
    json!({
        "observedGeneration": 1, "phase": "Running", "qosClass": "Burstable",
        "conditions": [
            condition("PodReadyToStartContainers", true, Blank::Started),
            condition("Initialized", true, Blank::Created),
            condition("Ready", ready, Blank::Changed),
            condition("ContainersReady", ready, Blank::Changed),
            condition("PodScheduled", true, Blank::Created),
        ],
        "hostIP": host_ip, "hostIPs": [{"ip": host_ip}], "podIP": pod_ip, "podIPs": [{"ip": pod_ip}],
        "startTime": Blank::Created.text(), "containerStatuses": containers,
    })
}

fn manager(name: &str, time: Blank, written: &Value) -> Value {
    let mut entry = json!({
        "manager": name, "operation": "Update", "apiVersion": "v1", "time": time.text(),
        "fieldsType": "FieldsV1", "fieldsV1": field_set("", written),
    });
    if written.get("status").is_some() {
        entry["subresource"] = "status".into();
    }
    entry
}

/// The `fieldsV1` that says who owns `value`, the content of `field`.
fn field_set(field: &str, value: &Value) -> Value {
    let list_key = match field {
        "containers" | "env" | "volumes" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "ports" => Some("containerPort"),
        "ownerReferences" => Some("uid"),
        "conditions" => Some("type"),
        "podIPs" => Some("ip"),
        _ => None,
    };
    let mut set: Map<_, _> = match (value, list_key) {
        (Value::Object(object), _) => {
            object.iter().map(|(key, value)| (format!("f:{key}"), field_set(key, value))).collect()
        }
        (Value::Array(items), Some(key)) => {
            let entry =
                |item: &Value| (format!("k:{}", json!({key: item[key]})), field_set("item", item));
            items.iter().map(entry).collect()
        }
        _ => return json!({}),
    };
    if !field.is_empty() {
        set.insert(".".into(), json!({}));
    }
    set.into()
}

fn merge(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(list) => list.push(item),
        _ => *list = json!([item]),
    }
}

fn hex(rng: &mut Rng, digits: usize) -> String {
    (0..digits).map(|_| rng.digit(16)).collect()
}

fn version(rng: &mut Rng) -> String {
    format!("{}.{}.{}", rng.u8(..5), rng.u8(..40), rng.u8(..10))
}
