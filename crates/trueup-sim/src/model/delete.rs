//! Deletes: preconditions, grace periods, finalizers and propagation.

use std::sync::Arc;

use serde_json::{Value, json};
use trueup_judge::Change;

use super::{
    call::Call,
    kinds::Kind,
    list::{page_of, parse},
    refusal::{Cause, Refusal, Result, created, success},
    select::Selection,
    state::{Reply, Server},
};
use crate::json::{finalizers, is_terminating, items, name, namespace, number, set, text, uid};

pub const ORPHAN: &str = "orphan";
pub const FOREGROUND: &str = "foregroundDeletion";

impl Server {
    pub(super) fn delete(&mut self, kind: &Arc<Kind>, call: &Call) -> Result<Reply> {
        let options = options(call)?;
        let old = self.named(kind, call)?;
        for key in ["uid", "resourceVersion"] {
            if options["preconditions"]
                .get(key)
                .is_some_and(|wanted| !wanted.is_null() && *wanted != old["metadata"][key])
            {
                return Err(Refusal::conflict(
                    &kind.resource,
                    &call.name,
                    &format!("Precondition failed: {key}"),
                ));
            }
        }
        self.review(kind, call, Some(&old), None)?;
        let mut new = Value::clone(&old);
        let grace = match kind.builtin() {
            "CustomResourceDefinition" => return Err(Refusal::unmodelled("the deletion of a CRD")),
            "Namespace" => return self.delete_namespace(kind, call, new),
            "Pod" => match grace_period(&old, &options) {
                None => return Ok((200, old)),
                grace => grace,
            },
            _ => None,
        };
        set(
            &mut new["metadata"],
            "finalizers",
            propagating(kind, &old, text(&options["propagationPolicy"])),
        );
        let is_held = !finalizers(&new).is_empty() || grace.is_some_and(|seconds| seconds > 0);
        if is_held || grace.is_some() && old["metadata"]["deletionGracePeriodSeconds"] != 0 {
            self.mark(&mut new, grace.unwrap_or(0));
            let marked = if new == *old {
                old
            } else {
                self.save(kind, call, Change::Modified, new.clone())
            };
            if is_held {
                return Ok((200, marked));
            }
        } else if new != *old && options["preconditions"]["resourceVersion"].is_string() {
            // The server loses track of the version when it drops the collector's finalizer.
            return Err(Refusal::conflict(
                &kind.resource,
                &call.name,
                "Precondition failed: resourceVersion",
            ));
        } else {
            new = Value::clone(&old);
        }
        let gone = self.save(kind, call, Change::Deleted, new);
        let mut details = json!({"name": call.name, "kind": *kind.plural, "uid": uid(&gone)});
        set(&mut details, "group", Some(kind.group()).filter(|group| !group.is_empty()));
        let status = success("details", details);
        Ok((200, if answers_with_object(kind) { gone } else { status.into() }))
    }

    pub(super) fn delete_all(&mut self, kind: &Arc<Kind>, call: &Call) -> Result<Reply> {
        let (selection, version) = (Selection::new(kind, call)?, self.store.version());
        let objects = self.store.of(&kind.resource).map(|event| event.stored.object.clone());
        let objects = Vec::from_iter(objects.filter(|object| selection.covers(object)));
        for object in &objects {
            let (namespace, name) = (namespace(object).into(), name(object).into());
            self.delete(kind, &Call { namespace, name, ..call.clone() })?;
        }
        page_of(kind, call, json!({"resourceVersion": version.to_string()}), objects.iter())
    }

    pub(super) fn evict(&mut self, kind: &Arc<Kind>, call: &Call) -> Result<Reply> {
        self.open_namespace(&call.namespace)?;
        if self
            .store
            .of("poddisruptionbudgets.policy")
            .any(|budget| budget.stored.namespace() == call.namespace)
        {
            return Err(Refusal::unmodelled("an eviction beside a PodDisruptionBudget"));
        }
        self.delete(kind, &Call { body: call.body["deleteOptions"].clone(), ..call.clone() })?;
        Ok((201, created().into()))
    }

