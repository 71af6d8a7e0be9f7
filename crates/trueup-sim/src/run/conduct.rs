//! What each of the operator's requests is held to.

use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;
use trueup_judge::{Change, NUDGE};

use super::{
    rights::allows,
    stage::{Stage, is_compared},
};
use crate::{
    declare::Check,
    json::text,
    model::{Call, Event},
};

impl Stage {
    fn check_rights(&mut self, call: &Call, verb: &str) {
        // The runtime looks out for a missing CRD, and does without if it may not.
        let is_optional = self.test.program.is_none()
            && (verb, &*call.resource) == ("watch", "customresourcedefinitions");
        if !is_optional && self.rights.as_ref().is_some_and(|rules| !allows(rules, call, verb)) {
            let place = if call.namespace.is_empty() {
                "the cluster".into()
            } else {
                format!("the namespace {}", call.namespace)
            };
            self.fail(
                Check::Rights,
                format!("`{call}` needs the right to {verb} {} in {place}", call.full_resource()),
            );
        }
    }

    /// Checks what a request of the operator's has led to.
    pub fn check_outcome(
        &mut self,
        call: &Arc<Call>,
        code: u16,
        body: &Value,
        changes: &[Arc<Event>],
    ) {
        self.check_rights(call, &call.verb);
        if code == 201 && call.verb == "patch" {
            self.check_rights(call, "create");
        }
        if call.is_write() {
            self.record.writes.push((call.clone(), code));
        }
        let is_optional = || {
            self.optional
                .iter()
                .any(|(version, plural)| (version, plural) == (&call.api_version, &call.resource))
        };
        let why = match (code, body) {
            (404, Value::String(_)) if !call.resource.is_empty() && !is_optional() => {
                Some("no CRD serves it")
            }
            (400 | 403 | 405 | 415 | 422 | 500, status) => Some(text(&status["message"])),
            // A create that finds its object, or a delete that doesn't, has got what it wanted.
            (404, status) if call.is_write() && call.verb != "delete" => {
                Some(text(&status["message"]))
            }
            (409, status) if call.action() == "apply" => Some(text(&status["message"])),
            _ => None,
        };
        if let Some(why) = why {
            self.unrest.refused =
                Some((Instant::now(), format!("`{call}` is refused again and again: {why}")));
        }
        let is_needless = self.is_after_rest && call.subresource != "status";
        for event in changes.iter().filter(|_| is_needless) {
            // A child may rightly follow its root's annotations.
            let is_own = !self.record.applied.contains(event.stored.uid())
                && !event.object().to_string().contains(NUDGE);
            let verb = match event.stored.change {
                Change::Created => "created",
                _ if event.stored.is_leaving() => "deleted",
                _ => "rewritten",
            };
            if is_own && is_compared(event) {
                let (label, fields) = (event.stored.label(), changed_fields(event));
                self.fail(
                    Check::Rewrites,
                    format!("{label} is {verb}, though nothing has changed{fields}"),
                );
            }
        }
    }
}

/// The fields that an update has changed, to end a sentence with.
fn changed_fields(event: &Event) -> String {
    let Some(before) = event.previous.as_deref().filter(|_| !event.stored.is_leaving()) else {
        return String::new();
    };
    let paths = trueup::why::diff(before, event.object()).into_iter().map(|change| change.path);
    let paths =
        paths.filter(|path| path != "metadata.generation" && !path.contains("trueup.dev/applied"));
    match Vec::from_iter(paths).join(", ") {
        paths if paths.is_empty() => paths,
        paths => format!(": it gets a new {paths}"),
    }
}
