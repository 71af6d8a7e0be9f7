//! The configurations and CRDs whose `caBundle` the operator looks after.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::{
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{Serving, Webhooks, admission::Phase};

pub const FIELD_MANAGER: &str = "trueup-webhook";

pub struct Target {
    pub resource: ApiResource,
    pub name: String,
}

/// A target as it was read.
pub struct Seen<'a> {
    pub target: &'a Target,
    version: String,
    /// The path and the content of each bundle through which our Service is called.
    bundles: Vec<(String, Vec<u8>)>,
    /// The operations that give our Service the name that it has now.
    renames: Vec<Value>,
}

impl Target {
    pub fn all(webhooks: &Webhooks, service: &str) -> Vec<Self> {
        let configurations = [
            (Phase::Mutating, ApiResource::erase::<MutatingWebhookConfiguration>(&())),
            (Phase::Validating, ApiResource::erase::<ValidatingWebhookConfiguration>(&())),
        ];
        let configurations = configurations
            .into_iter()
            .filter(|(phase, _)| webhooks.hooks.iter().any(|hook| hook.admitter.phase == *phase))
            .map(|(_, resource)| Self { resource, name: service.into() });
        let crds = webhooks.conversions.iter().map(|conversion| Self {
            resource: ApiResource::erase::<CustomResourceDefinition>(&()),
            name: conversion.hub().crd.name_any(),
        });
        configurations.chain(crds).collect()
    }

    pub fn api(&self, client: &Client) -> Api<DynamicObject> {
        Api::all_with(client.clone(), &self.resource)
    }

    /// One that is missing has no bundles.
    pub async fn read(&self, client: &Client, serving: &Serving) -> kube::Result<Seen<'_>> {
        let found = self.api(client).get_opt(&self.name).await?;
        let (version, object) =
            found.map(|found| (found.resource_version(), found.data)).unwrap_or_default();
        let hooks = (0..object["webhooks"].as_array().map_or(0, Vec::len))
            .map(|n| format!("/webhooks/{n}"));
        let mut renames = Vec::new();
        let bundles = hooks.chain(["/spec/conversion/webhook".into()]).filter_map(|hook| {
            let config = &object.pointer(&hook)?["clientConfig"];
            let name = config["service"]["name"].as_str()?;
            let is_ours = (name == serving.service || Some(name) == serving.printed.as_deref())
                && config["service"]["namespace"] == serving.namespace;
            if is_ours && name != serving.service {
                let path = format!("{hook}/clientConfig/service/name");
                renames.push(json!({"op": "replace", "path": path, "value": serving.service}));
            }
            let bundle =
                config["caBundle"].as_str().and_then(|bundle| BASE64_STANDARD.decode(bundle).ok());
            is_ours.then(|| (format!("{hook}/clientConfig/caBundle"), bundle.unwrap_or_default()))
        });
        let bundles = bundles.collect();
        Ok(Seen { target: self, version: version.unwrap_or_default(), bundles, renames })
    }
}

impl Seen<'_> {
    /// Each in PEM.
    pub fn authorities(&self) -> impl Iterator<Item = String> {
        let blocks =
            self.bundles.iter().flat_map(|(_, bundle)| pem::parse_many(bundle).unwrap_or_default());
        let form = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        blocks
            .filter(|block| block.tag() == "CERTIFICATE")
            .map(move |block| pem::encode_config(&block, form))
    }

    pub fn trusts(&self, authority: &str) -> bool {
        self.bundles.iter().all(|(_, bundle)| String::from_utf8_lossy(bundle).contains(authority))
    }

    /// Sets the bundles, if they differ and the object is still as it was read.
    pub async fn set(&self, client: &Client, bundle: &str) -> kube::Result<()> {
        if self.renames.is_empty()
            && self.bundles.iter().all(|(_, present)| present == bundle.as_bytes())
        {
            return Ok(());
        }
        let guard =
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": self.version});
        let sets = self.bundles.iter().map(
            |(path, _)| json!({"op": "add", "path": path, "value": BASE64_STANDARD.encode(bundle)}),
        );
        let patch = serde_json::from_value(Value::from_iter(
            [guard].into_iter().chain(sets).chain(self.renames.clone()),
        ))
        .map_err(kube::Error::SerdeError)?;
        let params =
            PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        self.target
            .api(client)
            .patch_metadata(&self.target.name, &params, &Patch::Json::<()>(patch))
            .await
            .map(drop)
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the {} {}", self.resource.kind, self.name)
    }
}
