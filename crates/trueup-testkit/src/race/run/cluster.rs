//! The cluster that runs take turns on, and the engine's own writes to it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    core::{ApiResource, DynamicObject, GroupVersionKind},
    discovery::{ApiGroup, Discovery},
};
use serde_json::json;
use trueup_judge::NUDGE;

use super::inventory::Inventory;
use crate::{
    ControlPlane, Error, FakeNodes, PodState, Request, Result, Revision,
    error::During,
    manifests::{
        apply::{Applied, Applier, refused},
        read::{Batch, Manifest},
    },
    nodes::volumes,
    race::{
        ignore::{Ignored, is_election, is_name_of},
        scenario::Scenario,
    },
};

const MANAGER: &str = "trueup-race";

pub(in crate::race) struct Cluster {
    pub client: Client,
    /// From before anything of this run was applied.
    pub start: Revision,
    /// The objects of the manifests, by uid.
    pub applied: BTreeMap<String, Applied>,
    applier: Applier,
    /// By name, the manifests of the CRDs that are as the control plane started with them.
    crds: BTreeMap<String, Manifest>,
    empty: Option<Inventory>,
    _nodes: Option<FakeNodes>,
    _volumes: Option<volumes::FakeVolumes>,
    pub plane: ControlPlane,
}

impl Cluster {
    pub async fn start(scenario: &Scenario, built_ins: &BTreeSet<&str>) -> Result<Self> {
        // The first definition of each CRD goes in ahead of the garbage collector, wherever it stands.
        let (mut crds, mut builder) =
            (BTreeMap::<String, Manifest>::new(), ControlPlane::builder());
        for manifest in scenario.manifests() {
            let name = manifest.text("/metadata/name");
            if let Some(crd) = manifest.crd()?.filter(|_| !crds.contains_key(name)) {
                crds.insert(name.into(), manifest.clone());
                builder = builder.crds([crd]);
            }
        }
        builder = builder.garbage_collector().controllers(["pvc-protection"]);
        builder = builder.controllers(&scenario.controllers).controllers(built_ins);
        if scenario.workload_controllers {
            builder = builder.workload_controllers();
        }
        let secrets = scenario.secrets(&[]);
        let plane = builder.start().await.map_err(|error| match &error {
            crate::Error::Api { step, cause } => {
                match crds.get(step.trim_start_matches("install the CRD ")) {
                    Some(manifest) => refused(manifest, cause, &secrets),
                    None => error,
                }
            }
            _ => error,
        })?;

        let client = plane.client();
        let nodes =
            if scenario.nodes { Some(plane.nodes(None, PodState::Ready).await?) } else { None };
        nodes.iter().for_each(FakeNodes::finish_jobs);
        let is_default_class = |class: &Manifest| {
            class.object["metadata"]["annotations"][volumes::DEFAULT_CLASS] == "true"
        };
        if !scenario.manifests().any(|class| {
            is_default_class(class) || class.key() == ("StorageClass", "default", "standard")
        }) {
            volumes::add_default_class(client.clone()).await?;
        }
        Ok(Self {
            start: plane.revision().await?,
            applied: BTreeMap::new(),
            applier: Applier::new(client.clone(), MANAGER, secrets),
            crds,
            empty: Some(Inventory::take(client.clone()).await?),
            _nodes: nodes,
            _volumes: Some(volumes::provide(client.clone()).await?),
            client,
            plane,
        })
    }

    /// A control plane as it is, for one run.
    pub async fn around(plane: ControlPlane) -> Result<Self> {
        let (client, (applied, crds, empty, _nodes, _volumes)) =
            (plane.client(), Default::default());
        let applier = Applier::new(client.clone(), MANAGER, Default::default());
        Ok(Self {
            client,
            start: plane.revision().await?,
            applied,
            applier,
            crds,
            empty,
            _nodes,
            _volumes,
            plane,
        })
    }

    /// Returns whether the cluster is now as it started.
    pub async fn clean(&mut self) -> bool {
        let Some(empty) = &self.empty else { return false };
        self.applied.clear();
        self.applier.start_over();
        let is_clean = empty.restore(&self.plane).await;
        tracing::debug!(?is_clean, "cleaned the cluster");
        is_clean.unwrap_or(false)
    }

    pub async fn set_up(&mut self, scenario: &Scenario) -> Result<()> {
        self.start = self.plane.revision().await?;
        for manifests in &scenario.setup {
            self.apply(manifests).await?;
        }
        // So that they are observed from the start. A kind that the operator installs comes later.
        for manifest in scenario.steps.iter().flat_map(|step| &step.objects) {
            let _ =
                self.applier.discover(manifest.text("/apiVersion"), manifest.text("/kind")).await;
        }
        Ok(())
    }

