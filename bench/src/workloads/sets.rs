//! Sets of pods on a real server: PodSets, or ReplicaSets for the controller that has only those.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};
use kube::core::PartialObjectMeta;
use serde_json::{Value, json};
use trueup_testkit::{ControlPlane, Ledger};

use crate::contender::Contender;
use crate::running::Running;

pub async fn plane() -> Result<ControlPlane> {
    Ok(ControlPlane::builder().crds(trueup_controllers::crds()).start().await?)
}

pub fn resource(api_version: &str, kind: &str) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

/// Sends a request for each item, eight at a time.
pub async fn each<T>(
    items: impl Iterator<Item = T>,
    send: impl AsyncFn(T) -> Result<()>,
) -> Result<()> {
    stream::iter(items).map(Ok).try_for_each_concurrent(8, |item| send(item)).await
}

/// The sets of one namespace and their pods, as the server has them.
pub struct Sets {
    pub pods: Ledger<PartialObjectMeta<Pod>>,
    sets: Ledger<DynamicObject>,
    pod_api: Api<Pod>,
    api: Api<DynamicObject>,
    resource: ApiResource,
}

impl Sets {
    /// Starts with none, in a new namespace.
    pub async fn new(plane: &ControlPlane, contender: Contender) -> Result<Self> {
        let resource = match contender {
            Contender::ReplicaSet => resource("apps/v1", "ReplicaSet"),
            _ => resource("trueup.dev/v1alpha1", "PodSet"),
        };
        let (client, namespace) = (plane.client(), plane.namespace().await?);
        let api = Api::namespaced_with(client.clone(), &namespace, &resource);
        Ok(Self {
            pods: Ledger::start(Api::namespaced(client.clone(), &namespace)).await?,
            sets: Ledger::start(api.clone()).await?,
            pod_api: Api::namespaced(client, &namespace),
            api,
            resource,
        })
    }

    /// Has the contender serve one set elsewhere, which shows that it has started and leads.
    pub async fn warm_up(
        plane: &ControlPlane,
        contender: Contender,
        running: &mut Running,
    ) -> Result<Self> {
        let sets = Self::new(plane, contender).await?;
        sets.create(1, 1).await?;
        let served = sets.until_true(running, 1, Duration::from_millis(500)).await?;
        ensure!(served.is_some(), "it never served a set:\n{}", running.process.output());
        Ok(sets)
    }

    pub async fn create(&self, sets: usize, replicas: usize) -> Result<()> {
        let container = json!({"name": "main", "image": "busybox", "command": ["sleep", "3600"]});
        self.create_with(sets, replicas, &json!({"containers": [container]})).await
    }

    pub async fn create_with(&self, sets: usize, replicas: usize, pod_spec: &Value) -> Result<()> {
        each(0..sets, async |index| {
            let labels = json!({"set": index.to_string()});
            let template = json!({"metadata": {"labels": labels}, "spec": pod_spec});
            let mut spec = json!({"replicas": replicas, "template": template});
            if self.resource.kind == "ReplicaSet" {
                spec["selector"] = json!({"matchLabels": labels});
            }
            let set = DynamicObject::new(&format!("set-{index}"), &self.resource)
                .data(json!({"spec": spec}));
            self.api.create(&Default::default(), &set).await?;
            Ok(())
        })
        .await?;
        self.sets.until(|counts| counts.live == sets).await?;
        Ok(())
    }

    /// Scales the first `sets` sets.
    pub async fn scale(&self, sets: usize, replicas: usize) -> Result<()> {
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        each(0..sets, async |index| {
            self.api.patch(&format!("set-{index}"), &Default::default(), &patch).await?;
            Ok(())
        })
        .await
    }

    /// When every set came to have `replicas` pods and to say so, for good: nothing was created
    /// or deleted for `quiet` afterwards. `None` if a cap comes first.
    pub async fn until_true(
        &self,
        running: &mut Running,
        replicas: usize,
        quiet: Duration,
    ) -> Result<Option<Instant>> {
        let mut since = None;
        let settled = running.until(async |_| {
            let counts = self.pods.counts();
            let churn = counts.created + counts.deleted;
            since = match since {
                _ if !self.are_true(replicas) => None,
                Some((_, earlier)) if earlier == churn => since,
                _ => Some((Instant::now(), churn)),
            };
            Ok(since.is_some_and(|(time, _)| time.elapsed() >= quiet))
        });
        Ok(settled.await?.then_some(since).flatten().map(|(time, _)| time))
    }

    /// Leaves nothing for the next contender to list. Stop this one first.
    pub async fn delete(self) -> Result<()> {
        self.api.delete_collection(&Default::default(), &Default::default()).await?;
        let pods = self.pod_api.list_metadata(&Default::default()).await?;
        each(pods.iter().filter_map(|pod| pod.metadata.name.as_deref()), async |name| {
            self.pod_api.delete(name, &Default::default()).await?;
            Ok(())
        })
        .await
    }

    fn are_true(&self, replicas: usize) -> bool {
        self.pods.counts().live == replicas * self.sets.counts().live
            && self.sets.objects().iter().all(|set| {
                set.data["status"]["replicas"] == replicas
                    && self.pods.owned_by(&**set).live == replicas
            })
    }
}
