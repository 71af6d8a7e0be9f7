//! CatalogSource: exactly one registry pod, which follows a ConfigMap.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    api::{
        core::v1::{ConfigMap, Pod, Service, ServiceAccount},
        rbac::v1::{Role, RoleBinding},
    },
    apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector},
};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trueup::{
    Action, Context, Controller, Error, Object, Progress, Replicas, Selector, Source, View, names,
};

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
        .reads(Source::<Content>::on_demand())
        .reads(Source::<PodState>::children().only_children())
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
    let account = apply_account(&catalog, &cx).await;
    let (rights, service) = (apply_rights(&catalog, &cx).await, apply_service(&catalog, &cx).await);
    let Some(content) = cx.fetch::<Content>(&catalog.spec.config_map).await? else {
        let message = format!("ConfigMap {:?} doesn't exist", catalog.spec.config_map);
        cx.warning("ConfigMapMissing", &message).await;
        let ready = cx.condition("Ready", false, "ConfigMapMissing", &message);
        let worst =
            Error::most_retryable([account, rights, service].into_iter().filter_map(Result::err));
        return cx.conclude(worst.map_or(Ok(Action::await_change()), Err), status, [ready]).await;
    };

    let spec = &catalog.spec;
    let revision =
        names::hash(json!([content.data, spec.config_map, spec.image, spec.port]).to_string());
    let progress = match account {
        Ok(()) => roll_out(&catalog, &revision, &cx).await,
        Err(error) => Err(error),
    };

    let registry = registry(pod_for(&catalog, &revision, false)?)?;
    let pod = registry.members(&cx)?.first().cloned();
    let ready = match &service {
        Ok(()) => {
            registry.readiness(&cx, &progress, pod.iter().filter(|pod| pod.is_ready()).count())
        }
        Err(error) => cx.condition("Ready", false, "ServiceNotReady", &error.to_string()),
    };
    status.registry_pod = pod.map(|pod| pod.name().to_owned());
    status.config_map_hash = Some(content.data.clone());
    if let Ok(Progress::HeldBack(pause)) = progress {
        cx.wake_after(pause);
    }
    let outcome = match Error::most_retryable([rights, service].into_iter().filter_map(Result::err))
    {
        Some(error) if progress.as_ref().err().is_none_or(|_| error.is_transient()) => Err(error),
        _ => progress.map(Action::from),
    };
    cx.conclude(outcome, status, [ready]).await
}

/// One copy of `pod`. Only a pod with its labels counts: the Service would find no other.
fn registry(pod: Pod) -> Result<Replicas<PodState>, Error> {
    let labels =
        LabelSelector { match_labels: pod.metadata.labels.clone(), ..LabelSelector::default() };
    Ok(Replicas::<PodState>::new(1, pod)
        .among(Selector::try_from(&labels)?)
        .dead_when(|pod| pod.has_ended()))
}

/// Keeps one pod of this revision. An older one stays only while it serves and its successor doesn't.
async fn roll_out(
    catalog: &CatalogSource,
    revision: &str,
    cx: &Context<CatalogSource>,
) -> Result<Progress, Error> {
    let rank = |pod: &Object<PodState>| (Reverse(pod.created()), pod.is_ready());
    let plain = registry(pod_for(catalog, revision, false)?)?;
    let progress = match plain.keep(cx, rank).await {
        // Many registry images run as root, so the pod is confined only where it has to be.
        Err(error)
            if error.code() == Some(403) && error.to_string().contains("violates PodSecurity") =>
        {
            registry(pod_for(catalog, revision, true)?)?.keep(cx, rank).await
        }
        progress => progress,
    };
    let succeeded = plain.members(cx)?.iter().any(|pod| pod.is_ready());
    let label = names::label_value(&catalog.name_any());
    for pod in cx.owned::<PodState>()?.iter().filter(|pod| !pod.is_terminating()) {
        let is_outdated = pod.label(REVISION_LABEL) != Some(revision);
        if pod.label(LABEL) != Some(&label) || (is_outdated && (succeeded || !pod.is_ready())) {
            cx.delete(pod).await?;
        }
    }
    progress
}

async fn apply_account(catalog: &CatalogSource, cx: &Context<CatalogSource>) -> Result<(), Error> {
    cx.apply::<ServiceAccount>([json!({"metadata": metadata(catalog, account_name(catalog))})])
        .await
        .map(drop)
}

/// Lets the account read the one ConfigMap.
async fn apply_rights(catalog: &CatalogSource, cx: &Context<CatalogSource>) -> Result<(), Error> {
    let (account, config_map) = (account_name(catalog), &catalog.spec.config_map);
    let metadata = metadata(catalog, account.clone());
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [config_map], "verbs": ["get"]});
    cx.apply::<Role>([json!({"metadata": metadata, "rules": [rule]})]).await?;
    cx.apply::<RoleBinding>([json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": account},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": cx.key().namespace()}],
    })])
    .recreating()
    .await
    .map(drop)
}

async fn apply_service(catalog: &CatalogSource, cx: &Context<CatalogSource>) -> Result<(), Error> {
    let (metadata, port) = (metadata(catalog, service_name(catalog)), catalog.spec.port);
    cx.apply::<Service>([json!({
        "metadata": metadata,
        "spec": {"selector": metadata["labels"], "ports": [{"name": "grpc", "port": port, "targetPort": "grpc"}]},
    })])
    .await
    .map(drop)
}

fn metadata(catalog: &CatalogSource, name: String) -> Value {
    json!({"name": name, "labels": {LABEL: names::label_value(&catalog.name_any())}})
}

/// A `confined` pod meets the `restricted` Pod Security Standard.
fn pod_for(catalog: &CatalogSource, revision: &str, confined: bool) -> serde_json::Result<Pod> {
    let CatalogSourceSpec { config_map, image, port } = &catalog.spec;
    let security = confined.then(|| {
        json!({
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        })
    });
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
                "securityContext": security,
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
