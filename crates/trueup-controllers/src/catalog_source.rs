//! CatalogSource: exactly one registry pod, which follows a ConfigMap.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    api::{
        core::v1::{ConfigMap, Pod, Service, ServiceAccount},
        rbac::v1::{Role, RoleBinding},
    },
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use trueup::{Action, Context, Controller, Error, Object, Progress, Replicas, Source, View, names};

use crate::{schema, views::PodState};

/// The label by which the Service finds the pods.
pub const LABEL: &str = "trueup.dev/catalogsource";
/// The label that says which spec and ConfigMap content a pod was made for.
pub const REVISION_LABEL: &str = "trueup.dev/revision";

/// A registry, and the ConfigMap that it serves.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "trueup.dev",
    version = "v1alpha1",
    kind = "CatalogSource",
    namespaced,
    category = "trueup"
)]
#[kube(
    status = "CatalogSourceStatus",
    derive = "PartialEq",
    doc = "A CatalogSource keeps one registry pod for a ConfigMap's content."
)]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(printcolumn = r#"{"name": "Pod", "type": "string", "jsonPath": ".status.registryPod"}"#)]
#[kube(
    printcolumn = r#"{"name": "Address", "type": "string", "jsonPath": ".status.serviceAddress"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CatalogSourceSpec {
    /// The name of the ConfigMap, in the same namespace.
    #[schemars(length(max = 253), regex(pattern = schema::SUBDOMAIN))]
    pub config_map: String,
    /// The registry's image.
    #[schemars(length(min = 1), regex(pattern = r"^\S+$"))]
    pub image: String,
    /// The port that the registry and its Service listen on.
    #[serde(default = "default_port")]
    #[schemars(range(min = 1), extend("format" = "int32"))]
    pub port: u16,
}

/// Where the registry is.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = schema::status)]
#[non_exhaustive]
pub struct CatalogSourceStatus {
    /// The pod for the current content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registry_pod: Option<String>,
    /// The Service's host and port.
    pub service_address: String,
    /// A hash of the ConfigMap's content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_hash: Option<String>,
    /// The generation of the spec that this status answers.
    pub observed_generation: i64,
    /// Ready and Reconciled.
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

/// The controller named `catalogsource`.
pub fn controller() -> Controller {
    Controller::new(reconcile)
        .reads(Source::<Content>::all())
        .reads(Source::<PodState>::all())
        .writes::<Pod>(&["create", "delete"])
        .applies::<Service>()
        .applies::<ServiceAccount>()
        .applies::<Role>()
        .applies::<RoleBinding>()
}

async fn reconcile(
    catalog: Arc<CatalogSource>,
    cx: Context<CatalogSource>,
) -> Result<Action, Error> {
    let mut status = CatalogSourceStatus {
        service_address: format!(
            "{}.{}.svc:{}",
            service_name(&catalog),
            cx.key().namespace().unwrap_or_default(),
            catalog.spec.port
        ),
        ..CatalogSourceStatus::default()
    };
    let supported = apply_support(&catalog, &cx).await;
    let Some(content) = cx.get::<Content>(&catalog.spec.config_map)? else {
        let message = format!("ConfigMap {:?} doesn't exist", catalog.spec.config_map);
        cx.warning("ConfigMapMissing", &message).await;
        let ready = cx.condition("Ready", false, "ConfigMapMissing", &message);
        return cx.conclude(supported.map(|()| Action::await_change()), status, [ready]).await;
    };

    let spec = &catalog.spec;
    let revision =
        names::hash(json!([content.data, spec.config_map, spec.image, spec.port]).to_string());
    let registry = Replicas::<PodState>::new(1, pod_for(&catalog, &revision)?)
        .among(format!("{REVISION_LABEL}={revision}").parse()?)
        .dead_when(|pod| pod.has_ended());
    let progress = async {
        supported?;
        roll_out(&registry, &revision, &cx).await
    }
    .await;

    let pod = registry.members(&cx)?.first().cloned();
    let ready = registry.readiness(&cx, &progress, pod.iter().filter(|pod| pod.is_ready()).count());
    status.registry_pod = pod.map(|pod| pod.name().to_owned());
    status.config_map_hash = Some(content.data.clone());
    cx.conclude(progress.map(Action::from), status, [ready]).await
}

/// Keeps one pod of this revision. An older one stays only while it serves and its successor doesn't.
async fn roll_out(
    registry: &Replicas<PodState>,
    revision: &str,
    cx: &Context<CatalogSource>,
) -> Result<Progress, Error> {
    let progress = registry.keep(cx, |pod| (Reverse(pod.created()), pod.is_ready())).await;
    let succeeded = registry.members(cx)?.iter().any(|pod| pod.is_ready());
    let is_outdated = |pod: &Object<PodState>| {
        pod.label(REVISION_LABEL) != Some(revision) && !pod.is_terminating()
    };
    for old in cx.owned::<PodState>()?.into_iter().filter(is_outdated) {
        if succeeded || !old.is_ready() || old.has_ended() {
            cx.delete(&old).await?;
        }
    }
    progress
}

/// The Service, and an account that may read the one ConfigMap.
async fn apply_support(catalog: &CatalogSource, cx: &Context<CatalogSource>) -> Result<(), Error> {
    let (CatalogSourceSpec { config_map, port, .. }, account) =
        (&catalog.spec, account_name(catalog));
    let labels = json!({LABEL: names::label_value(&catalog.name_any())});
    let metadata = json!({"name": account, "labels": labels});
    cx.apply::<ServiceAccount>([json!({"metadata": metadata})]).await?;
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [config_map], "verbs": ["get"]});
    cx.apply::<Role>([json!({"metadata": metadata, "rules": [rule]})]).await?;
    cx.apply::<RoleBinding>([json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": account},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": cx.key().namespace()}],
    })])
    .recreating()
    .await?;
    cx.apply::<Service>([json!({
        "metadata": {"name": service_name(catalog), "labels": labels},
        "spec": {"selector": labels, "ports": [{"name": "grpc", "port": port, "targetPort": "grpc"}]},
    })])
    .await
}

