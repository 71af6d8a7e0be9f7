//! A pod's binding to a node.

use std::sync::Arc;

use serde_json::{Value, json};
use trueup_judge::Change;

use super::{
    call::Call,
    kinds::Kind,
    refusal::{Refusal, Result, created},
    state::{Reply, Server},
};
use crate::json::{is_terminating, items, text};

impl Server {
    /// It passes no validation, and has no manager.
    pub(super) fn bind(&mut self, kind: &Arc<Kind>, call: &Call) -> Result<Reply> {
        self.open_namespace(&call.namespace)?;
        let mut pod = Arc::unwrap_or_clone(self.named(kind, call)?);
        if is_terminating(&pod) || pod["spec"]["nodeName"].is_string() {
            return Err(Refusal::conflict(
                "pods/binding",
                &call.name,
                "it is bound, or being deleted",
            ));
        }
        pod["spec"]["nodeName"] = text(&call.body["target"]["name"]).into();
        let others = items(&pod["status"]["conditions"])
            .iter()
            .filter(|other| other["type"] != "PodScheduled");
        let scheduled = json!({"type": "PodScheduled", "status": "True", "lastProbeTime": null, "lastTransitionTime": self.clock.stamp(0)});
        pod["status"]["conditions"] = Value::from_iter(others.cloned().chain([scheduled]));
        self.save(kind, call, Change::Modified, pod);
        Ok((201, created().into()))
    }
}
