//! Choosing what a control plane runs.

use std::{collections::BTreeSet, process::Command};

use k8s_openapi::{
    api::core::v1::ConfigMap,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
    core::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::json;
use tokio::sync::Mutex;

use super::{ControlPlane, servers::Servers};
use crate::{Process, Result, assets::Assets, error::During, eventually};

/// Controllers go by their short names, which old servers know too.
const GARBAGE_COLLECTOR: &str = "garbagecollector";

/// Settings for a [`ControlPlane`]. With none, it is etcd and kube-apiserver alone.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    crds: Vec<CustomResourceDefinition>,
    controllers: BTreeSet<String>,
    scheduler: bool,
    flags: Vec<String>,
}

impl Builder {
    /// Installs these before anything else starts. The garbage collector takes up to a minute to
    /// notice a CRD that comes later.
    pub fn crds(mut self, crds: impl IntoIterator<Item = CustomResourceDefinition>) -> Self {
        self.crds.extend(crds);
        self
    }

    /// Runs the garbage collector and the namespace controller. Without them, deleting an owner or a
    /// namespace deletes nothing else.
    pub fn garbage_collector(self) -> Self {
        self.controllers([GARBAGE_COLLECTOR, "namespace"])
    }

    /// Runs the ReplicaSet and Deployment controllers.
    pub fn workload_controllers(self) -> Self {
        self.controllers(["replicaset", "deployment"])
    }

    /// Runs the controller that fills in a ResourceQuota's status, without which it isn't enforced.
    pub fn quota_controller(self) -> Self {
        self.controllers(["resourcequota"])
    }

    /// Runs these controllers of kube-controller-manager, named as its `--controllers` flag takes
    /// them: `statefulset`, `job`, `daemonset` and so on. Besides, `quota` is the ResourceQuota
    /// controller, and `ttl` is the one that collects finished Jobs.
    ///
    /// A name that it doesn't know makes [`start`](Self::start) fail.
    pub fn controllers(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.controllers.extend(names.into_iter().map(|name| known_name(name.as_ref())));
        self
    }

    /// Runs kube-scheduler. [`FakeNodes`](crate::FakeNodes) then leave binding to it.
    pub fn scheduler(mut self) -> Self {
        self.scheduler = true;
        self
    }

    /// Serves MutatingAdmissionPolicy (`admissionregistration.k8s.io/v1beta1`), with which a test can
    /// rewrite objects in admission without a webhook.
    pub fn mutating_admission_policies(self) -> Self {
        self.api_server_flag("--feature-gates=MutatingAdmissionPolicy=true")
            .api_server_flag("--runtime-config=admissionregistration.k8s.io/v1beta1=true")
    }

    /// Passes `flag` to kube-apiserver, after the kit's own.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Starts everything, and returns once it serves.
    pub async fn start(self) -> Result<ControlPlane> {
        let assets = Assets::find().await?;
        let kubectl = assets.program("kubectl")?;
        let servers = Servers::start(&assets, &self.flags).await?;
        let mut plane = ControlPlane {
            companions: Vec::new(),
            admin: servers.admin.clone(),
            services: servers.services.clone(),
            servers: Mutex::new(servers),
            assets,
            kubectl,
            scheduler: self.scheduler,
        };
        install_crds(&plane.client(), &self.crds).await?;

        if self.scheduler {
            plane
                .companions
                .push(plane.spawn(&plane.companion("kube-scheduler", plane.kubeconfig())?)?);
        }
        plane
            .start_controllers(&Vec::from_iter(self.controllers.iter().map(String::as_str)))
            .await?;
        Ok(plane)
    }
}

impl ControlPlane {
    /// Runs `controllers` in a kube-controller-manager of their own.
    pub(crate) async fn start_controllers(&mut self, controllers: &[&str]) -> Result<()> {
        if controllers.is_empty() {
            return Ok(());
        }
        let mut manager = self.spawn(&self.controller_manager(self.kubeconfig(), controllers)?)?;
        // It checks its flags before it says this.
        manager.until_printed("Golang settings").await?;
        if controllers.contains(&GARBAGE_COLLECTOR) {
            await_collection(self.client(), &mut manager).await?;
        }
        self.companions.push(manager);
        Ok(())
    }

    fn spawn(&self, command: &Command) -> Result<Process> {
        Process::spawn_in(self.admin.scratch.clone(), command)
    }
}

fn known_name(controller: &str) -> String {
    match &*controller.trim().to_lowercase() {
        "garbage-collector-controller" => GARBAGE_COLLECTOR,
        "quota" => "resourcequota",
        "ttl" => "ttl-after-finished",
        other => other,
    }
    .to_owned()
}

async fn install_crds(client: &Client, crds: &[CustomResourceDefinition]) -> Result<()> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    for crd in crds {
        api.create(&PostParams::default(), crd)
            .await
            .during(format_args!("install the CRD {}", crd.name_any()))?;
    }
    for crd in crds {
        await_crd(client, crd).await?;
    }
    Ok(())
}

/// Returns once every served version is in discovery, and its watch cache has started: until then the
/// server answers watches with 429. A cache that a webhook converts for may have to wait for that webhook.
pub(crate) async fn await_crd(client: &Client, crd: &CustomResourceDefinition) -> Result<()> {
    let spec = &crd.spec;
    let is_converted = spec.conversion.iter().any(|conversion| conversion.webhook.is_some());
    for version in spec.versions.iter().filter(|version| version.served) {
        let kind = GroupVersionKind::gvk(&spec.group, &version.name, &spec.names.kind);
        let resource = ApiResource::from_gvk_with_plural(&kind, &spec.names.plural);
        let objects = Api::<DynamicObject>::all_with(client.clone(), &resource);
        let served = || async {
            if !is_converted {
                objects.list(&ListParams::default().match_any()).await?;
            }
            let listed = client.list_api_group_resources(&resource.api_version).await?.resources;
            kube::Result::<_>::Ok(listed.iter().any(|listed| listed.name == resource.plural))
        };
        eventually(served, |served| matches!(served, Ok(true))).await?.during("discover a CRD")?;
    }
    Ok(())
}

/// The collector has no health check to ask, so give it an object whose owner doesn't exist.
async fn await_collection(client: Client, manager: &mut Process) -> Result<()> {
    let maps = Api::<ConfigMap>::default_namespaced(client);
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "nobody", "uid": "nobody"});
    let orphan = json!({"metadata": {"name": "trueup-garbage", "ownerReferences": [owner]}});
    let orphan = serde_json::from_value(orphan).expect("a constant ConfigMap is valid");
    maps.create(&PostParams::default(), &orphan).await.during("try the garbage collector")?;
    manager
        .until("to collect garbage", || async {
            matches!(maps.get_opt("trueup-garbage").await, Ok(None))
        })
        .await
}
