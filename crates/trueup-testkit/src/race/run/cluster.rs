//! A clean cluster for one run, and the engine's own writes to it.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    core::ApiResource,
    discovery::{ApiGroup, Discovery},
};
use serde_json::json;
use trueup_judge::NUDGE;

use crate::{
    ControlPlane, FakeNodes, PodState, Request, Revision,
    error::During,
    race::{
        apply::{Applied, Applier, refused},
        error::{Error, Result},
        manifest::Batch,
        schedule::{Scenario, is_name_of},
    },
};

const MANAGER: &str = "trueup-race";

pub(in crate::race) struct Cluster {
    pub(super) client: Client,
    /// From before anything was applied.
    pub(super) start: Revision,
    /// The objects of the manifests, by uid.
    pub(super) applied: BTreeMap<String, Applied>,
    applier: Applier,
    _nodes: Option<FakeNodes>,
    pub(super) plane: ControlPlane,
}

impl Cluster {
    pub async fn start(scenario: Arc<Scenario>) -> Result<Self> {
        // The first definition of each CRD goes in ahead of the garbage collector, wherever it stands.
        let mut crds = BTreeMap::new();
        for manifest in scenario.manifests() {
            if let Some(crd) = manifest.crd()? {
                crds.entry(manifest.text("/metadata/name")).or_insert((crd, manifest));
            }
        }
        let mut builder = ControlPlane::builder()
            .garbage_collector()
            .controllers(&scenario.controllers)
            .crds(crds.values().map(|(crd, _)| crd.clone()));
        if scenario.workload_controllers {
            builder = builder.workload_controllers();
        }
        let secrets = scenario.secrets(&[]);
        let plane = builder.start().await.map_err(|error| match &error {
            crate::Error::Api { step, cause } => {
                match crds.get(step.trim_start_matches("install the CRD ")) {
                    Some((_, manifest)) => refused(manifest, cause, &secrets),
                    None => error.into(),
                }
            }
            _ => error.into(),
        })?;

        let nodes =
            if scenario.nodes { Some(plane.nodes(None, PodState::Ready).await?) } else { None };
        let (client, start) = (plane.client(), plane.revision().await?);
        let applier = Applier::new(client.clone(), MANAGER, secrets);
        let mut cluster =
            Self { client, start, applied: BTreeMap::new(), applier, _nodes: nodes, plane };
        for manifests in &scenario.setup {
            cluster.apply(manifests).await?;
        }
        // So that they are observed from the start. A kind that the operator installs comes later.
        for manifest in scenario.manifests() {
            let _ = cluster
                .applier
                .discover(manifest.text("/apiVersion"), manifest.text("/kind"))
                .await;
        }
        Ok(cluster)
    }

    /// The resources of the manifests that an operator may work on.
    pub(super) fn resources(&self) -> impl Iterator<Item = &ApiResource> {
        self.applier.resources().filter(|resource| !is_crd_or_namespace(resource))
    }

    pub(super) async fn apply(&mut self, manifests: &Batch) -> Result<()> {
        for manifest in &manifests.objects {
            let applied = self.applier.apply(manifest, "default").await?;
            if !is_crd_or_namespace(&applied.resource) {
                self.applied.insert(applied.uid.clone(), applied);
            }
        }
        Ok(())
    }

    /// Annotates the applied objects of the `watched` resources: a change that asks for no work.
    pub(super) async fn nudge(
        &self,
        phase: usize,
        watched: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {NUDGE: phase.to_string()}}}));
        let mut nudged = Vec::new();
        for Applied { resource, api, name, .. } in
            self.applied.values().filter(|object| watched(&object.resource.plural))
        {
            match api.patch(name, &PatchParams::default(), &patch).await {
                Err(kube::Error::Api(status)) if status.code == 404 => continue,
                patched => patched.during(format_args!("annotate {name}"))?,
            };
            nudged.push(format!("{} {name}", resource.kind));
        }
        nudged.sort();
        Ok(nudged)
    }

    /// Spares a restarted operator the wait for the Leases that it wrote in `calls`.
    pub(super) async fn free_leases(&self, calls: &[Request]) {
        let writes = calls.iter().filter(|call| call.resource == "leases" && call.verb.is_write());
        for (namespace, name) in
            HashSet::<_>::from_iter(writes.map(|call| (&call.namespace, &call.name)))
        {
            let _ = Api::<Lease>::namespaced(self.client.clone(), namespace)
                .delete(name, &Default::default())
                .await;
        }
    }

    /// Refuses a name in `ignored` that stands for no resource, as a singular or a kind would.
    pub(super) async fn check_resources(&self, ignored: &[String]) -> Result<()> {
        if ignored.is_empty() {
            return Ok(());
        }
        let discovery = Discovery::new(self.client.clone()).run_aggregated().await;
        let discovery = discovery.during("list the resources")?;
        let served = Vec::from_iter(discovery.groups().flat_map(ApiGroup::resources_by_stability));
        let is_served = |name: &&String| {
            served.iter().any(|(resource, _)| is_name_of(name, &resource.group, &resource.plural))
        };
        ignored.iter().find(|name| !is_served(name)).map_or(Ok(()), |name| {
            let reason = "can't be ignored: no resource has that plural name, such as `secrets`";
            Err(Error::input(name, reason))
        })
    }
}

fn is_crd_or_namespace(resource: &ApiResource) -> bool {
    matches!(&*resource.kind, "CustomResourceDefinition" | "Namespace")
}
