//! Reading the object that a request has.

use serde_json::Value;

use crate::{
    json::{fill, items, items_mut, name, namespace, set, take},
    model::{
        call::{Call, JSON},
        decode::decode,
        kinds::Kind,
        refusal::{Cause, Refusal, Result},
    },
};

pub fn sent(call: &Call) -> Result<Value> {
    match call.media.as_str() {
        JSON => Ok(call.body.clone()),
        other => Err(Refusal::unmodelled(format!("a body in {other}"))),
    }
}

fn is_misshapen(object: &Value) -> bool {
    !object.is_object() || !(object["metadata"].is_object() || object["metadata"].is_null())
}

/// Checks that an object is what the path says, and fills in what it leaves to the path.
pub fn addressed(kind: &Kind, call: &Call, mut object: Value) -> Result<Value> {
    if is_misshapen(&object) {
        return Err(Refusal::bad_request("the body is not an object with metadata"));
    }
    for (key, expected) in [("apiVersion", &kind.api_version), ("kind", &kind.kind)] {
        if kind.custom.is_none() {
            fill(&mut object, key, expected.as_str());
        }
        if object[key] != expected.as_str() {
            return Err(Refusal::bad_request(format!("the {key} in the data is not {expected}")));
        }
    }
    if !call.name.is_empty() && name(&object) != call.name {
        return Err(Refusal::bad_request(
            "the name of the object does not match the name on the URL",
        ));
    }
    if kind.namespaced && !["", &call.namespace].contains(&namespace(&object)) {
        return Err(Refusal::bad_request(
            "the namespace of the object does not match that of the request",
        ));
    }
    fill(&mut object, "metadata", serde_json::json!({}));
    set(&mut object["metadata"], "namespace", kind.namespaced.then_some(call.namespace.as_str()));
    Ok(object)
}

pub fn decode_sent(kind: &Kind, call: &Call, object: &mut Value) -> Result<()> {
    let strict = call.parameter("fieldValidation") == "Strict";
    let is_bare =
        items(&object["spec"]["volumeClaimTemplates"]).iter().any(|claim| claim["kind"].is_null());
    decode(kind, object, strict).map_err(|why| match call.verb.as_str() {
        "patch" => {
            Refusal::invalid("", "", &[Cause::new("patch", format!("Invalid value: {why}"))])
        }
        _ => {
            Refusal::bad_request(format!("the object cannot be handled as a {}: {why}", kind.kind))
        }
    })?;
    // Claim templates get their kind only after ownership is settled, so leaving it out is a change.
    if is_bare && kind.builtin() == "StatefulSet" {
        items_mut(&mut object["spec"], "volumeClaimTemplates")
            .iter_mut()
            .for_each(|claim| _ = take(claim, "kind"));
    }
    Ok(())
}

/// Keeps a write to the object itself from changing its status. With no `old`, that is taken out.
pub fn keep_status(kind: &Kind, call: &Call, old: &Value, new: &mut Value) {
    let is_new_node = old.is_null() && kind.builtin() == "Node";
    if kind.has("status") && call.subresource != "status" && !is_new_node {
        set(new, "status", old["status"].clone());
    }
}

/// Keeps a write to the status from changing the rest. Most built-in kinds let it edit metadata.
pub fn keep_rest(kind: &Kind, old: &Value, new: &mut Value) {
    if kind.custom.is_some() {
        let status = std::mem::replace(new, old.clone())["status"].take();
        return set(new, "status", status);
    }
    set(new, "spec", old["spec"].clone());
    for key in kind.metadata_kept_from_status() {
        set(&mut new["metadata"], key, old["metadata"][key].clone());
    }
}
