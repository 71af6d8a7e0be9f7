//! Applying manifests to a control plane.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams},
    core::{ApiResource, DynamicObject, GroupVersion},
    discovery::{self, Scope},
};
use serde_json::json;
use trueup_judge::Secrets;

use super::read::Manifest;
use crate::{
    ControlPlane, Error, Manifests, Result,
    feed::{uid, version_of},
    plane::await_crd,
};

impl ControlPlane {
    /// Applies `manifests` in order, by server-side apply. An object that names no namespace goes to
    /// `namespace`, a namespace that doesn't exist is created, and a CRD is served before the next
    /// object is sent. A refusal names the file and the line.
    pub async fn apply(&self, manifests: &Manifests, namespace: &str) -> Result<(), Error> {
        let objects = &manifests.0.objects;
        let mut applier = Applier::new(
            self.client(),
            "trueup-testkit",
            Secrets::new(objects.iter().map(|manifest| &manifest.object), []),
        );
        for manifest in objects {
            applier.apply(manifest, namespace).await?;
        }
        Ok(())
    }
}

pub(crate) struct Applier {
    client: Client,
    manager: &'static str,
    kinds: HashMap<(String, String), (ApiResource, Scope)>,
    namespaces: HashSet<String>,
    secrets: Secrets,
}

pub(crate) struct Applied {
    pub resource: ApiResource,
    pub api: Api<DynamicObject>,
    pub name: String,
    pub uid: String,
    pub version: u64,
}

impl Applier {
    /// `secrets` are kept out of errors.
    pub fn new(client: Client, manager: &'static str, secrets: Secrets) -> Self {
        Self { client, manager, kinds: HashMap::new(), namespaces: HashSet::new(), secrets }
    }

    pub async fn apply(&mut self, manifest: &Manifest, namespace: &str) -> Result<Applied> {
        let applied = self.send(manifest, namespace).await;
        let applied = applied.map_err(|error| refused(manifest, &error, &self.secrets))?;
        if let Some(crd) = manifest.crd()? {
            await_crd(&self.client, &crd).await?;
        }
        Ok(applied)
    }

    /// As kubectl does. Returns the version at which the object is terminating, if it isn't gone.
    pub async fn delete(&mut self, manifest: &Manifest) -> kube::Result<Option<u64>> {
        let (kind, namespace, name) = manifest.key();
        let api = match self.discover(manifest.text("/apiVersion"), kind).await? {
            (resource, Scope::Cluster) => {
                Api::<DynamicObject>::all_with(self.client.clone(), &resource)
            }
            (resource, Scope::Namespaced) => {
                Api::namespaced_with(self.client.clone(), namespace, &resource)
            }
        };
        self.start_over();
        let left = api.delete(name, &DeleteParams::background()).await?.left();
        Ok(left
            .filter(|left| left.metadata.deletion_timestamp.is_some())
            .map(|left| version_of(&left)))
    }

    /// Forgets the namespaces that it has made.
    pub fn start_over(&mut self) {
        self.namespaces.clear();
    }

    /// The resource of `manifest`, if it has been discovered.
    pub fn resource_of(&self, manifest: &Manifest) -> Option<&ApiResource> {
        let key = (manifest.text("/apiVersion").into(), manifest.text("/kind").into());
        self.kinds.get(&key).map(|(resource, _)| resource)
    }

    async fn send(&mut self, manifest: &Manifest, fallback: &str) -> kube::Result<Applied> {
        let (resource, scope) =
            self.discover(manifest.text("/apiVersion"), manifest.text("/kind")).await?;
        let api = match (scope, manifest.text("/metadata/namespace")) {
            (Scope::Cluster, _) => Api::all_with(self.client.clone(), &resource),
            (Scope::Namespaced, named) => {
                let namespace = if named.is_empty() { fallback } else { named };
                self.ensure_namespace(namespace).await?;
                Api::namespaced_with(self.client.clone(), namespace, &resource)
            }
        };
        let (name, params) =
            (manifest.text("/metadata/name"), PatchParams::apply(self.manager).force());
        let object: DynamicObject =
            api.patch(name, &params, &Patch::Apply(&manifest.object)).await?;
        Ok(Applied {
            resource,
            api,
            name: name.into(),
            uid: uid(&object),
            version: version_of(&object),
        })
    }

    pub async fn discover(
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
        if name != "default" && self.namespaces.insert(name.into()) {
            let namespace = Patch::Apply(
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            );
            let params = PatchParams::apply(&format!("{}-namespaces", self.manager));
            Api::<Namespace>::all(self.client.clone()).patch(name, &params, &namespace).await?;
        }
        Ok(())
    }
}

pub(crate) fn refused(manifest: &Manifest, error: &kube::Error, secrets: &Secrets) -> Error {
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
        other => format!("couldn't send it: {other}"),
    };
    Error::input(&manifest.place, reason)
}