fn pod_for(catalog: &CatalogSource, revision: &str) -> serde_json::Result<Pod> {
    let CatalogSourceSpec { config_map, image, port } = &catalog.spec;
    serde_json::from_value(json!({
        "metadata": {"labels": {LABEL: names::label_value(&catalog.name_any()), REVISION_LABEL: revision}},
        "spec": {
            "serviceAccountName": account_name(catalog),
            "containers": [{
                "name": "registry",
                "image": image,
                "env": [
                    {"name": "CONFIG_MAP", "value": config_map},
                    {"name": "NAMESPACE", "value": catalog.namespace()},
                    {"name": "PORT", "value": port.to_string()},
                ],
                "ports": [{"name": "grpc", "containerPort": port}],
                "readinessProbe": {"tcpSocket": {"port": "grpc"}},
            }],
        },
    }))
}

fn service_name(catalog: &CatalogSource) -> String {
    names::child_name(&catalog.name_any(), "")
}

fn account_name(catalog: &CatalogSource) -> String {
    names::child_name(&catalog.name_any(), "registry")
}

fn default_port() -> u16 {
    50051
}

/// A ConfigMap, reduced to a hash of its content as it is decoded.
#[derive(Deserialize, Serialize, PartialEq)]
#[serde(from = "Data")]
struct Content {
    data: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Data {
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, Option<String>>,
}

impl View for Content {
    type Of = ConfigMap;
}

impl From<Data> for Content {
    fn from(Data { data, binary_data }: Data) -> Self {
        // An empty binary value is null in one encoding and "" in the other.
        let binary: BTreeMap<_, _> =
            binary_data.into_iter().map(|(key, value)| (key, value.unwrap_or_default())).collect();
        Self { data: names::hash(json!([data, binary]).to_string()) }
    }
}
