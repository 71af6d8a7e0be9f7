//! A view as a controller's root.

use std::{borrow::Cow, fmt, ops::Deref};

use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::{Value, json, value::RawValue};

use super::view::View;

/// A root that is seen through the view `V`, to which it derefs.
///
/// Its key is woken by a change to the view or to the metadata, and not by the rest. The status is
/// kept too, out of sight, so that the controller can write its share of it.
///
/// ```
/// # use std::sync::Arc;
/// # use trueup::{Action, Context, Controller, Error, Root, View, k8s_openapi::api::core::v1::Node};
/// #[derive(serde::Deserialize, serde::Serialize, PartialEq)]
/// struct Spec {
///     spec: serde_json::Value,
/// }
///
/// impl View for Spec {
///     type Of = Node;
/// }
///
/// async fn reconcile(node: Arc<Root<Spec>>, cx: Context<Root<Spec>>) -> Result<Action, Error> {
///     println!("{} has the taints {}", cx.key(), node.spec["taints"]);
///     Ok(Action::await_change())
/// }
///
/// let controller = Controller::new(reconcile);
/// ```
pub struct Root<V> {
    /// The root's metadata. Of `managedFields`, only the status's entries are kept.
    pub metadata: ObjectMeta,
    view: V,
    status: Box<RawValue>,
}

impl<V> Deref for Root<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.view
    }
}

impl<V: View> Resource for Root<V> {
    type DynamicType = <V::Of as Resource>::DynamicType;
    type Scope = <V::Of as Resource>::Scope;

    fn kind(of: &Self::DynamicType) -> Cow<'_, str> {
        V::Of::kind(of)
    }

    fn group(of: &Self::DynamicType) -> Cow<'_, str> {
        V::Of::group(of)
    }

    fn version(of: &Self::DynamicType) -> Cow<'_, str> {
        V::Of::version(of)
    }

    fn plural(of: &Self::DynamicType) -> Cow<'_, str> {
        V::Of::plural(of)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Every record has the uid, the labels, the owners and whether it is terminating.
impl<V: PartialEq> PartialEq for Root<V> {
    fn eq(&self, other: &Self) -> bool {
        let (a, b) = (&self.metadata, &other.metadata);
        self.view == other.view
            && (a.generation, &a.annotations, &a.finalizers)
                == (b.generation, &b.annotations, &b.finalizers)
    }
}

impl<'de, V: View> Deserialize<'de> for Root<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(deserializer)?;
        let decode = || {
            let mut metadata = ObjectMeta::deserialize(&object["metadata"])?;
            if let Some(entries) = &mut metadata.managed_fields {
                entries.retain(|entry| entry.subresource.as_deref() == Some("status"));
            }
            let status = serde_json::value::to_raw_value(&object["status"])?;
            Ok(Self { metadata, view: V::deserialize(&object)?, status })
        };
        decode().map_err(de::Error::custom::<serde_json::Error>)
    }
}

impl<V: Serialize> Serialize for Root<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let view = serde_json::to_value(&self.view).map_err(ser::Error::custom)?;
        let mut object = if view.is_object() { view } else { json!({}) };
        (object["metadata"], object["status"]) = (json!(self.metadata), json!(self.status));
        object.serialize(serializer)
    }
}

impl<V: fmt::Debug> fmt::Debug for Root<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.metadata.name;
        f.debug_struct("Root").field("name", name).field("view", &self.view).finish_non_exhaustive()
    }
}
