//! Objects as JSON.

use kube::core::{ApiResource, GroupVersion};
use serde_json::{Value, json};

/// One of trueup's own kinds.
pub fn root(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// The least that the server takes for a pod.
pub fn pod(name: &str, labels: Value) -> Value {
    let spec = json!({"containers": [{"name": "main", "image": "busybox"}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec})
}

/// The condition of this type, or null.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

/// The resource of a kind, and whether it is namespaced.
pub(crate) fn resource(kind: &str) -> (ApiResource, bool) {
    let (version, namespaced) = match kind {
        "Pod" | "ConfigMap" | "Secret" | "Service" | "ServiceAccount" | "ResourceQuota"
        | "Event" => ("v1", true),
        "LimitRange" | "PersistentVolumeClaim" => ("v1", true),
        "Ingress" => ("networking.k8s.io/v1", true),
        "StatefulSet" | "ControllerRevision" => ("apps/v1", true),
        "StorageClass" => ("storage.k8s.io/v1", false),
        "Namespace" => ("v1", false),
        "Role" | "RoleBinding" => ("rbac.authorization.k8s.io/v1", true),
        "ClusterRole" | "ClusterRoleBinding" => ("rbac.authorization.k8s.io/v1", false),
        "Deployment" | "ReplicaSet" => ("apps/v1", true),
        "PodDisruptionBudget" => ("policy/v1", true),
        "ServiceMonitor" => ("monitoring.coreos.com/v1", true),
        "Cache" | "Backup" | "Postgres" => ("example.com/v1", true),
        "Job" => ("batch/v1", true),
        "Lease" => ("coordination.k8s.io/v1", true),
        "CustomResourceDefinition" => ("apiextensions.k8s.io/v1", false),
        "MutatingWebhookConfiguration"
        | "ValidatingWebhookConfiguration"
        | "ValidatingAdmissionPolicy"
        | "ValidatingAdmissionPolicyBinding" => ("admissionregistration.k8s.io/v1", false),
        "MutatingAdmissionPolicy" | "MutatingAdmissionPolicyBinding" => {
            ("admissionregistration.k8s.io/v1beta1", false)
        }
        _ => ("trueup.dev/v1alpha1", true),
    };
    (ApiResource::from_gvk(&version.parse::<GroupVersion>().unwrap().with_kind(kind)), namespaced)
}
