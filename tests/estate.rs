//! A controller with each sort of child, for the simulator and for a real server.

use std::sync::Arc;

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Pod},
    rbac::v1::ClusterRole,
};
use serde_json::{from_value, json};
use trueup::{Context, Controller, Effect, Replicas, Source};
use trueup_controllers::pod_set::PodSet;

/// The effect's output goes into `status.replicas`.
pub fn controller<E: Effect<Input = String, Output = u32>>(bucket: E) -> Controller {
    let reconcile = async |set: Arc<PodSet>, cx: Context<PodSet>| {
        let (name, home) = (cx.key().name(), cx.key().namespace().unwrap());
        let id = cx.once::<E>(cx.key().to_string()).await?;
        cx.child::<ConfigMap>(json!({"metadata": {"name": name}, "data": {"k": "v"}})).await?;
        cx.child::<ClusterRole>(json!({"metadata": {"name": format!("{home}-{name}")}})).await?;
        let containers = json!([{"name": "main", "image": "busybox"}]);
        let job = json!({
            "metadata": {"name": name, "annotations": {"made": cx.now()}},
            "spec": {"ttlSecondsAfterFinished": 20, "template": {"spec": {"restartPolicy": "Never", "containers": containers}}},
        });
        cx.create_once::<Job>(job).await?;
        let pod = from_value(json!({"metadata": {}, "spec": {"containers": containers}}))?;
        let progress = Replicas::<Pod>::new(set.spec.replicas as usize, pod)
            .keep(&cx, |pod| std::cmp::Reverse(pod.created()))
            .await?;
        cx.conclude(Ok(progress.into()), json!({"replicas": id}), []).await
    };
    Controller::new(reconcile)
        .effect(bucket)
        .owns(Source::<ConfigMap>::all())
        .owns(Source::<ClusterRole>::all())
        .owns(Source::<Job>::all())
        .reads(Source::<Pod>::all())
        .writes::<Pod>(&["create", "delete"])
}
