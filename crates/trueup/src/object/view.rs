use std::{fmt, marker::PhantomData};

use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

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

/// A type's name without module paths, as its user would write it.
pub(crate) fn short_name<V>() -> String {
    let paths = std::any::type_name::<V>().split_inclusive(['<', ',']);
    paths.filter_map(|path| path.rsplit("::").next()).collect()
}
