//! One child, as `apply` is to send it.

use kube::{Resource, api::ObjectMeta, core::Request};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::applied::{Applied, HASH_ANNOTATION};
use crate::{Context, Error, View, managed, names};

pub struct Manifest {
    pub collection: Request,
    pub namespace: Option<String>,
    pub name: String,
    hash: String,
    /// The fields that an apply makes ours.
    fields: Value,
    /// Those, and the object's identity.
    pub body: Value,
}

impl Manifest {
    pub fn new<K, T>(cx: &Context<K>, manifest: impl Serialize) -> Result<Self, Error>
    where
        K: View<Of = K> + Resource,
        T: Resource<DynamicType = (), Scope: 'static>,
    {
        let mut fields: Map<String, Value> =
            serde_json::from_value(serde_json::to_value(manifest)?)?;
        fields.retain(|field, _| !matches!(field.as_str(), "apiVersion" | "kind" | "status"));
        let given =
            ObjectMeta::deserialize(fields.remove("metadata").unwrap_or_else(|| json!({})))?;
        let name = given
            .name
            .filter(|name| !name.is_empty())
            .ok_or_else(|| Error::child::<T>("", "needs a name"))?;
        let namespace = cx.home_of::<T>(&name, given.namespace.as_deref())?;
        // An empty collection would make every apply to a custom resource a new version.
        let metadata = ObjectMeta {
            labels: given.labels.filter(|labels| !labels.is_empty()),
            annotations: given.annotations.filter(|annotations| !annotations.is_empty()),
            finalizers: given.finalizers.filter(|finalizers| !finalizers.is_empty()),
            owner_references: Some(vec![cx.owner_reference()]),
            ..ObjectMeta::default()
        };
        fields.insert("metadata".into(), serde_json::to_value(metadata)?);
        let mut fields = Value::Object(fields);
        fields.sort_all_objects();
        let hash = names::hash(fields.to_string());
        fields["metadata"]["annotations"][HASH_ANNOTATION] = hash.as_str().into();

        let mut body = fields.clone();
        body["apiVersion"] = T::api_version(&()).into();
        body["kind"] = T::kind(&()).into();
        body["metadata"]["name"] = name.as_str().into();
        let collection = Request::new(T::url_path(&(), namespace.as_deref()));
        Ok(Self { collection, namespace, name, hash, fields, body })
    }

    pub fn is_met_by<T>(&self, child: &Applied<T>) -> bool {
        child.last.as_ref().is_some_and(|last| {
            last.hash.as_ref() == Some(&self.hash)
                && managed::covers(last.fields.as_ref(), &self.fields)
        })
    }
}