    /// The resources of the steps that an operator may work on.
    pub fn resources(&self, scenario: &Scenario) -> Vec<&ApiResource> {
        let mut seen = HashSet::new();
        let manifests = scenario.steps.iter().flat_map(|step| &step.objects);
        let kinds = manifests
            .filter(|manifest| seen.insert((manifest.text("/apiVersion"), manifest.text("/kind"))));
        kinds
            .filter_map(|manifest| self.applier.resource_of(manifest))
            .filter(|resource| !is_crd_or_namespace(resource))
            .collect()
    }

    /// Returns the version at which the last object was stored.
    pub async fn apply(&mut self, manifests: &Batch) -> Result<u64> {
        let mut landed = self.plane.revision().await?.0;
        for manifest in &manifests.objects {
            let (kind, _, name) = manifest.key();
            if kind == "CustomResourceDefinition" {
                // Sending a large one again costs the server seconds.
                if self.crds.get(name).is_some_and(|installed| installed.object == manifest.object)
                {
                    continue;
                }
                self.crds.remove(name);
            }
            let applied = self.applier.apply(manifest, "default").await?;
            landed = landed.max(applied.version);
            if !is_crd_or_namespace(&applied.resource) {
                self.applied.insert(applied.uid.clone(), applied);
            }
        }
        Ok(landed)
    }

    /// Returns the version at which the first object with a finalizer was terminating, or else all were gone.
    pub async fn delete(
        &mut self,
        manifests: &Batch,
        scenario: &Scenario,
        must_exist: bool,
    ) -> Result<u64> {
        let mut landed = None;
        for manifest in &manifests.objects {
            self.crds.remove(manifest.text("/metadata/name"));
            let terminating = match self.applier.delete(manifest).await {
                Err(kube::Error::Api(status)) if status.code == 404 && !must_exist => None,
                deleted => {
                    deleted.map_err(|error| refused(manifest, &error, &scenario.secrets(&[])))?
                }
            };
            landed = landed.or(terminating);
        }
        match landed {
            Some(version) => Ok(version),
            None => Ok(self.plane.revision().await?.0),
        }
    }

    /// Whether a namespace is being deleted, which takes its controller seconds.
    pub async fn has_terminating_namespace(&self) -> Result<bool> {
        let namespaces =
            Api::<Namespace>::all(self.client.clone()).list_metadata(&Default::default()).await;
        Ok(namespaces
            .during("list the namespaces")?
            .iter()
            .any(|namespace| namespace.metadata.deletion_timestamp.is_some()))
    }

    /// Annotates the applied objects of the `watched` resources: a change that asks for no work.
    pub async fn nudge(
        &self,
        phase: usize,
        watched: impl Fn(&str) -> bool,
    ) -> Result<BTreeSet<String>> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {NUDGE: phase.to_string()}}}));
        let mut nudged = BTreeSet::new();
        for Applied { resource, api, name, .. } in
            self.applied.values().filter(|object| watched(&object.resource.plural))
        {
            match api.patch(name, &PatchParams::default(), &patch).await {
                // It has been deleted, or a webhook lets nobody touch it.
                Err(kube::Error::Api(status)) if (400..500).contains(&status.code) => continue,
                patched => patched.during(format_args!("annotate {name}"))?,
            };
            nudged.insert(format!("{} {name}", resource.kind));
        }
        Ok(nudged)
    }

    /// Spares a restarted operator the wait for the locks that it took in `calls`.
    pub async fn free_locks(&self, calls: &[Request]) {
        let locks = calls.iter().filter(|call| is_election(call) && !call.name.is_empty());
        let locks = locks
            .map(|call| (&call.group, &call.version, &call.resource, &call.namespace, &call.name));
        for (group, version, plural, namespace, name) in HashSet::<_>::from_iter(locks) {
            let resource = ApiResource::from_gvk_with_plural(
                &GroupVersionKind::gvk(group, version, ""),
                plural,
            );
            let locks =
                Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &resource);
            let _ = locks.delete(name, &Default::default()).await;
        }
    }

    /// Refuses a name in `ignored` that stands for no resource, as a singular or a kind would.
    pub async fn check_resources(&self, ignored: &Ignored) -> Result<()> {
        if ignored.resources().next().is_none() {
            return Ok(());
        }
        let discovery =
            Discovery::new(self.client.clone()).run().await.during("list the resources")?;
        let served = Vec::from_iter(discovery.groups().flat_map(ApiGroup::resources_by_stability));
        let is_served = |name: &str| {
            served.iter().any(|(resource, _)| is_name_of(name, &resource.group, &resource.plural))
        };
        ignored.resources().find(|name| !is_served(name)).map_or(Ok(()), |name| {
            let reason = "can't be ignored: no resource has that plural name, such as `secrets`";
            Err(Error::input(name, reason))
        })
    }
}

fn is_crd_or_namespace(resource: &ApiResource) -> bool {
    matches!(&*resource.kind, "CustomResourceDefinition" | "Namespace")
}
