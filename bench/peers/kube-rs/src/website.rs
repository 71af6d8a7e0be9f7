//! The ordinary operator. It either applies every child in every reconcile, as most operators do, or
//! keeps the children in stores and applies only one that lacks something.

use std::{fmt::Debug, sync::Arc, time::Duration};

use crate::runtime::controller::{Action, Config};
use crate::runtime::reflector::{self, ObjectRef, Store};
use crate::runtime::{WatchStreamExt, predicates, watcher};
use futures::{Stream, StreamExt};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Secret, Service},
    },
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, CustomResource, Resource, ResourceExt};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

const LABEL: &str = "bench.trueup.dev/website";

#[derive(Clone, CustomResource, Debug, Deserialize, Serialize)]
#[kube(group = "bench.trueup.dev", version = "v1", kind = "Website", namespaced)]
#[kube(status = "Status", schema = "disabled")]
pub struct Spec {
    image: String,
    replicas: i32,
    page: String,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    ready_replicas: i32,
    observed_generation: Option<i64>,
    conditions: Vec<Condition>,
}

trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Serialize
    + Send
    + Sync
    + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Serialize
        + Send
        + Sync
        + 'static
{
}

struct Context {
    client: Client,
    secrets: Store<Secret>,
    /// These three stay empty if the children are applied blindly.
    pages: Store<ConfigMap>,
    services: Store<Service>,
    deployments: Store<Deployment>,
}

pub async fn run(client: Client, config: Config, is_blind: bool) {
    let (sites, site_events) = watch::<Website>(&client, "", true);
    let (secrets, secret_events) = watch(&client, LABEL, true);
    let (pages, page_events) = watch(&client, LABEL, !is_blind);
    let (services, service_events) = watch(&client, LABEL, !is_blind);
    let (deployments, deployment_events) = watch(&client, LABEL, !is_blind);
    let retry = |_, _: &_, _| Action::requeue(Duration::from_secs(1));
    crate::controller_for(
        &client,
        site_events.predicate_filter(predicates::generation, Default::default()),
        sites,
    )
    .with_config(config)
    .owns_stream(secret_events)
    .owns_stream(page_events)
    .owns_stream(service_events)
    .owns_stream(deployment_events)
    .run(reconcile, retry, Arc::new(Context { client, secrets, pages, services, deployments }))
    .for_each(async |_| {})
    .await;
}

fn watch<K: Kind>(
    client: &Client,
    labels: &str,
    keeps: bool,
) -> (Store<K>, impl Stream<Item = watcher::Result<K>> + use<K>) {
    let (store, mut writer) = reflector::store();
    let events = watcher(Api::<K>::all(client.clone()), watcher::Config::default().labels(labels))
        .default_backoff()
        .modify(|object| object.meta_mut().managed_fields = None)
        .inspect(move |event| {
            let is_kept = |event: &&_| keeps || matches!(event, watcher::Event::InitDone);
            event.iter().filter(is_kept).for_each(|event| writer.apply_watcher_event(event));
        });
    (store, events.touched_objects())
}

async fn reconcile(site: Arc<Website>, cx: Arc<Context>) -> kube::Result<Action> {
    let (name, Spec { image, replicas, page }) = (site.name_any(), &site.spec);
    let (namespace, labels) = (site.namespace().unwrap_or_default(), json!({LABEL: name}));
    let metadata = json!({"name": name, "labels": labels, "ownerReferences": [site.controller_owner_ref(&())]});

    _ = cx.secrets.wait_until_ready().await;
    if cx.secrets.get(&ObjectRef::new(&name).within(&namespace)).is_none() {
        let password = getrandom::u64().unwrap_or_default().to_string();
        let secret = json!({"metadata": metadata, "stringData": {"password": password}});
        let secret = serde_json::from_value(secret).map_err(kube::Error::SerdeError)?;
        Api::<Secret>::namespaced(cx.client.clone(), &namespace)
            .create(&Default::default(), &secret)
            .await?;
    }
    cx.keep(&cx.pages, &namespace, json!({"metadata": metadata, "data": {"index.html": page}}))
        .await?;
    let service = json!({"selector": labels, "ports": [{"port": 80}]});
    cx.keep(&cx.services, &namespace, json!({"metadata": metadata, "spec": service})).await?;

    let container = json!({
        "name": "web",
        "image": image,
        "envFrom": [{"secretRef": {"name": name}}],
        "volumeMounts": [{"name": "pages", "mountPath": "/srv"}],
    });
    let pod = json!({"containers": [container], "volumes": [{"name": "pages", "configMap": {"name": name}}]});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    let deployment =
        cx.keep(&cx.deployments, &namespace, json!({"metadata": metadata, "spec": spec})).await?;

    let status = status(
        &site,
        deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0),
    );
    if site.status.as_ref() != Some(&status) {
        let sites = Api::<Website>::namespaced(cx.client.clone(), &namespace);
        sites
            .patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status})))
            .await?;
    }
    Ok(Action::await_change())
}

impl Context {
    async fn keep<K: Kind>(
        &self,
        store: &Store<K>,
        namespace: &str,
        mut wanted: Value,
    ) -> kube::Result<Arc<K>> {
        _ = store.wait_until_ready().await;
        let name = wanted["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let stored = store.get(&ObjectRef::new(&name).within(namespace));
        if let Some(stored) = stored.filter(|stored| includes(&json!(**stored), &wanted)) {
            return Ok(stored);
        }
        (wanted["apiVersion"], wanted["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
        let (api, params) = (
            Api::<K>::namespaced(self.client.clone(), namespace),
            PatchParams::apply("kube-rs").force(),
        );
        api.patch(&name, &params, &Patch::Apply(wanted)).await.map(Arc::new)
    }
}

fn includes(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(name, part)| includes(&whole[name], part)),
        Value::Array(items) => {
            items.iter().enumerate().all(|(at, part)| includes(&whole[at], part))
        }
        _ => whole == part,
    }
}

fn status(site: &Website, ready_replicas: i32) -> Status {
    let (status, reason) = if ready_replicas >= site.spec.replicas {
        ("True", "RolledOut")
    } else {
        ("False", "RollingOut")
    };
    let unchanged = site
        .status
        .iter()
        .flat_map(|status| &status.conditions)
        .find(|ready| ready.status == status);
    let ready = Condition {
        type_: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message: String::new(),
        observed_generation: site.metadata.generation,
        last_transition_time: unchanged
            .map_or(Time(Timestamp::now()), |ready| ready.last_transition_time.clone()),
    };
    Status {
        ready_replicas,
        observed_generation: site.metadata.generation,
        conditions: vec![ready],
    }
}
