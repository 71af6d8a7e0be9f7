//! What no step changes: a Greeter is a Deployment whose pods restart when a Secret is edited.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::{Client, Resource, ResourceExt, runtime::controller::Action};
use serde_json::{Value, json};

/// How often a Greeter is reconciled in case a change was missed.
pub const TIMER: Duration = Duration::from_secs(300);

#[derive(kube::CustomResource, Clone, Debug, PartialEq)]
#[derive(serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
#[kube(group = "trueup.dev", version = "v1alpha1", kind = "Greeter", namespaced)]
#[kube(derive = "PartialEq")] // Only the last step needs this.
pub struct GreeterSpec {
    pub secret: String,
    pub args: Option<Vec<String>>,
}

pub fn deployment(greeter: &Greeter, secret: Option<&Secret>) -> Value {
    let labels = json!({"greeter": greeter.name_any()});
    let annotations = json!({"secret-version": secret.and_then(ResourceExt::resource_version).unwrap_or_default()});
    let mut container = json!({"name": "main", "image": "busybox", "envFrom": [{"secretRef": {"name": greeter.spec.secret}}]});
    if let Some(args) = &greeter.spec.args {
        container["args"] = json!(args);
    }
    let template = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": {"containers": [container]}});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": greeter.name_any(), "ownerReferences": [greeter.controller_owner_ref(&())]},
        "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": template},
    })
}

pub fn error_policy(_: Arc<Greeter>, error: &impl std::error::Error, _: Arc<Client>) -> Action {
    tracing::warn!(%error, "cannot reconcile");
    Action::requeue(Duration::from_secs(5))
}