    fn delete_namespace(
        &mut self,
        kind: &Arc<Kind>,
        call: &Call,
        mut namespace: Value,
    ) -> Result<Reply> {
        if ["default", "kube-public", "kube-system"].contains(&call.name.as_str()) {
            return Err(Refusal::new(403, "Forbidden", "this namespace may not be deleted"));
        }
        if is_terminating(&namespace) {
            return Ok((200, namespace.into()));
        }
        namespace["metadata"]["deletionTimestamp"] = self.clock.stamp(0);
        namespace["status"]["phase"] = "Terminating".into();
        Ok((200, self.save(kind, call, Change::Modified, namespace)))
    }

    fn mark(&self, object: &mut Value, grace: i64) {
        let metadata = &mut object["metadata"];
        let generation = number(&metadata["generation"]);
        if metadata["deletionTimestamp"].is_null() && generation > 0 {
            metadata["generation"] = (generation + 1).into();
        }
        if metadata["deletionGracePeriodSeconds"] != grace {
            metadata["deletionTimestamp"] = self.clock.stamp(grace);
            metadata["deletionGracePeriodSeconds"] = grace.into();
        }
    }
}

/// From the body, or if there is none, from the query.
fn options(call: &Call) -> Result<Value> {
    let options = match &call.body {
        Value::Null => json!({
            "gracePeriodSeconds": parse(call, "gracePeriodSeconds")?,
            "propagationPolicy": call.query.get("propagationPolicy"),
        }),
        Value::Object(_) => call.body.clone(),
        _ => return Err(Refusal::bad_request("the options are not an object")),
    };
    if !options["orphanDependents"].is_null() {
        return Err(Refusal::unmodelled("orphanDependents"));
    }
    if !["", "Background", "Foreground", "Orphan"].contains(&text(&options["propagationPolicy"])) {
        return Err(Refusal::invalid(
            "DeleteOptions",
            "",
            &[Cause::new("propagationPolicy", "Unsupported value")],
        ));
    }
    Ok(options)
}

/// `None` if the pod is already terminating, and the request doesn't hurry it.
fn grace_period(pod: &Value, options: &Value) -> Option<i64> {
    let asked =
        options["gracePeriodSeconds"].as_i64().map(|seconds| if seconds < 0 { 1 } else { seconds });
    match pod["metadata"]["deletionGracePeriodSeconds"].as_i64() {
        Some(0) => Some(0),
        Some(running) => asked.filter(|asked| *asked < running),
        None if pod["spec"]["nodeName"].is_null() => Some(0),
        None if ["Failed", "Succeeded"].contains(&text(&pod["status"]["phase"])) => Some(0),
        None => asked.or(pod["spec"]["terminationGracePeriodSeconds"].as_i64()),
    }
}

/// The object's finalizers, with the garbage collector's as the policy has them.
fn propagating(kind: &Kind, object: &Value, policy: &str) -> Vec<Value> {
    let had = items(&object["metadata"]["finalizers"]);
    let wanted = match policy {
        "Orphan" => Some(ORPHAN),
        "Foreground" => Some(FOREGROUND),
        "Background" => None,
        _ => (had.iter().map(text).find(|name| [ORPHAN, FOREGROUND].contains(name))).or([
            "Job",
            "ReplicationController",
        ]
        .contains(&kind.builtin())
        .then_some(ORPHAN)),
    };
    let is_kept =
        |name: &&Value| ![ORPHAN, FOREGROUND].contains(&text(name)) || Some(text(name)) == wanted;
    let added = wanted.filter(|wanted| !had.iter().any(|name| name == wanted));
    had.iter().filter(is_kept).cloned().chain(added.map(Into::into)).collect()
}

fn answers_with_object(kind: &Kind) -> bool {
    const KINDS: &str = "CSIDriver CSINode PersistentVolume PersistentVolumeClaim Pod PodTemplate ResourceQuota \
        Service ServiceAccount StorageClass VolumeAttachment";
    KINDS.split(' ').any(|name| name == kind.builtin())
}
