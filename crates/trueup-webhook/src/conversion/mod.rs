//! Converting a custom resource among its versions, by way of one of them: the hub.

pub mod schema;
mod unknown;

use std::any::{Any, TypeId};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, Resource, core::ApiResource};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use trueup::for_webhooks::describe;

use self::unknown::Unknown;
use crate::{decode::decode, error::BoxError};

/// One version of a custom resource, as `#[derive(CustomResource)]` makes it.
pub trait Version:
    CustomResourceExt + Resource<DynamicType = ()> + DeserializeOwned + Serialize + 'static
{
}

impl<K> Version for K where
    K: CustomResourceExt + Resource<DynamicType = ()> + DeserializeOwned + Serialize + 'static
{
}

/// All the versions of one kind.
pub struct Conversion {
    /// The hub is the first.
    pub versions: Vec<Spoke>,
}

type AnyHub = Box<dyn Any>;

/// One version, with its ways to and from the hub.
pub struct Spoke {
    pub resource: ApiResource,
    pub crd: CustomResourceDefinition,
    pub schema: Value,
    type_id: TypeId,
    to_hub: fn(&Value, &mut Unknown) -> Result<AnyHub, String>,
    from_hub: fn(AnyHub) -> Result<Value, String>,
    /// Decodes and encodes, and so gives the form that a conversion into this version has.
    #[cfg(feature = "round-trips")]
    pub normalize: fn(&Value) -> serde_json::Result<Value>,
}

impl Spoke {
    pub fn hub<Hub: Version>() -> Self {
        Self::new::<Hub, Hub>()
    }

    pub fn new<K, Hub>() -> Self
    where
        K: Version + TryFrom<Hub, Error: Into<BoxError>>,
        Hub: Version + TryFrom<K, Error: Into<BoxError>>,
    {
        fn failed(error: impl Into<BoxError>) -> String {
            describe(&*error.into())
        }
        let crd = K::crd();
        Self {
            resource: K::api_resource(),
            schema: json!(crd.spec.versions)[0]["schema"]["openAPIV3Schema"].take(),
            crd,
            type_id: TypeId::of::<K>(),
            to_hub: |object, unknown| {
                let typed = unknown.noting(object).or_else(|_| decode::<K>(&object.to_string()))?;
                Ok(Box::new(Hub::try_from(typed).map_err(failed)?))
            },
            from_hub: |hub| {
                let hub = *hub.downcast::<Hub>().expect("a kind has one hub");
                serde_json::to_value(K::try_from(hub).map_err(failed)?).map_err(failed)
            },
            #[cfg(feature = "round-trips")]
            normalize: |object| serde_json::to_value(K::deserialize(object)?),
        }
    }
}

impl Conversion {
    pub fn hub(&self) -> &Spoke {
        &self.versions[0]
    }

    pub fn is_of(&self, group: &str, kind: &str) -> bool {
        self.hub().resource.group == group && self.hub().resource.kind == kind
    }

    pub fn add(&mut self, spoke: Spoke, hub: &Spoke) -> Result<(), String> {
        let (ours, (theirs, spec)) = (self.hub(), (&spoke.resource, &spoke.crd.spec));
        let why = if hub.type_id != ours.type_id {
            format!("its versions already convert by way of {}", ours.resource.version)
        } else if spoke.crd.metadata.name != ours.crd.metadata.name
            || spec.scope != ours.crd.spec.scope
            || theirs.kind != ours.resource.kind
        {
            "their groups, kinds, plurals and scopes must be the same".into()
        } else if self.spoke(&theirs.api_version).is_ok() {
            "that version is there already".into()
        } else {
            self.versions.push(spoke);
            return Ok(());
        };
        let (kind, version, hub) = (&theirs.kind, &theirs.version, &hub.resource);
        Err(format!("{kind} {version} can't convert by way of {} {}: {why}", hub.kind, hub.version))
    }

    pub fn convert(&self, object: Value, api_version: &str) -> Result<Value, String> {
        let from = self.spoke(object["apiVersion"].as_str().unwrap_or_default())?;
        let to = self.spoke(api_version)?;
        if from.type_id == to.type_id {
            return Ok(object);
        }
        let place =
            ["namespace", "name"].map(|key| object["metadata"][key].as_str()).into_iter().flatten();
        let place = Vec::from_iter(place).join("/");
        convert(object, from, to).map_err(|why| {
            let (kind, from, to) =
                (&from.resource.kind, &from.resource.version, &to.resource.version);
            format!("cannot convert {kind} {place} from {from} to {to}: {why}")
        })
    }

    /// Puts every version in the kind's CRD, which is added if it is missing. A version that is there
    /// stays as it is, and so does the choice of which is stored.
    pub fn install<'a>(
        &self,
        crds: &'a mut Vec<CustomResourceDefinition>,
    ) -> &'a mut CustomResourceDefinition {
        let position =
            crds.iter().position(|crd| crd.metadata.name == self.hub().crd.metadata.name);
        let position = position.unwrap_or_else(|| {
            crds.push(self.hub().crd.clone());
            crds.len() - 1
        });
        let versions = &mut crds[position].spec.versions;
        for version in self.versions.iter().flat_map(|spoke| &spoke.crd.spec.versions) {
            if versions.iter().all(|known| known.name != version.name) {
                versions.push(version.clone());
                versions.last_mut().expect("just added").storage = false;
            }
        }
        &mut crds[position]
    }

    pub fn spoke(&self, api_version: &str) -> Result<&Spoke, String> {
        let found = self.versions.iter().find(|spoke| spoke.resource.api_version == api_version);
        found.ok_or_else(|| {
            format!(
                "no conversion of {} knows the version {api_version:?}",
                self.hub().resource.kind
            )
        })
    }
}

fn convert(mut object: Value, from: &Spoke, to: &Spoke) -> Result<Value, String> {
    // To work out an apply, the server has a stored object converted without the applier's fields.
    if object["metadata"]["uid"].is_string() {
        schema::fill_required(&from.schema, &mut object);
    }
    let mut unknown = Unknown::default();
    let mut converted = (to.from_hub)((from.to_hub)(&object, &mut unknown)?)?;
    schema::drop_nulls(&to.schema, &mut converted);
    unknown.carry(&object, &mut converted);

    // The server takes only the labels and annotations, and would lose them without a word.
    let (mut metadata, made) = (object["metadata"].take(), converted["metadata"].take());
    if ["name", "namespace", "uid"].iter().any(|key| metadata[key] != made[key]) {
        return Err("the conversion must keep the object's metadata".into());
    }
    if let Some(metadata) = metadata.as_object_mut() {
        for key in ["labels", "annotations"] {
            match made.get(key) {
                Some(value) => metadata.insert(key.into(), value.clone()),
                None => metadata.remove(key),
            };
        }
    }
    converted["metadata"] = if metadata.is_null() { made } else { metadata };
    Ok(converted)
}
