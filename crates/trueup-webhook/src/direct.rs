//! Calling the handlers as an API server would, for the simulator. It is not part of the stable API.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    api::authentication::v1::UserInfo,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::core::GroupVersionKind;
use serde::Deserialize;
use serde_json::{Value, json, value::to_raw_value};

pub use crate::admission::Phase;
use crate::{
    Error, Operation, Webhooks,
    admission::{Admitter, Asked},
    manifests::SYSTEM_NAMESPACE,
    stores::Stores,
    webhooks::Named,
};

/// A write to an object itself, or one to a subresource that a validator takes for that.
#[derive(Debug)]
pub struct Write<'a> {
    /// `None` for a delete.
    pub new: Option<&'a mut Value>,
    /// `None` for a create.
    pub old: Option<&'a Value>,
    /// The namespace that the object is in, or that it is.
    pub namespace: Option<&'a Value>,
    /// The sender's name.
    pub user: &'a str,
    /// Whether nothing is to be stored.
    pub dry_run: bool,
}

/// Why a write doesn't go on.
#[derive(Debug)]
pub enum Stopped {
    /// With this `Status`.
    Denied(Value),
    /// The webhook of this name read a store.
    NeedsStore(String),
}

/// Puts every converted version among `crds`, once the declarations are found sound.
pub fn install(webhooks: &Webhooks, crds: &mut Vec<CustomResourceDefinition>) -> Result<(), Error> {
    webhooks.check()?;
    webhooks.conversions.iter().for_each(|conversion| _ = conversion.install(crds));
    Ok(())
}

/// Whether a conversion of this kind is declared.
pub fn converts(webhooks: &Webhooks, group: &str, kind: &str) -> bool {
    webhooks.conversions.iter().any(|conversion| conversion.is_of(group, kind))
}

/// The object in another version.
pub fn convert(webhooks: &Webhooks, object: Value, api_version: &str) -> Result<Value, String> {
    webhooks.conversion(&object)?.convert(&object, api_version)
}

/// Runs one phase's handlers, in order. It returns whether one changed the object.
pub fn admit(webhooks: &Webhooks, phase: Phase, mut write: Write<'_>) -> Result<bool, Stopped> {
    let mut has_changed = false;
    for hook in webhooks.hooks.iter().filter(|hook| hook.admitter.phase == phase) {
        if write.reaches(&hook.admitter) {
            has_changed |= write.call(webhooks, hook)?;
        }
    }
    Ok(has_changed)
}

impl Write<'_> {
    fn operation(&self) -> Operation {
        match (&self.new, self.old) {
            (None, _) => Operation::Delete,
            (_, None) => Operation::Create,
            _ => Operation::Update,
        }
    }

    fn objects(&self) -> [Option<&Value>; 2] {
        [self.new.as_deref(), self.old]
    }

    fn object(&self) -> &Value {
        self.new.as_deref().or(self.old).unwrap_or(&Value::Null)
    }

    fn reaches(&self, admitter: &Admitter) -> bool {
        let labels = |object: &Value| {
            BTreeMap::deserialize(&object["metadata"]["labels"]).unwrap_or_default()
        };
        let (options, api_version) = (&admitter.options, text(&self.object()["apiVersion"]));
        let is_watched = |namespace: &Value| {
            let is_spared =
                admitter.is_built_in() && namespace["metadata"]["name"] == SYSTEM_NAMESPACE;
            !is_spared && options.namespaces.matches(&labels(namespace))
        };
        self.object()["kind"] == admitter.resource.kind
            && api_version.split_once('/').map_or("", |(group, _)| group) == admitter.resource.group
            && admitter.operations().contains(&self.operation())
            && self
                .objects()
                .into_iter()
                .flatten()
                .any(|object| options.objects.matches(&labels(object)))
            && self.namespace.is_none_or(is_watched)
    }

    fn call(
        &mut self,
        webhooks: &Webhooks,
        Named { name, admitter, .. }: &Named,
    ) -> Result<bool, Stopped> {
        let in_version =
            |object: Value, api_version: &str| match object["apiVersion"] == api_version {
                true => Ok(object),
                false => convert(webhooks, object, api_version)
                    .map_err(|why| denied(name, json!({"code": 500, "message": why}))),
            };
        let resource = &admitter.resource;
        let [new, old] = self.objects().map(|object| {
            object.map(|object| in_version(object.clone(), &resource.api_version)).transpose()
        });
        let (new, old, metadata) = (new?, old?, &self.object()["metadata"]);
        let [raw_new, raw_old] = [&new, &old].map(|object| to_raw_value(object.as_ref()?).ok());
        let asked = Asked {
            resource: None,
            uid: String::new(),
            kind: GroupVersionKind::gvk(&resource.group, &resource.version, &resource.kind),
            operation: self.operation(),
            name: text(&metadata["name"]).into(),
            namespace: text(&metadata["namespace"]).into(),
            user_info: UserInfo { username: Some(self.user.into()), ..UserInfo::default() },
            dry_run: Some(self.dry_run),
            options: None,
            object: raw_new.as_deref(),
            old_object: raw_old.as_deref(),
        };
        let stores = Arc::new(Stores::default());
        let outcome = admitter.judge(&asked, &stores);
        if stores.was_missed() {
            return Err(Stopped::NeedsStore(name.clone()));
        }
        let patch =
            json_patch::Patch::deserialize(json!(outcome.patch)).expect("it is a JSON patch");
        let mut response = admitter.response(&asked.subject(), outcome);
        if response["allowed"] != true {
            return Err(denied(name, response["status"].take()));
        }
        let Some((mut patched, sent)) =
            new.zip(self.new.as_deref_mut()).filter(|_| !patch.is_empty())
        else {
            return Ok(false);
        };
        json_patch::patch(&mut patched, &patch).expect("it was made for this object");
        *sent = in_version(patched, text(&sent["apiVersion"]))?;
        Ok(true)
    }
}

fn denied(webhook: &str, mut status: Value) -> Stopped {
    let message =
        format!("admission webhook {webhook:?} denied the request: {}", text(&status["message"]));
    json_patch::merge(
        &mut status,
        &json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "message": message}),
    );
    Stopped::Denied(status)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
