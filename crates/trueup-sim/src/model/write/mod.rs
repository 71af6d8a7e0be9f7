//! Creates, updates and patches.

mod admit;
mod patches;
mod prepare;
mod save;
mod sent;

use std::sync::Arc;

use serde_json::{Value, json};

pub use self::patches::{check_patch_type, patched};
use self::sent::{addressed, decode_sent, keep_status, sent};
use super::{
    call::{APPLY, Call},
    decode::{check_types, decode},
    kinds::Kind,
    ownership::{Managers, Writer},
    refusal::{Cause, Refusal, Result},
    state::{Reply, Server},
};
use crate::json::{entries, take, text, uid};

impl Server {
    pub(super) fn create(&mut self, kind: &Arc<Kind>, call: &Call) -> Result<Reply> {
        let mut object = addressed(kind, call, sent(call)?)?;
        let mut managers = Managers::from_json(&take(&mut object["metadata"], "managedFields"));
        keep_status(kind, call, &Value::Null, &mut object);
        decode_sent(kind, call, &mut object)?;
        managers.update(&self.writer(kind, call), None, &object);
        self.insert(kind, call, object, managers)
    }

    pub(super) fn update(&mut self, kind: &Arc<Kind>, call: &Call) -> Result<Reply> {
        let object = addressed(kind, call, sent(call)?)?;
        // What doesn't decode is refused before its object is looked for.
        decode_sent(kind, call, &mut object.clone())?;
        let old = match self.named(kind, call) {
            Err(_) if creates_on_update(kind) && !uid(&object).is_empty() => {
                return Err(Refusal::conflict(
                    &kind.resource,
                    &call.name,
                    "Precondition failed: UID",
                ));
            }
            Err(_) if creates_on_update(kind) => {
                return Err(Refusal::unmodelled("an update that creates"));
            }
            old => old?,
        };
        if !["", uid(&old)].contains(&uid(&object)) {
            return Err(Refusal::conflict(&kind.resource, &call.name, "Precondition failed: UID"));
        }
        if version(&object).is_empty() && needs_version(kind) {
            let cause = Cause::new(
                "metadata.resourceVersion",
                "Invalid value: must be specified for an update",
            );
            return Err(Refusal::invalid(&kind.plural, &call.name, &[cause]));
        }
        self.replace(kind, call, &old, object)
    }

    pub(super) fn patch(&mut self, kind: &Arc<Kind>, call: &Call) -> Result<Reply> {
        let wrong_option = match call.media == APPLY {
            true => (!call.query.contains_key("fieldManager"))
                .then_some(("fieldManager", "Required value")),
            false => {
                call.query.contains_key("force").then_some(("force", "Forbidden: it is for apply"))
            }
        };
        if let Some((option, message)) = wrong_option {
            return Err(Refusal::invalid("PatchOptions", "", &[Cause::new(option, message)]));
        }
        if call.media == APPLY {
            return self.apply(kind, call);
        }
        let schema = kind.custom.is_none().then_some(&*kind.schema);
        check_patch_type(call, schema)?;
        let old = self.named(kind, call)?;
        let object = addressed(kind, call, patched(call, schema, &old)?)?;
        self.replace(kind, call, &old, object)
    }

    /// Stores `new` in place of `old`, for any write but an apply.
    pub(super) fn replace(
        &mut self,
        kind: &Arc<Kind>,
        call: &Call,
        old: &Arc<Value>,
        mut new: Value,
    ) -> Result<Reply> {
        let given = take(&mut new["metadata"], "managedFields");
        let (live, before) = without_managers(old);
        let is_given = given.is_array()
            && call.subresource.is_empty()
            && given != old["metadata"]["managedFields"];
        let mut managers = if is_given { Managers::from_json(&given) } else { before.clone() };
        let expected = version(&new).to_owned();
        keep_status(kind, call, &live, &mut new);
        decode_sent(kind, call, &mut new)?;
        check_version(kind, call, &expected, old)?;
        save::keep_identity(&live, &mut new);
        managers.update(&self.writer(kind, call), Some(&live), &new);
        // The server gives up on an object's managers if it can't make sense of the object.
        if kind.custom.is_some() && check_types(&kind.schema, &new).is_err() {
            managers = Managers::default();
        }
        let is_restamped = managers.differ(&before);
        self.overwrite(kind, call, [old, &live], new, managers, is_restamped)
    }

