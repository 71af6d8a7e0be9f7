//! Showing a validator a write to the `scale` subresource as the update that it is.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::Deserialize;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use tokio::runtime::Handle;
use trueup::{text::describe, trim_managed_fields};

use super::{
    hook::{Admitter, Phase},
    review::Operation,
    verdict::{Verdict, allow},
    wire::{Asked, Outcome},
};
use crate::stores::Stores;

/// Gives an object in another `apiVersion`.
type Convert<'a> = &'a dyn Fn(Value, &str) -> Result<Value, String>;

/// The built-in kinds that have that subresource.
const SCALABLE: [&str; 4] = ["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"];

impl Admitter {
    pub(crate) fn validates_updates(&self) -> bool {
        self.phase == Phase::Validating && self.operations().contains(&Operation::Update)
    }

    /// For a custom resource, only its CRD can say no.
    pub(crate) fn is_for_scale(&self) -> bool {
        self.validates_updates()
            && (!self.is_built_in() || SCALABLE.contains(&&*self.resource.kind))
    }

    /// It blocks.
    pub(crate) fn judge_scale(
        &self,
        asked: Asked<'_>,
        convert: Convert<'_>,
        stores: &Arc<Stores>,
        client: &Client,
    ) -> Outcome {
        let [new, old] = match Handle::current().block_on(scaled(self, &asked, convert, client)) {
            Ok(Some(objects)) => objects.map(|object| to_raw_value(&object).ok()),
            Ok(None) => return allow().into(),
            Err(why) => return Verdict::failure(500, why).into(),
        };
        let kind = GroupVersionKind::gvk(
            &self.resource.group,
            &self.resource.version,
            &self.resource.kind,
        );
        self.judge(
            &Asked { kind, object: new.as_deref(), old_object: old.as_deref(), ..asked },
            stores,
        )
    }
}

/// The object after the write and before it. `None` if the hook doesn't select it.
async fn scaled(
    admitter: &Admitter,
    asked: &Asked<'_>,
    convert: Convert<'_>,
    client: &Client,
) -> Result<Option<[Value; 2]>, String> {
    let failed = |error: &dyn std::error::Error| {
        format!("cannot read what is being scaled: {}", describe(error))
    };
    // Each version has its own place for the number, so the edit is made in the one that was scaled.
    let ApiResource { group, version, api_version, kind, plural } = &admitter.resource;
    let version = asked.resource.as_ref().map_or(version, |scaled| &scaled.version);
    let resource =
        &ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
    let objects = match &*asked.namespace {
        "" => Api::<DynamicObject>::all_with(client.clone(), resource),
        namespace => Api::namespaced_with(client.clone(), namespace, resource),
    };
    let request =
        kube::core::Request::new(objects.resource_url()).get(&asked.name, &Default::default());
    let text = client
        .request_text(request.map_err(|error| failed(&error))?)
        .await
        .map_err(|error| failed(&error))?;
    let old: Value = serde_json::from_slice(&trim_managed_fields(text.as_bytes()))
        .map_err(|error| failed(&error))?;
    if !admitter
        .options
        .objects
        .matches(&BTreeMap::deserialize(&old["metadata"]["labels"]).unwrap_or_default())
    {
        return Ok(None);
    }
    let mut path = ".spec.replicas".to_owned();
    if !admitter.is_built_in() {
        let name = format!("{}.{}", resource.plural, resource.group);
        let crd = Api::<CustomResourceDefinition>::all(client.clone()).get(&name).await;
        let mut versions = crd.map_err(|error| failed(&error))?.spec.versions;
        versions.retain(|version| version.name == resource.version);
        let scale = versions.into_iter().find_map(|version| version.subresources?.scale);
        path = scale.map_or(path, |scale| scale.spec_replicas_path);
    }
    let scale: Value = serde_json::from_str(asked.object.map_or("", RawValue::get))
        .map_err(|error| failed(&error))?;
    let (mut new, replicas) = (old.clone(), json!(scale["spec"]["replicas"].as_i64().unwrap_or(0)));
    let change =
        path.trim_start_matches('.').rsplit('.').fold(replicas, |value, key| json!({key: value}));
    json_patch::merge(&mut new, &change);
    Ok(Some([convert(new, api_version)?, convert(old, api_version)?]))
}
