//! App: Pods, Services and ConfigMaps embedded in one resource.

use std::sync::Arc;

use k8s_openapi::{
    api::core::v1::{ConfigMap, Pod, Service},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trueup::{Action, Applied, Context, Controller, Error, Object, Source, View, names};

use crate::{restarts::Restarts, schema, views::PodReadiness};

/// The objects that make up an application.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "trueup.dev", version = "v1alpha1", kind = "App", namespaced, category = "trueup")]
#[kube(
    status = "AppStatus",
    derive = "PartialEq",
    doc = "An App keeps the Pods, Services and ConfigMaps that it embeds."
)]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Reconciled", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Reconciled\")].status"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[non_exhaustive]
pub struct AppSpec {
    /// Whole manifests of Pods, Services and ConfigMaps, in the App's namespace.
    #[serde(default)]
    #[schemars(schema_with = "manifests")]
    pub resources: Vec<Value>,
}

/// The state of an App's objects.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = schema::status)]
#[non_exhaustive]
pub struct AppStatus {
    /// One entry for each manifest, in the same order.
    pub resources: Vec<ResourceStatus>,
    /// The generation of the spec that this status answers.
    pub observed_generation: i64,
    /// Ready and Reconciled.
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

/// The state of one of an App's objects.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ResourceStatus {
    /// Its kind.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Whether it exists and is the App's, and for a Pod, whether it is ready.
    pub ready: bool,
}

/// The controller named `app`.
pub fn controller() -> Controller {
    let restarts = Arc::new(Restarts::default());
    Controller::new(move |app, cx| reconcile(app, cx, restarts.clone()))
        .applies::<ConfigMap>()
        .applies::<Service>()
        .applies::<Pod>()
        .reads(Source::<PodReadiness>::children())
}

async fn reconcile(
    app: Arc<App>,
    cx: Context<App>,
    restarts: Arc<Restarts>,
) -> Result<Action, Error> {
    let of_kind = |kind: &str| {
        Vec::from_iter(app.spec.resources.iter().filter(|manifest| manifest["kind"] == kind))
    };
    // Pods come last, since they mount the ConfigMaps and learn the Services' addresses as they start.
    let results = [
        cx.apply::<ConfigMap>(of_kind("ConfigMap")).recreating().await.map(drop),
        cx.apply::<Service>(of_kind("Service")).recreating().await.map(drop),
        delete_failed(of_kind("Pod"), &restarts, &cx).await,
        cx.apply::<Pod>(of_kind("Pod")).recreating().await.map(drop),
    ];
    let worst = Error::most_retryable(results.into_iter().filter_map(Result::err));

    let resources: Vec<_> = app
        .spec
        .resources
        .iter()
        .map(|manifest| status_of(manifest, &cx))
        .collect::<Result<_, _>>()?;
    let ready = match resources.iter().find(|resource| !resource.ready) {
        Some(ResourceStatus { kind, name, .. }) => {
            cx.condition("Ready", false, "ResourcesNotReady", &format!("{kind} {name} isn't ready"))
        }
        None => cx.condition("Ready", true, "AllResourcesReady", ""),
    };
    cx.conclude(
        worst.map_or(Ok(Action::await_change()), Err),
        AppStatus { resources, ..AppStatus::default() },
        [ready],
    )
    .await
}

/// Makes way for new pods in place of Failed ones, which no kubelet will start again.
async fn delete_failed(
    pods: Vec<&Value>,
    restarts: &Restarts,
    cx: &Context<App>,
) -> Result<(), Error> {
    for manifest in pods.into_iter().filter(|_| cx.root().metadata.deletion_timestamp.is_none()) {
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
        let Some(pod) = child::<PodReadiness>(name, cx)?.filter(|pod| pod.has_failed()) else {
            continue;
        };
        // A corrected manifest is another pod, and waits for nothing.
        let identity = names::hash(format!("{}{manifest}", cx.owner_reference().uid));
        match restarts.admit(identity, cx.now()) {
            Ok(()) => {
                cx.warning("PodFailed", &format!("Pod {name:?} has failed, and is replaced")).await;
                cx.delete(&pod).await?;
            }
            Err(wait) => cx.wake_after(wait),
        }
    }
    Ok(())
}

fn status_of(manifest: &Value, cx: &Context<App>) -> Result<ResourceStatus, Error> {
    let [kind, name] = [&manifest["kind"], &manifest["metadata"]["name"]]
        .map(|text| text.as_str().unwrap_or_default());
    let ready = match kind {
        "Pod" => child::<PodReadiness>(name, cx)?.is_some_and(|pod| pod.is_ready()),
        "Service" => child::<Applied<Service>>(name, cx)?.is_some(),
        "ConfigMap" => child::<Applied<ConfigMap>>(name, cx)?.is_some(),
        _ => false,
    };
    Ok(ResourceStatus { kind: kind.into(), name: name.into(), ready })
}

fn child<V: View>(name: &str, cx: &Context<App>) -> Result<Option<Object<V>>, Error> {
    Ok(cx.get::<V>(name)?.filter(|child| {
        child.controller_uid() == cx.root().metadata.uid && !child.is_terminating()
    }))
}

fn manifests(_: &mut SchemaGenerator) -> Schema {
    let strings = serde_json::json!({"type": "object", "additionalProperties": {"type": "string"}});
    json_schema!({
        "type": "array",
        "maxItems": 128,
        "x-kubernetes-validations": [{
            "rule": "self.all(a, self.exists_one(b, a.kind == b.kind && a.metadata.name == b.metadata.name))",
            "message": "two resources of one kind have the same name",
        }],
        "items": {
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "required": ["apiVersion", "kind", "metadata"],
            "properties": {
                "apiVersion": {"type": "string", "enum": ["v1"]},
                "kind": {"type": "string", "enum": ["Pod", "Service", "ConfigMap"], "maxLength": 9},
                "metadata": {
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                    "required": ["name"],
                    "properties": {
                        "name": {"type": "string", "maxLength": 253, "pattern": schema::SUBDOMAIN},
                        "namespace": {"type": "string", "description": "If given, it must be the App's."},
                        "labels": strings,
                        "annotations": strings,
                    },
                },
            },
        },
    })
}
