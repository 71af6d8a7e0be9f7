use std::{any::TypeId, fmt, marker::PhantomData};

use k8s_openapi::api::core::v1::Secret;

use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

/// The fields of a resource that a reader cares about.
///
/// The store keeps views, not what the server sent, and a reader wakes only when its view of an
/// object changes. A small view therefore saves both memory and passes. Every `kube::Resource`
/// that is `PartialEq` is a view of itself.
///
/// ```
/// # use serde::{Deserialize, Serialize};
/// # use trueup::k8s_openapi::api::core::v1::Pod;
/// #[derive(Deserialize, Serialize, PartialEq)]
/// struct PodPhase {
///     status: Status,
/// }
///
/// #[derive(Deserialize, Serialize, PartialEq)]
/// struct Status {
///     phase: Option<String>,
/// }
///
/// impl trueup::View for PodPhase {
///     type Of = Pod;
/// }
/// ```
///
/// A view needs no name, labels, owners or deletion state: [`Object`](crate::Object) has them.
/// It is serialized only to name the fields that changed, for [`why`](crate::why).
pub trait View: DeserializeOwned + Serialize + PartialEq + Send + Sync + 'static {
    /// The resource that this is a view of.
    type Of: Resource;

    /// Whether the view looks at `metadata` alone. If all views of a source do, the server is
    /// asked to send nothing else.
    const METADATA_ONLY: bool = false;
}

impl<K> View for K
where
    K: Resource + DeserializeOwned + Serialize + PartialEq + Send + Sync + 'static,
{
    type Of = K;
}

/// A view of all the metadata of a `K`, and nothing else.
#[derive(Deserialize, Serialize)]
#[serde(bound = "")]
pub struct Metadata<K> {
    /// The object's metadata.
    pub metadata: ObjectMeta,
    #[serde(skip)]
    of: PhantomData<fn() -> K>,
}

impl<K: Resource + 'static> View for Metadata<K> {
    type Of = K;
    const METADATA_ONLY: bool = true;
}

impl<K> PartialEq for Metadata<K> {
    fn eq(&self, other: &Self) -> bool {
        self.metadata == other.metadata
    }
}

impl<K> fmt::Debug for Metadata<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.metadata.fmt(f)
    }
}

/// The view `V`, or why an object doesn't fit it. A read through this never fails on such an object,
/// and as a [`Root`](crate::Root) it gets passes, so its finalizers can still run.
#[derive(Clone, Debug, PartialEq)]
pub struct Lenient<V>(pub Result<V, String>);

impl<V: View> View for Lenient<V> {
    type Of = V::Of;
    const METADATA_ONLY: bool = V::METADATA_ONLY;
}

impl<'de, V: View> Deserialize<'de> for Lenient<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = serde_json::Value::deserialize(deserializer)?;
        // A decoder's message can quote the value that it stumbled on.
        let is_secret =
            object["kind"] == "Secret" || TypeId::of::<V::Of>() == TypeId::of::<Secret>();
        let explain = |error: serde_path_to_error::Error<_>| match is_secret {
            true => format!("{} doesn't fit the view", error.path()),
            false => error.to_string(),
        };
        Ok(Self(serde_path_to_error::deserialize(object).map_err(explain)))
    }
}

/// As the view, or as an empty map.
impl<V: Serialize> Serialize for Lenient<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Ok(view) => view.serialize(serializer),
            Err(_) => serde_json::Map::new().serialize(serializer),
        }
    }
}

/// A type's name without module paths, as its user would write it.
pub(crate) fn short_name<V>() -> String {
    let paths = std::any::type_name::<V>().split_inclusive(['<', ',']);
    paths.filter_map(|path| path.rsplit("::").next()).collect()
}
