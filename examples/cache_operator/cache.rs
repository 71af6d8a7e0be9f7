//! A Cache's children.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{ConfigMap, Secret, Service, ServiceAccount},
    policy::v1::PodDisruptionBudget,
    rbac::v1::{ClusterRole, ClusterRoleBinding},
};
use kube::{
    api::{ApiResource, DynamicObject, GroupVersionKind, PropagationPolicy},
    discovery::Scope,
};
use serde_json::{Value, json};
use trueup::{
    Action, Context, Controller, Error, Keeps, Source,
    names::{child_name, child_name_for, label_value},
};

use super::api::Cache;

pub const IMAGE: &str = "redis:8";
const LABEL: &str = "example.com/cache";
/// What a proxy in front of the servers' metrics needs to check its callers' tokens.
const ROLE: &str = "system:auth-delegator";

pub fn controller() -> Controller {
    let monitor = GroupVersionKind::gvk("monitoring.coreos.com", "v1", "ServiceMonitor");
    let monitors = Source::dynamic(ApiResource::from_gvk(&monitor), Scope::Namespaced);
    Controller::new(reconcile)
        .owns(Source::<Secret>::children())
        .owns(Source::<ConfigMap>::children())
        .owns(Source::<Service>::children())
        .owns(Source::<ServiceAccount>::children())
        .owns(Source::<StatefulSet>::children())
        .owns(Source::<PodDisruptionBudget>::children())
        .owns(Source::<ClusterRoleBinding>::children())
        .owns::<DynamicObject>(monitors.keeping(Keeps::Children).optional())
        .writes_named::<ClusterRole>(&["bind"], &[ROLE])
}

/// The name of a Cache's Service, and of most of its other children.
pub fn name_of(cache: &str) -> String {
    child_name(cache, "redis")
}

/// Puts a Cache's password where the servers and `redis-cli` look for it.
pub fn password_of(cache: &str) -> Value {
    let secret = json!({"name": name_of(cache), "key": "password"});
    json!({"name": "REDISCLI_AUTH", "valueFrom": {"secretKeyRef": secret}})
}

async fn reconcile(cache: Arc<Cache>, cx: Context<Cache>) -> Result<Action, Error> {
    if cache.metadata.deletion_timestamp.is_some() {
        // Caches that an earlier version stored have this finalizer.
        _ = cx.finalizer("example.com/pods", async { Ok::<_, Error>(()) }).await?;
        return Ok(Action::await_change());
    }
    let (root, namespace) = (cx.key().name(), cx.key().namespace().unwrap_or_default());
    let (name, labels) = (name_of(root), json!({LABEL: label_value(root)}));
    let metadata = json!({"name": name, "labels": labels});
    let selector = json!({"matchLabels": labels});

    let secret = json!({"metadata": metadata, "stringData": {"password": password()?}});
    let secret = cx.child::<Secret>(secret).if_absent().adopting().await?;
    let settings = cache.spec.server.redis_conf();
    let config = json!({"metadata": metadata, "data": {"redis.conf": settings}});
    let config = cx.child::<ConfigMap>(config).await?;

    let ports = json!([{"name": "redis", "port": 6379}, {"name": "metrics", "port": 9121}]);
    let service = json!({"clusterIP": "None", "selector": labels, "ports": ports});
    cx.child::<Service>(json!({"metadata": metadata, "spec": service})).await?;
    cx.child::<ServiceAccount>(json!({"metadata": metadata})).await?;
    cx.child::<ClusterRoleBinding>(json!({
        "metadata": {"name": format!("cache:{namespace}:{name}")},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": ROLE},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
    }))
    .await?;

    // A change to either of these rolls the pods.
    let follows = json!({"config": config.content_hash(), "password": secret.content_hash()});
    let storage = json!({"requests": {"storage": format!("{}Gi", cache.spec.server.storage())}});
    let servers = json!({
        "metadata": {"name": child_name_for::<StatefulSet>(root, "redis"), "labels": labels},
        "spec": {
            "replicas": cache.spec.replicas,
            "serviceName": name,
            "selector": selector,
            "template": {"metadata": {"labels": labels, "annotations": follows}, "spec": pod(root)},
            "volumeClaimTemplates": [{
                "metadata": {"name": "data"},
                "spec": {"accessModes": ["ReadWriteOnce"], "resources": storage},
            }],
        },
    });
    // A claim template can't be edited, so the set is replaced around its pods.
    let servers = cx.child::<StatefulSet>(servers).recreating();
    let servers = servers.propagation(PropagationPolicy::Orphan).await?;

    // A set of one, or of none.
    let budget = json!({"metadata": metadata, "spec": {"maxUnavailable": 1, "selector": selector}});
    cx.apply::<PodDisruptionBudget>((cache.spec.replicas > 1).then_some(budget)).await?;
    if cx.read::<DynamicObject>().is_served()? {
        let monitor = json!({"selector": selector, "endpoints": [{"port": "metrics"}]});
        cx.child::<DynamicObject>(json!({"metadata": metadata, "spec": monitor})).await?;
    }

    let ready = servers.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0);
    let is_ready = ready >= cache.spec.replicas.into();
    let reason = if is_ready { "ServersReady" } else { "ServersStarting" };
    let condition = cx.condition("Ready", is_ready, reason, "");
    cx.conclude(Ok(Action::await_change()), json!({"readyReplicas": ready}), [condition]).await
}

fn pod(cache: &str) -> Value {
    let server = json!({
        "name": "redis",
        "image": IMAGE,
        "args": ["/config/redis.conf", "--requirepass", "$(REDISCLI_AUTH)"],
        "env": [password_of(cache)],
        "volumeMounts": [
            {"name": "config", "mountPath": "/config"},
            {"name": "data", "mountPath": "/data"},
        ],
    });
    let exporter = json!({
        "name": "metrics",
        "image": "oliver006/redis_exporter",
        "env": [password_of(cache), {"name": "REDIS_PASSWORD", "value": "$(REDISCLI_AUTH)"}],
    });
    json!({
        "serviceAccountName": name_of(cache),
        "containers": [server, exporter],
        "volumes": [{"name": "config", "configMap": {"name": name_of(cache)}}],
    })
}

fn password() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Error::transient("NoRandomness", error))?;
    Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
}
