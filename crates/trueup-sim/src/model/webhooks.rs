//! Calling the webhooks that a test declares.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;
use trueup_webhook::direct::{self, Phase, Stopped, Write};

use super::{
    call::Call,
    decode::decode,
    kinds::Kind,
    refusal::{Refusal, Result},
    state::Server,
};
use crate::json::namespace;

impl Server {
    /// It comes after ownership is settled, so what a mutation adds has no manager.
    pub(super) fn mutate(
        &self,
        kind: &Kind,
        call: &Call,
        old: Option<&Value>,
        new: &mut Value,
    ) -> Result<()> {
        if self.admit(Phase::Mutating, kind, call, old, Some(new))? {
            decode(kind, new, false).map_err(|why| Refusal::new(500, "InternalError", why))?;
        }
        Ok(())
    }

    /// The last check of a write. With no `new`, it is a delete.
    pub(super) fn review(
        &self,
        kind: &Kind,
        call: &Call,
        old: Option<&Value>,
        mut new: Option<&mut Value>,
    ) -> Result<()> {
        self.admit(Phase::Validating, kind, call, old, new.as_deref_mut())?;
        let Some((webhooks, new)) = kind.converter.as_ref().zip(new) else { return Ok(()) };
        // On a real server, such an object would be served with no spec in that version.
        for version in self.kinds.all().filter(|other| other.resource == kind.resource) {
            guarded(|| direct::convert(webhooks, new.clone(), &version.api_version))?.map_err(
                |why| Refusal::unmodelled(format!("objects that don't convert ({why})")),
            )?;
        }
        Ok(())
    }

    fn admit(
        &self,
        phase: Phase,
        kind: &Kind,
        call: &Call,
        old: Option<&Value>,
        new: Option<&mut Value>,
    ) -> Result<bool> {
        let is_admitted = match &*call.subresource {
            "scale" | "resize" => phase == Phase::Validating,
            other => other.is_empty(),
        };
        let Some(object) = new.as_deref().or(old).filter(|_| is_admitted) else {
            return Ok(false);
        };
        let itself = (kind.builtin() == "Namespace").then(|| object.clone());
        let home = self.store.get("namespaces", "", namespace(object)).map(|event| event.object());
        let write = Write {
            new,
            old,
            namespace: itself.as_ref().or(home),
            user: &call.agent,
            dry_run: call.is_dry_run(),
        };
        guarded(|| direct::admit(&self.kinds.webhooks, phase, write))?.map_err(|stopped| {
            match stopped {
                Stopped::Denied(status) => Refusal::Status(status),
                Stopped::NeedsStore(name) => {
                    Refusal::unmodelled(format!("stores, which the webhook {name} reads"))
                }
            }
        })
    }
}

/// The run's panic hook has kept the panic, which fails the test.
fn guarded<T>(handler: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(handler)).map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(panic.downcast_ref().copied()).unwrap_or_default();
        Refusal::new(500, "", format!("a webhook's handler panicked: {message}"))
    })
}
