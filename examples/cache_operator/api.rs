//! The custom resources.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Redis servers behind one name and one password.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v2", kind = "Cache", namespaced)]
#[kube(status = "CacheStatus", derive = "PartialEq")]
pub struct CacheSpec {
    pub replicas: u8,
    pub server: Server,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Server {
    /// How much each server may keep.
    pub memory_mib: u32,
    /// The size of each new volume claim. By default, enough for two dumps.
    pub storage_gib: Option<u32>,
    /// Whether a full server drops its least used keys, rather than refuse writes.
    #[serde(default)]
    pub evicts: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CacheStatus {
    pub ready_replicas: Option<i32>,
    /// How many of its backups are complete.
    pub backups: Option<usize>,
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
}

/// One copy of a Cache's data, in a bucket of its own.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Backup", namespaced)]
#[kube(status = "BackupStatus", derive = "PartialEq")]
pub struct BackupSpec {
    /// The name of a Cache in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub cache: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BackupStatus {
    pub bucket: Option<String>,
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
}

impl Server {
    pub fn storage(&self) -> u32 {
        self.storage_gib.unwrap_or(self.memory_mib.div_ceil(512).max(1))
    }

    pub fn redis_conf(&self) -> String {
        let policy = if self.evicts { "maxmemory-policy allkeys-lru\n" } else { "" };
        format!("dir /data\nmaxmemory {}mb\n{policy}", self.memory_mib)
    }
}

impl Backup {
    pub fn is_complete(&self) -> bool {
        let mut conditions = self.status.iter().flat_map(|status| &status.conditions);
        conditions.any(|condition| condition.type_ == "Complete" && condition.status == "True")
    }
}
