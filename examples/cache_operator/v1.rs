//! The first version of a Cache, which is still served. Nothing but the conversion knows of it.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::api::{self, CacheStatus, Server};

/// Stored Caches may have this, from a release that kept the field by hand.
const EVICTS: &str = "example.com/evicts";

/// Redis servers behind one name and one password.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Cache", namespaced)]
#[kube(status = "CacheStatus", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
pub struct CacheSpec {
    pub replicas: u8,
    /// How much each server may keep.
    pub memory_mib: u32,
    /// The size of each new volume claim. By default, enough for two dumps.
    pub storage_gib: Option<u32>,
}

impl From<Cache> for api::Cache {
    fn from(mut old: Cache) -> Self {
        let evicts = old.annotations_mut().remove(EVICTS).is_some_and(|value| value == "true");
        let CacheSpec { replicas, memory_mib, storage_gib } = old.spec;
        let spec = api::CacheSpec { replicas, server: Server { memory_mib, storage_gib, evicts } };
        Self { metadata: old.metadata, spec, status: old.status }
    }
}

impl From<api::Cache> for Cache {
    /// The runtime keeps what only the second version can say.
    fn from(new: api::Cache) -> Self {
        let Server { memory_mib, storage_gib, .. } = new.spec.server;
        let spec = CacheSpec { replicas: new.spec.replicas, memory_mib, storage_gib };
        Self { metadata: new.metadata, spec, status: new.status }
    }
}
