//! The two types that a pod can be cached as.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Debug;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

pub trait CachedPod:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
    fn is_ready(&self) -> bool;
}

impl CachedPod for Pod {
    fn is_ready(&self) -> bool {
        crate::pod_set::is_ready(self)
    }
}

/// Identity, labels and readiness. The rest of the JSON is skipped, not decoded.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Pod)]
pub struct Slim {
    #[serde(deserialize_with = "identity")]
    metadata: ObjectMeta,
    #[serde(rename = "status", default, deserialize_with = "readiness")]
    ready: bool,
}

impl CachedPod for Slim {
    fn is_ready(&self) -> bool {
        self.ready
    }
}

fn identity<'de, D: Deserializer<'de>>(metadata: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Identity {
        name: Option<String>,
        namespace: Option<String>,
        resource_version: Option<String>,
        labels: Option<BTreeMap<String, String>>,
        deletion_timestamp: Option<Time>,
    }
    let Identity { name, namespace, resource_version, labels, deletion_timestamp } =
        Identity::deserialize(metadata)?;
    Ok(ObjectMeta {
        name,
        namespace,
        resource_version,
        labels,
        deletion_timestamp,
        ..Default::default()
    })
}

fn readiness<'de, D: Deserializer<'de>>(status: D) -> Result<bool, D::Error> {
    #[derive(Deserialize)]
    struct Status<'a> {
        #[serde(borrow, default)]
        conditions: Vec<Condition<'a>>,
    }
    #[derive(Deserialize)]
    struct Condition<'a> {
        #[serde(borrow)]
        r#type: Cow<'a, str>,
        #[serde(borrow)]
        status: Cow<'a, str>,
    }
    let conditions = Status::deserialize(status)?.conditions;
    Ok(conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True"))
}
