//! A clean cluster for one run, and the engine's own writes to it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Namespace};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    core::{ApiResource, DynamicObject, GroupVersion},
    discovery::{self, ApiGroup, Discovery, Scope},
};
use serde_json::json;

use crate::{
    ControlPlane, FakeNodes, PodState, Request, Revision,
    error::During,
    feed::uid,
    race::{
        error::{Error, Result},
        manifest::{Batch, Manifest},
        recording::NUDGE,
        schedule::{Scenario, is_name_of},
        secrets::Secrets,
    },
};

const MANAGER: &str = "trueup-race";

pub(in crate::race) struct Cluster {
    pub(super) client: Client,
    /// From before anything was applied.
    pub(super) start: Revision,
    /// The objects of the manifests, by uid.
    pub(super) applied: BTreeMap<String, Applied>,
    kinds: HashMap<(String, String), (ApiResource, Scope)>,
    namespaces: HashSet<String>,
    secrets: Secrets,
    _nodes: Option<FakeNodes>,
    pub(super) plane: ControlPlane,
}

pub(super) struct Applied {
    resource: ApiResource,
    api: Api<DynamicObject>,
    name: String,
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
            .crds(crds.values().map(|(crd, _)| crd.clone()));
        if scenario.workload_controllers {
            builder = builder.workload_controllers();
        }
        let secrets = Secrets::new(&scenario, &[]);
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
        let (applied, kinds, namespaces) = Default::default();
        let mut cluster =
            Self { client, start, applied, kinds, namespaces, secrets, _nodes: nodes, plane };
        for manifests in &scenario.setup {
            cluster.apply(manifests).await?;
        }
        // So that they are observed from the start. A kind that the operator installs comes later.
        for manifest in scenario.manifests() {
            let _ = cluster.discover(manifest.text("/apiVersion"), manifest.text("/kind")).await;
        }
        Ok(cluster)
    }

    /// The resources of the manifests that an operator may work on.
    pub(super) fn resources(&self) -> impl Iterator<Item = &ApiResource> {
        self.kinds
            .values()
            .map(|(resource, _)| resource)
            .filter(|resource| !is_crd_or_namespace(resource))
    }

    pub(super) async fn apply(&mut self, manifests: &Batch) -> Result<()> {
        for manifest in &manifests.objects {
            self.apply_one(manifest)
                .await
                .map_err(|error| refused(manifest, &error, &self.secrets))?;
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
        for Applied { resource, api, name } in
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

    async fn apply_one(&mut self, manifest: &Manifest) -> kube::Result<()> {
        let (resource, scope) =
            self.discover(manifest.text("/apiVersion"), manifest.text("/kind")).await?;
        let api = match (scope, manifest.text("/metadata/namespace")) {
            (Scope::Cluster, _) => Api::all_with(self.client.clone(), &resource),
            (Scope::Namespaced, "") => Api::default_namespaced_with(self.client.clone(), &resource),
            (Scope::Namespaced, namespace) => {
                self.ensure_namespace(namespace).await?;
                Api::namespaced_with(self.client.clone(), namespace, &resource)
            }
        };
        let name = manifest.text("/metadata/name").to_owned();
        let object: DynamicObject = api
            .patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(&manifest.object))
            .await?;
        if !is_crd_or_namespace(&resource) {
            self.applied.insert(uid(&object), Applied { resource, api, name });
        }
        Ok(())
    }

    async fn discover(
        &mut self,
        api_version: &str,
        kind: &str,
    ) -> kube::Result<(ApiResource, Scope)> {
        let key = (api_version.to_owned(), kind.to_owned());
        if !self.kinds.contains_key(&key) {
            let unknown =
                || kube::Error::Discovery(kube::error::DiscoveryError::MissingKind(kind.into()));
            let kind = api_version.parse::<GroupVersion>().map_err(|_| unknown())?.with_kind(kind);
            let (resource, capabilities) = match discovery::pinned_kind(&self.client, &kind).await {
                Err(kube::Error::Api(status)) if status.code == 404 => return Err(unknown()),
                found => found?,
            };
            self.kinds.insert(key.clone(), (resource, capabilities.scope));
        }
        Ok(self.kinds[&key].clone())
    }

    async fn ensure_namespace(&mut self, name: &str) -> kube::Result<()> {
        if self.namespaces.insert(name.into()) {
            let namespace = Patch::Apply(
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            );
            let params = PatchParams::apply("trueup-race-namespaces");
            Api::<Namespace>::all(self.client.clone()).patch(name, &params, &namespace).await?;
        }
        Ok(())
    }
}

fn is_crd_or_namespace(resource: &ApiResource) -> bool {
    matches!(&*resource.kind, "CustomResourceDefinition" | "Namespace")
}

fn refused(manifest: &Manifest, error: &kube::Error, secrets: &Secrets) -> Error {
    let (api_version, kind) = (manifest.text("/apiVersion"), manifest.text("/kind"));
    let reason = match error {
        kube::Error::Api(status) => {
            // The server quotes a value of the wrong type, however short, and whatever is in it.
            let quote = status.message.find(", got ").filter(|_| kind == "Secret");
            let message = &status.message[..quote.unwrap_or(status.message.len())];
            format!("the server refused it: {}", secrets.hide(message))
        }
        kube::Error::Discovery(_) => {
            format!("the server has no {kind} in {api_version}; is its CRD in the set-up?")
        }
        other => format!("couldn't apply it: {other}"),
    };
    Error::input(&manifest.place, reason)
}
