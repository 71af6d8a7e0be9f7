//! How a stand-in reads and writes. A write that is refused is tried again in the next round.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use crate::{
    json::{entries, is_terminating, items, labels, name, namespace, selector, set, text, uid},
    model::{Call, Server, Unmodelled},
};

pub struct Hands<'a> {
    pub server: &'a mut Server,
    gap: Option<Unmodelled>,
    wake: Option<Duration>,
}

impl<'a> Hands<'a> {
    pub fn new(server: &'a mut Server) -> Self {
        Self { server, gap: None, wake: None }
    }

    pub fn finish(self) -> Result<Option<Duration>, Unmodelled> {
        self.gap.map_or(Ok(self.wake), Err)
    }

    pub fn wake_after(&mut self, delay: Duration) {
        self.wake = Some(self.wake.map_or(delay, |wake| wake.min(delay)));
    }

    pub fn all(&self, resource: &str) -> Vec<Arc<Value>> {
        self.server.store.of(resource).map(|event| event.stored.object.clone()).collect()
    }

    /// The objects that `owner` controls, with the orphans under its selector, which it adopts.
    pub fn claim(&mut self, owner: &Value, resource: &str) -> Vec<Arc<Value>> {
        let selector = std::cell::LazyCell::new(|| selector(&owner["spec"]["selector"]));
        let mut objects = self.all(resource);
        objects.retain(|object| match controller(object) {
            _ if namespace(object) != namespace(owner) => false,
            Some(controller) => controller["uid"] == uid(owner),
            None if is_terminating(owner) || is_terminating(object) => false,
            None if selector.as_ref().is_some_and(|selector| selector.matches(&labels(object))) => {
                let owners = items(&object["metadata"]["ownerReferences"]).iter().cloned();
                let owners = Value::from_iter(owners.chain([reference(owner)]));
                self.patch(object, json!({"metadata": {"ownerReferences": owners}}));
                true
            }
            None => false,
        });
        objects
    }

    /// What tells one version of a template from another. It goes by the order in which they came, so
    /// that a random value in a template changes no name.
    pub fn revision(&mut self, owner: &Value) -> String {
        let (owner, template) =
            (format!("{}/{}", namespace(owner), name(owner)), &owner["spec"]["template"]);
        let known = self.server.templates.entry(owner.clone()).or_default();
        let position = known.iter().position(|known| known == template).unwrap_or_else(|| {
            known.push(template.clone());
            known.len() - 1
        });
        trueup::names::hash(format!("{owner} {position}"))
    }

    pub fn create(&mut self, object: Value) {
        self.send("create", "", &object, object.clone());
    }

    pub fn patch(&mut self, object: &Value, patch: Value) {
        self.send("patch", "", object, patch);
    }

    /// Writes these fields, if any differs. A zero counts as absent.
    pub fn set_status(&mut self, object: &Value, status: Value) {
        let old = &object["status"];
        if entries(&status)
            .any(|(key, value)| old[key] != *value && !(old[key].is_null() && *value == 0))
        {
            self.send("patch", "status", object, json!({"status": status}));
        }
    }

    pub fn delete(&mut self, object: &Value, policy: &str) {
        self.send("delete", "", object, json!({"propagationPolicy": policy}));
    }

    /// The object's own condition, if that says the same.
    pub fn condition(&self, object: &Value, type_: &str, holds: bool, reason: &str) -> Value {
        let status = if holds { "True" } else { "False" };
        let is_same = |old: &&Value| {
            old["type"] == type_ && old["status"] == status && text(&old["reason"]) == reason
        };
        items(&object["status"]["conditions"]).iter().find(is_same).cloned().unwrap_or_else(|| {
            json!({"type": type_, "status": status, "reason": reason, "lastTransitionTime": self.server.clock.stamp(0)})
        })
    }

    pub fn send(&mut self, verb: &str, subresource: &str, object: &Value, body: Value) {
        let Some(kind) = self.server.kinds.of(object) else { return };
        let (agent, subresource) = ("kube-controller-manager".into(), subresource.into());
        let call = Call { agent, subresource, body, ..Call::about(verb, &kind.plural, object) };
        if let Err(Unmodelled(what)) = self.server.handle(&call) {
            self.gap.get_or_insert(Unmodelled(format!("{what}, which a stand-in met in `{call}`")));
        }
    }
}

pub fn controller(object: &Value) -> Option<&Value> {
    items(&object["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true)
}

pub fn reference(owner: &Value) -> Value {
    json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner), "uid": uid(owner),
        "controller": true, "blockOwnerDeletion": true,
    })
}

/// A pod from its owner's template.
pub fn pod_of(owner: &Value) -> Value {
    let template = &owner["spec"]["template"];
    let mut metadata = json!({
        "generateName": format!("{}-", name(owner)), "namespace": namespace(owner), "ownerReferences": [reference(owner)],
    });
    for key in ["labels", "annotations", "finalizers"] {
        set(&mut metadata, key, template["metadata"][key].clone());
    }
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
}

pub fn is_active(pod: &Value) -> bool {
    !is_terminating(pod) && !["Failed", "Succeeded"].contains(&text(&pod["status"]["phase"]))
}

pub fn is_ready(pod: &Value) -> bool {
    is_active(pod) && has_condition(pod, "Ready")
}

pub fn has_condition(object: &Value, type_: &str) -> bool {
    let mut conditions = items(&object["status"]["conditions"]).iter();
    conditions.any(|condition| condition["type"] == type_ && condition["status"] == "True")
}
