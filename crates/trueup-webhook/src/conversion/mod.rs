//! Converting a custom resource among its versions, by way of one of them: the hub.

pub mod deep;
mod kept;
mod luggage;
pub mod schema;
mod unconverted;
mod unknown;

use std::{
    any::TypeId,
    panic::{AssertUnwindSafe, catch_unwind},
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, Resource, core::ApiResource};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use trueup::text::describe;

use self::{
    kept::{KEPT, Loss, Losses},
    unknown::Unknown,
};
use crate::error::BoxError;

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

/// Returns the object as its own type has it, and in the other version.
type Step = fn(&Value, &mut Unknown) -> Result<[Value; 2], String>;

/// One version, with its ways to and from the hub.
pub struct Spoke {
    pub resource: ApiResource,
    pub crd: CustomResourceDefinition,
    pub schema: Value,
    type_id: TypeId,
    to_hub: Step,
    from_hub: Step,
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
        let crd = K::crd();
        Self {
            resource: K::api_resource(),
            schema: json!(crd.spec.versions)[0]["schema"]["openAPIV3Schema"].take(),
            crd,
            type_id: TypeId::of::<K>(),
            to_hub: step::<K, Hub>,
            from_hub: step::<Hub, K>,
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

    /// As [`convert`](Self::convert), with a stand-in for an object that is stored and doesn't convert.
    pub fn convert_somehow(&self, object: Value, api_version: &str) -> Result<Value, String> {
        let is_version =
            |version: &Value| version.as_str().is_some_and(|version| self.spoke(version).is_ok());
        let object = unconverted::original(object, is_version);
        if !object["metadata"]["uid"].is_string()
            || !is_version(&object["apiVersion"])
            || !is_version(&api_version.into())
        {
            return self.convert(&object, api_version);
        }
        let converted = catch_unwind(AssertUnwindSafe(|| self.convert(&object, api_version)));
        converted.unwrap_or_else(|_| Err("its conversion panicked".into())).or_else(|why| {
            tracing::warn!(why, "an object is served with no spec");
            unconverted::stand_in(object, api_version, why)
        })
    }

    pub fn convert(&self, object: &Value, api_version: &str) -> Result<Value, String> {
        let from = self.spoke(object["apiVersion"].as_str().unwrap_or_default())?;
        let (to, hub) = (self.spoke(api_version)?, self.hub());
        let hops = [(from, hub, from.to_hub, from.from_hub), (hub, to, to.from_hub, to.to_hub)];
        let mut hops = hops
            .into_iter()
            .filter(|(a, b, ..)| a.type_id != b.type_id && from.type_id != to.type_id);
        let converted =
            hops.try_fold(object.clone(), |object, (from, to, there, back)| {
                match object.get(deep::TOO_DEEP) {
                    Some(_) => Err("it is nested too deeply".into()),
                    None => hop(object, from, to, there, back),
                }
            });
        let place =
            ["namespace", "name"].map(|key| object["metadata"][key].as_str()).into_iter().flatten();
        let place = Vec::from_iter(place).join("/");
        converted.map_err(|why| {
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

fn step<A: Version, B: Version + TryFrom<A, Error: Into<BoxError>>>(
    object: &Value,
    unknown: &mut Unknown,
) -> Result<[Value; 2], String> {
    fn failed(error: impl Into<BoxError>) -> String {
        describe(&*error.into())
    }
    // This names the field, and no position, which would differ after any change to the object.
    let tracked = |_| serde_path_to_error::deserialize(object).map_err(|error| error.to_string());
    let typed: A = unknown.noting(object).or_else(tracked)?;
    let normal = serde_json::to_value(&typed).map_err(failed)?;
    Ok([normal, serde_json::to_value(B::try_from(typed).map_err(failed)?).map_err(failed)?])
}

/// Converts to the hub or from it, and loses nothing.
fn hop(
    mut object: Value,
    from: &Spoke,
    to: &Spoke,
    there: Step,
    back: Step,
) -> Result<Value, String> {
    // To work out an apply, the server has a stored object converted without the applier's fields.
    if object["metadata"]["uid"].is_string() {
        schema::fill_required(&from.schema, &mut object);
    }
    let (mut losses, mut unknown) =
        (luggage::take::<Losses>(&mut object, KEPT).unwrap_or_default(), Unknown::default());
    let [mut typed, mut converted] = there(&object, &mut unknown)?;
    schema::drop_nulls(&to.schema, &mut converted);
    unknown.yield_to(&converted);
    let go_back = |converted: &Value| {
        let [_, mut back] = back(converted, &mut Unknown::default()).ok()?;
        back["metadata"].take();
        Some(back)
    };
    let mut returned = go_back(&converted);
    // Anyone may have written the annotation, so it must fit its type and change nothing that the
    // first version can say.
    if let Some(loss) = losses.remove(&to.resource.version) {
        loss.restore(&mut converted, |restored| {
            go_back(restored).is_some_and(|back| *returned.get_or_insert(back.clone()) == back)
        });
    }
    losses.remove(&from.resource.version);
    if let Some(mut returned) = returned {
        [&mut typed, &mut returned]
            .into_iter()
            .for_each(|side| schema::drop_nulls(&from.schema, side));
        losses.extend(
            Loss::of(&object, &typed, &returned).map(|loss| (from.resource.version.clone(), loss)),
        );
    }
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
    if !losses.is_empty() {
        luggage::put(&mut converted, KEPT, &losses);
    }
    Ok(converted)
}
