//! The custom resources.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Redis servers behind one name and one password.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Cache", namespaced)]
#[kube(status = "CacheStatus", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
pub struct CacheSpec {
    pub replicas: u8,
    /// How much each server may keep.
    pub memory_mib: u32,
    /// The size of each new volume claim.
    pub storage_gib: u32,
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

impl Backup {
    pub fn is_complete(&self) -> bool {
        let mut conditions = self.status.iter().flat_map(|status| &status.conditions);
        conditions.any(|condition| condition.type_ == "Complete" && condition.status == "True")
    }
}