    fn apply(&mut self, kind: &Arc<Kind>, call: &Call) -> Result<Reply> {
        if call.body.is_string() {
            return Err(Refusal::unmodelled("an apply in YAML that isn't JSON"));
        }
        if call.body["apiVersion"].is_null() || call.body["kind"].is_null() {
            return Err(Refusal::bad_request("an apply needs its apiVersion and kind"));
        }
        let old = match self.named(kind, call) {
            Err(_) if call.subresource.is_empty() => None,
            Err(_) if creates_on_update(kind) => {
                return Err(Refusal::unmodelled("an apply to a status that creates"));
            }
            old => Some(old?),
        };
        let mut config = call.body.clone();
        if old.is_some() && config["metadata"]["name"].is_null() {
            json_patch::merge(&mut config, &json!({"metadata": {"name": call.name}}));
        }
        let mut config = addressed(kind, call, config)?;
        if !take(&mut config["metadata"], "managedFields").is_null() {
            return Err(Refusal::bad_request("metadata.managedFields must be nil"));
        }
        let expected = version(&config).to_owned();
        // Applying an empty collection to a custom resource's metadata makes a new version each second.
        let is_hollow = |(_, value): (_, &Value)| [json!([]), json!({})].contains(value);
        let is_hollow = kind.custom.is_some() && entries(&config["metadata"]).any(is_hollow);

        let (live, before) = old.as_deref().map(without_managers).unzip();
        let mut managers = before.clone().unwrap_or_default();
        let mut new = managers.apply(&self.writer(kind, call), live.as_ref(), &config)?;
        keep_status(kind, call, live.as_ref().unwrap_or(&Value::Null), &mut new);
        decode(kind, &mut new, false)
            .map_err(|why| Refusal::new(500, "", format!("failed to convert new object: {why}")))?;
        let (Some(old), Some(live), Some(before)) = (old, live, before) else {
            if !uid(&new).is_empty() {
                return Err(Refusal::conflict(
                    &kind.resource,
                    &call.name,
                    "uid mismatch: no existing object was found",
                ));
            }
            if !call.is_dry_run() {
                take(&mut new["metadata"], "resourceVersion");
            }
            return self.insert(kind, call, new, managers);
        };
        check_version(kind, call, &expected, &old)?;
        save::keep_identity(&live, &mut new);
        let is_restamped = managers.differ(&before)
            || is_hollow && managers.clone().into_json() != old["metadata"]["managedFields"];
        self.overwrite(kind, call, [&old, &live], new, managers, is_restamped)
    }

    fn writer<'a>(&self, kind: &'a Kind, call: &'a Call) -> Writer<'a> {
        Writer { kind, call, time: self.clock.stamp(0) }
    }
}

fn without_managers(object: &Value) -> (Value, Managers) {
    let metadata = entries(&object["metadata"]).filter(|(key, _)| *key != "managedFields");
    let rest = entries(object).filter(|(key, _)| *key != "metadata");
    let mut bare = Value::from_iter(rest.map(|(key, value)| (key, value.clone())));
    bare["metadata"] = metadata.map(|(key, value)| (key, value.clone())).collect();
    (bare, Managers::from_json(&object["metadata"]["managedFields"]))
}

fn version(object: &Value) -> &str {
    text(&object["metadata"]["resourceVersion"])
}

fn check_version(kind: &Kind, call: &Call, expected: &str, old: &Value) -> Result<()> {
    let why = "the object has been modified; please apply your changes to the latest version and try again";
    let is_current = ["", "0", version(old)].contains(&expected);
    is_current.then_some(()).ok_or_else(|| Refusal::conflict(&kind.resource, &call.name, why))
}

fn needs_version(kind: &Kind) -> bool {
    ["", "CustomResourceDefinition", "CSIDriver", "Lease", "PodDisruptionBudget", "RuntimeClass"]
        .contains(&kind.builtin())
        || kind.group() == "admissionregistration.k8s.io"
}

fn creates_on_update(kind: &Kind) -> bool {
    ["Endpoints", "Event", "Lease", "LimitRange", "Service"].contains(&kind.builtin())
        || kind.group() == "rbac.authorization.k8s.io"
}
