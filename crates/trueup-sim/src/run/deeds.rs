//! What the test itself does to the cluster.

use std::sync::Arc;

use serde_json::{Value, json};
use trueup_judge::NUDGE;

use super::{
    record::Role,
    stage::{Stage, is_compared},
};
use crate::{
    declare::{Check, Deed},
    json::{is_terminating, take, text, uid},
    model::{APPLY, Call, Event},
};

impl Stage {
    /// Does an apply or a delete, and checks nothing. Anything else is only noted, since it takes a task.
    pub fn play(&mut self, deed: &Deed) {
        let step = if self.step == 0 { "given".into() } else { format!("step {}", self.step) };
        self.note(Role::Step, "", format!("{step}: {deed}"));
        let before = self.cluster.server.store.version();
        let outcome = match deed {
            Deed::Apply(object) => self.apply(object),
            Deed::Delete(object) => self.call("delete", object).and_then(|call| {
                let body = json!({"propagationPolicy": "Background"});
                self.cluster.server.insist(&Call { body, ..call }).map(drop)
            }),
            Deed::Upheave(..) | Deed::Act(..) => Ok(()),
        };
        outcome.unwrap_or_else(|why| self.fail(Check::Setup, why));
        let changes = self.cluster.server.store.since(before).to_vec();
        self.note_requests(&changes);
    }

    pub fn nudge(&mut self) {
        let patch =
            json!({"metadata": {"annotations": {NUDGE: self.progress.struck.len().to_string()}}});
        let is_nudged = |event: &&Arc<Event>| {
            self.record.applied.contains(event.stored.uid())
                && is_compared(event)
                && !is_terminating(event.object())
        };
        let mut roots = Vec::from_iter(self.cluster.server.store.all().filter(is_nudged).cloned());
        // If there are custom resources, the rest are most likely only read.
        if roots.iter().any(|event| event.kind.custom.is_some()) {
            roots.retain(|event| event.kind.custom.is_some());
        }
        for event in roots {
            let call = Call {
                body: patch.clone(),
                agent: "nudge".into(),
                ..Call::about("patch", &event.kind.plural, event.object())
            };
            // If the model can't take this write, the object just isn't nudged.
            _ = self.cluster.server.insist(&call);
        }
        self.check_changes();
    }

    fn apply(&mut self, object: &Value) -> Result<(), String> {
        let mut call =
            Call { media: APPLY.into(), body: object.clone(), ..self.call("patch", object)? };
        call.query
            .extend([("fieldManager".into(), "test".into()), ("force".into(), "true".into())]);
        // The object may be a copy from a real cluster, or have children that name its uid.
        if let Some(metadata) = call.body.get_mut("metadata") {
            self.cluster.server.chosen_uid = take(metadata, "uid").as_str().map(Into::into);
            for key in [
                "creationTimestamp",
                "deletionTimestamp",
                "generation",
                "managedFields",
                "resourceVersion",
            ] {
                take(metadata, key);
            }
        }
        let stored = self.cluster.server.insist(&call);
        self.cluster.server.chosen_uid = None;
        let stored = stored?;
        self.record.applied.insert(uid(&stored).into());
        let has_status =
            self.cluster.server.kinds.of(object).is_some_and(|kind| kind.has("status"));
        if has_status && !object["status"].is_null() {
            self.cluster.server.insist(&Call { subresource: "status".into(), ..call })?;
        }
        Ok(())
    }

    pub fn call(&self, verb: &str, object: &Value) -> Result<Call, String> {
        let [api_version, name] = ["apiVersion", "kind"].map(|key| text(&object[key]));
        let unknown = || {
            format!("the kind {name:?} of {api_version:?} isn't served: give its CRD to `Sim::crd`")
        };
        let kind = self.cluster.server.kinds.of(object).ok_or_else(unknown)?;
        let mut call = Call::about(verb, &kind.plural, object);
        call.namespace = match (kind.namespaced, call.namespace.as_str()) {
            (false, _) => String::new(),
            (true, "") => "default".into(),
            (true, _) => call.namespace,
        };
        if call.name.is_empty() { Err(format!("a {name} in a step has no name")) } else { Ok(call) }
    }
}
