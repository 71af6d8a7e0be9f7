//! Saying that a root is paused.

use std::sync::atomic::Ordering;

use serde_json::json;

use crate::{AnyContext, Error, engine::PAUSED};

const CONDITION: &str = "Paused";
/// It tells the runtime's condition from one that a reconciler sets.
const REASON: &str = "ReconcilingPaused";

impl AnyContext {
    pub(super) async fn report_pause(&self) -> Result<(), Error> {
        // `Reconciled` stays as the last real pass left it.
        self.pass.has_set_status.store(true, Ordering::Relaxed);
        let message = self.pause_message();
        if self.pass.root.terminating {
            let release = self.pass.command("finalizers");
            let message =
                format!("{message}. To delete it with no clean-up, run `{release} --release`");
            self.warning("Paused", &message).await;
        }
        if self.current_condition(CONDITION)?.is_none_or(|found| found["status"] != "True") {
            self.event("Paused", &message).await;
            let condition = self.condition(CONDITION, true, REASON, &message);
            self.put_condition(CONDITION, Some(json!(condition))).await?;
        }
        Ok(())
    }

    pub(super) async fn end_pause(&self) -> Result<(), Error> {
        // Most roots have no status to look in.
        let mut writers = self.root.meta().managed_fields.iter().flatten();
        if writers.any(|entry| entry.subresource.as_deref() == Some("status"))
            && self
                .current_condition(CONDITION)?
                .is_some_and(|found| found["message"] == self.pause_message())
        {
            self.put_condition(CONDITION, None).await?;
        }
        Ok(())
    }

    /// It names the controller, since another's rule may say otherwise.
    fn pause_message(&self) -> String {
        format!(
            "the controller {} neither reconciles it nor cleans up, by its own rule or the annotation {PAUSED}",
            self.pass.declaration.name
        )
    }
}
