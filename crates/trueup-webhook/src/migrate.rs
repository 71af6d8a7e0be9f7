//! Moving stored objects to a CRD's storage version.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams},
};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};
use trueup::text::describe;
use trueup::text::printable;

use crate::{Error, Version, admission::MIGRATOR, error::BoxError};

/// How long every API server gets to store in a new version, after one has said that it does.
const SETTLE: Duration = Duration::from_secs(5);
const WRITES_AT_ONCE: usize = 8;
/// Each begins because the CRD changed during the one before.
const MOST_SWEEPS: usize = 5;
/// At one object, which others may be writing too.
const MOST_ATTEMPTS: usize = 10;

/// Has every object of `K`'s kind stored as `K`, which must be the CRD's storage version, and then makes
/// that the only one of its `storedVersions`. Older versions can then leave the CRD.
///
/// It changes only the versions that `managedFields` name, and is safe to interrupt and to call again. It returns how many
/// objects it went through, which is none if the work was done before.
///
/// It gets the CRD and patches its status. It lists, gets and patches the objects, and this crate's
/// admission webhooks let those patches by.
pub async fn migrate<K: Version>(client: Client) -> Result<usize, Error> {
    let migration = Migration { client, resource: K::api_resource(), crd: K::crd_name() };
    migration.run().await.map_err(|error| Error::Migration {
        crd: K::crd_name().into(),
        reason: printable(&describe(&*error)),
    })
}

struct Migration {
    client: Client,
    resource: ApiResource,
    crd: &'static str,
}

impl Migration {
    async fn run(&self) -> Result<usize, BoxError> {
        let (crds, version) =
            (Api::<CustomResourceDefinition>::all(self.client.clone()), &self.resource.version);
        for _ in 0..MOST_SWEEPS {
            let crd = crds.get(self.crd).await?;
            let storage = crd
                .spec
                .versions
                .iter()
                .find(|one| one.storage && one.served && one.name == *version);
            storage
                .ok_or_else(|| format!("{version} is not its storage version, or isn't served"))?;
            let stored = crd.status.as_ref().and_then(|status| status.stored_versions.as_deref());
            if stored == Some(std::slice::from_ref(version)) {
                return Ok(0);
            }
            timeout(SETTLE * 12, self.until_storing())
                .await
                .map_err(|_| format!("the server doesn't store {version} yet"))??;
            let count = self.sweep(stored.unwrap_or_default()).await?;

            // Had the CRD changed meanwhile, another version might have been stored again.
            let patch = json!({"metadata": {"resourceVersion": crd.resource_version()}, "status": {"storedVersions": [version]}});
            match crds.patch_status(self.crd, &Default::default(), &Patch::Merge(patch)).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                written => return Ok(written.map(|_| count)?),
            }
        }
        Err("it kept changing meanwhile".into())
    }

    /// A server goes on storing the old version until its own watch shows it the CRD.
    async fn until_storing(&self) -> kube::Result<()> {
        let ApiResource { api_version, kind, plural, .. } = &self.resource;
        let hash =
            Some(BASE64_STANDARD.encode(&Sha256::digest(format!("{api_version}/{kind}"))[..8]));
        loop {
            match self.client.list_api_group_resources(api_version).await {
                Ok(list)
                    if list
                        .resources
                        .iter()
                        .any(|one| one.name == *plural && one.storage_version_hash == hash) =>
                {
                    sleep(SETTLE).await;
                    return Ok(());
                }
                Err(error) if !is_missing(&error) => return Err(error),
                _ => sleep(SETTLE / 20).await,
            }
        }
    }

    async fn sweep(&self, stored: &[String]) -> Result<usize, BoxError> {
        let rewrite = async |(namespace, name): (Option<String>, String)| {
            let written = self.rewrite(&self.api(namespace.as_deref()), &name, stored).await;
            let place = namespace.map_or(name.clone(), |namespace| format!("{namespace}/{name}"));
            written
                .err()
                .filter(|error| !is_gone(error, &name))
                .map(|error| format!("{place}: {}", describe(&error)))
        };
        let names = self.names().await?;
        let count = names.len();
        let failures = stream::iter(names).map(rewrite).buffer_unordered(WRITES_AT_ONCE);
        let failures: Vec<_> = failures.filter_map(std::future::ready).collect().await;
        match failures.first() {
            Some(first) => Err(format!(
                "{} of {count} objects were not written, such as {first}",
                failures.len()
            )
            .into()),
            None => Ok(count),
        }
    }

    /// Any patch has the server store an object again, if it would now store other bytes. This one also
    /// moves its owners off the `stored` versions: the server refuses every apply to an object whose
    /// `managedFields` name a version that the CRD no longer has.
    async fn rewrite(
        &self,
        api: &Api<DynamicObject>,
        name: &str,
        stored: &[String],
    ) -> kube::Result<()> {
        let params = PatchParams { field_manager: Some(MIGRATOR.into()), ..PatchParams::default() };
        let mut attempts = 1;
        loop {
            let mut metadata = api.get_metadata(name).await?.metadata;
            let owners = metadata.managed_fields.iter_mut().flatten();
            for version in owners.filter_map(|owner| owner.api_version.as_mut()) {
                if stored.iter().any(|old| version.rsplit('/').next() == Some(old)) {
                    version.clone_from(&self.resource.api_version);
                }
            }
            let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "managedFields": metadata.managed_fields}});
            match api.patch_metadata(name, &params, &Patch::Merge(patch)).await {
                Err(kube::Error::Api(status)) if status.code == 409 && attempts < MOST_ATTEMPTS => {
                    attempts += 1
                }
                written => return written.map(drop),
            }
        }
    }

    /// All are listed before any is written, since a list's pages expire within minutes.
    async fn names(&self) -> kube::Result<Vec<(Option<String>, String)>> {
        let (mut names, mut params) = (Vec::new(), ListParams::default().limit(500));
        loop {
            let page = self.api(None).list_metadata(&params).await?;
            names.extend(page.iter().map(|object| (object.namespace(), object.name_any())));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(names);
            }
        }
    }

    fn api(&self, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &self.resource),
            None => Api::all_with(self.client.clone(), &self.resource),
        }
    }
}

fn is_missing(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404)
}

/// A server that doesn't serve the version yet answers 404 too, and names no object.
fn is_gone(error: &kube::Error, name: &str) -> bool {
    let is_named = matches!(error, kube::Error::Api(status) if status.details.as_ref().is_some_and(|details| details.name == name));
    is_missing(error) && is_named
}
