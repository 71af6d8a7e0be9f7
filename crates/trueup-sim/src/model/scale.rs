//! The scale subresource.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    call::{APPLY, Call},
    kinds::Kind,
    refusal::{Cause, Refusal, Result},
    schema::Schema,
    state::{Reply, Server},
    write::{check_patch_type, patched},
};
use crate::json::{self, at, number, set, text};

impl Server {
    pub(super) fn scale(&mut self, kind: &Arc<Kind>, call: &Call) -> Result<Reply> {
        let old = self.named(kind, call)?;
        let [replicas, ..] = paths(kind);
        let wanted = match call.verb.as_str() {
            _ if at(&old, replicas).is_null() => {
                return Err(Refusal::unmodelled("the scale of an object with no replicas"));
            }
            "get" => return Ok((200, scale_of(kind, &old).into())),
            "patch" if call.media == APPLY => {
                return Err(Refusal::unmodelled("an apply to the scale"));
            }
            "patch" => {
                // A Scale has no lists, so a strategic patch needs to know nothing of it.
                let schema = kind.custom.is_none().then(Schema::default);
                check_patch_type(call, schema.as_ref())?;
                patched(
                    &Call { media: call.media.replace("strategic-", ""), ..call.clone() },
                    None,
                    &scale_of(kind, &old),
                )?
            }
            _ => call.body.clone(),
        };
        let count = match &wanted["spec"]["replicas"] {
            Value::Null => 0,
            count => count
                .as_i64()
                .ok_or_else(|| Refusal::unmodelled("a scale to what isn't a number"))?,
        };
        if count < 0 {
            let cause = Cause::new("spec.replicas", "Invalid value: must not be negative");
            return Err(Refusal::invalid("Scale", &call.name, &[cause]));
        }
        let mut new = Value::clone(&old);
        let path = replicas.trim_start_matches('.').rsplit('.');
        json_patch::merge(&mut new, &path.fold(json!(count), |value, key| json!({key: value})));
        set(&mut new["metadata"], "resourceVersion", wanted["metadata"]["resourceVersion"].clone());
        let (code, stored) =
            self.replace(kind, &Call { body: wanted, ..call.clone() }, &old, new)?;
        Ok((code, scale_of(kind, &stored).into()))
    }
}

/// Those of the wanted replicas, the present ones, and the selector.
fn paths(kind: &Kind) -> [&str; 3] {
    match &kind.custom {
        None => ["spec.replicas", "status.replicas", "spec.selector"],
        Some(version) => ["specReplicasPath", "statusReplicasPath", "labelSelectorPath"]
            .map(|key| text(&version["subresources"]["scale"][key])),
    }
}

fn scale_of(kind: &Kind, object: &Value) -> Value {
    let [wanted, present, selector] = paths(kind).map(|path| at(object, path));
    let mut scale = json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {}, "status": {"replicas": number(present)}});
    for key in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        set(&mut scale["metadata"], key, object["metadata"][key].clone());
    }
    set(&mut scale["spec"], "replicas", wanted.as_i64().filter(|count| *count != 0));
    let labels = match kind.builtin() {
        "" => None,
        "ReplicationController" => json::selector(&json!({"matchLabels": selector})),
        _ => json::selector(selector),
    };
    let spelled = labels.map(|labels| labels.to_string());
    set(&mut scale["status"], "selector", spelled.as_deref().or(selector.as_str()));
    scale
}
