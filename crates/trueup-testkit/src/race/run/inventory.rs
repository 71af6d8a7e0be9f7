//! Bringing a cluster back to how it started, and showing that it is.

use std::{collections::HashMap, time::Duration};

use futures::future::{join_all, try_join_all};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams},
    core::{ApiResource, DynamicObject},
    discovery::{ApiGroup, Discovery, verbs},
};
use serde_json::json;

use crate::{ControlPlane, Result, error::During};

/// Kubernetes' own controllers may replace what is being deleted, until they hear that its owner is gone.
const ROUNDS: usize = 20;
const BETWEEN_ROUNDS: Duration = Duration::from_millis(30);

/// Every object that a cluster held.
pub(super) struct Inventory {
    client: Client,
    resources: Vec<ApiResource>,
    /// By uid, the version.
    objects: HashMap<String, Option<String>>,
}

type Listed<'a> = Vec<(&'a ApiResource, ObjectMeta)>;

impl Inventory {
    pub async fn take(client: Client) -> Result<Self> {
        let discovery = Discovery::new(client.clone()).run().await.during("list the resources")?;
        let resources = (discovery.groups().flat_map(ApiGroup::resources_by_stability)).filter(
            |(resource, can)| {
                can.supports_operation(verbs::DELETE) && resource.group != "events.k8s.io"
            },
        );
        let resources = resources.map(|(resource, _)| resource).collect();
        let mut inventory = Self { client, resources, objects: HashMap::new() };
        let listed = inventory.list(&inventory.resources, &ListParams::default()).await;
        let listed = listed.during("list every object")?.into_iter();
        inventory.objects =
            listed.filter_map(|(_, object)| Some((object.uid?, object.resource_version))).collect();
        Ok(inventory)
    }

    /// Deletes all that has been added. Returns whether a consistent list of every resource then shows
    /// the inventory, unchanged, with nothing written while it is made.
    pub async fn restore(&self, plane: &ControlPlane) -> Result<bool> {
        // The server's caches are good enough to start from, and cost far less.
        let mut listed = self
            .list(&self.resources, &ListParams::default().match_any())
            .await
            .during("list every object")?;
        for _ in 0..ROUNDS {
            listed.retain(|(_, object)| {
                object.uid.as_ref().is_none_or(|uid| !self.objects.contains_key(uid))
            });
            if listed.iter().any(|(resource, _)| resource.kind == "CustomResourceDefinition") {
                // The garbage collector would go on watching its resource.
                return Ok(false);
            }
            if listed.is_empty() {
                let before = plane.revision().await?;
                listed = self
                    .list(&self.resources, &ListParams::default())
                    .await
                    .during("list every object")?;
                if listed.len() <= self.objects.len() && plane.revision().await? == before {
                    return Ok(listed.len() == self.objects.len()
                        && listed.iter().all(|found| self.has(found)));
                }
            } else {
                self.remove_some(&listed).await;
                tokio::time::sleep(BETWEEN_ROUNDS).await;
                let used = self
                    .resources
                    .iter()
                    .filter(|resource| listed.iter().any(|(used, _)| used == resource));
                listed =
                    self.list(used, &ListParams::default()).await.during("list what is left")?;
            }
        }
        Ok(false)
    }

    /// The server renews a Lease of its own.
    fn has(&self, (resource, object): &(&ApiResource, ObjectMeta)) -> bool {
        let version = object.uid.as_ref().and_then(|uid| self.objects.get(uid));
        version
            .is_some_and(|version| *version == object.resource_version || resource.kind == "Lease")
    }

    async fn list<'a>(
        &self,
        resources: impl IntoIterator<Item = &'a ApiResource>,
        params: &ListParams,
    ) -> kube::Result<Listed<'a>> {
        let lists = resources.into_iter().map(|resource| async move {
            let list = self.api(resource, None).list_metadata(params).await?;
            kube::Result::<_>::Ok(list.into_iter().map(move |object| (resource, object.metadata)))
        });
        Ok(try_join_all(Vec::from_iter(lists)).await?.into_iter().flatten().collect())
    }

    /// Webhooks go first, since nothing answers them, and namespaces last. What fails stays for the next round.
    async fn remove_some(&self, objects: &Listed<'_>) {
        let rank = |resource: &ApiResource| {
            (resource.group != "admissionregistration.k8s.io", resource.kind == "Namespace")
        };
        let first = objects.iter().map(|(resource, _)| rank(resource)).min();
        let due = objects.iter().filter(|(resource, _)| Some(rank(resource)) == first);
        join_all(Vec::from_iter(due.map(|(resource, object)| self.remove(resource, object)))).await;
    }

    async fn remove(&self, resource: &ApiResource, object: &ObjectMeta) -> kube::Result<()> {
        let (api, name) = (
            self.api(resource, object.namespace.as_deref()),
            object.name.as_deref().unwrap_or_default(),
        );
        let left = api.delete(name, &DeleteParams::background().grace_period(0)).await?.left();
        let Some(mut left) = left else { return Ok(()) };
        if !left.finalizers().is_empty() {
            let patch = Patch::Merge(json!({"metadata": {"finalizers": null}}));
            api.patch_metadata(name, &PatchParams::default(), &patch).await?;
        } else if resource.kind == "Namespace" {
            // It is empty, and its controller would wait five seconds to look.
            left.data["spec"] = json!({});
            api.replace_subresource("finalize", name, &PostParams::default(), &left).await?;
        }
        Ok(())
    }

    fn api(&self, resource: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        }
    }
}
