//! Volume claims that bind and grow, with no disk behind them.

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Change, Result,
    error::During,
    feed::{Feed, Update, uid},
};

pub(crate) const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
const MANAGER: &str = "fake-provisioner";

/// Binds every claim and gives it the size that it asks for, until dropped. From
/// [`ControlPlane::volumes`](crate::ControlPlane::volumes).
#[derive(Debug)]
pub struct FakeVolumes {
    _task: AbortOnDropHandle<()>,
}

/// The server lets a claim grow only if its class says so.
pub(crate) async fn add_default_class(client: Client) -> Result<()> {
    let class = Patch::Apply(json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass",
        "metadata": {"name": "standard", "annotations": {DEFAULT_CLASS: "true"}},
        "provisioner": "trueup.dev/fake", "allowVolumeExpansion": true,
    }));
    let (classes, params) = (Api::<StorageClass>::all(client), PatchParams::apply(MANAGER));
    classes.patch("standard", &params, &class).await.during("add a storage class").map(drop)
}

pub(crate) async fn provide(client: Client) -> Result<FakeVolumes> {
    let (sender, mut claims) = mpsc::unbounded_channel::<Arc<PersistentVolumeClaim>>();
    let sink = move |update| match update {
        Update::Object(change, claim) if change != Change::Deleted => drop(sender.send(claim)),
        _ => {}
    };
    let feed = Feed::start(Api::all(client.clone()), None, sink.clone()).await?;
    let tend = async move {
        while let Some(claim) = claims.recv().await {
            // A conflict means that the claim has changed, and the watch is about to say how.
            if let Err(error) = advance(&client, &claim).await {
                tracing::debug!(claim = claim.name_any(), %error, "a fake volume's write failed");
            }
        }
    };
    let task = tokio::spawn(async { tokio::join!(feed.run(sink), tend).1 });
    Ok(FakeVolumes { _task: AbortOnDropHandle::new(task) })
}

/// Makes the next write that the claim lacks, if any.
async fn advance(client: &Client, claim: &PersistentVolumeClaim) -> kube::Result<()> {
    let api = Api::<PersistentVolumeClaim>::namespaced(
        client.clone(),
        &claim.namespace().unwrap_or_default(),
    );
    let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
    let (name, metadata) = (claim.name_any(), json!({"resourceVersion": claim.resource_version()}));
    let (spec, status) = (json!(claim.spec), json!(claim.status));
    let capacity = json!({"storage": spec["resources"]["requests"]["storage"]});
    if claim.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    if spec["volumeName"].is_null() {
        // The scheduler places a pod only if its claims are marked as bound, to volumes that exist.
        let volume_name = format!("pvc-{}", uid(claim));
        let holder = json!({"namespace": claim.namespace(), "name": name, "uid": uid(claim)});
        let volume = Patch::Apply(json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume_name},
            "spec": {"accessModes": spec["accessModes"], "capacity": capacity, "claimRef": holder, "hostPath": {"path": "/fake"}},
        }));
        Api::<PersistentVolume>::all(client.clone()).patch(&volume_name, &params, &volume).await?;
        let mut bound = json!({"metadata": metadata, "spec": {"volumeName": volume_name}});
        bound["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
        api.patch(&name, &params, &Patch::Merge(bound)).await?;
    } else if status["phase"] != "Bound" || status["capacity"] != capacity {
        let status =
            json!({"phase": "Bound", "accessModes": spec["accessModes"], "capacity": capacity});
        let patch = Patch::Merge(json!({"metadata": metadata, "status": status}));
        api.patch_status(&name, &params, &patch).await?;
    }
    Ok(())
}
