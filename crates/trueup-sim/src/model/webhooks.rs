//! Calling the webhooks that a test declares.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;

use super::{
    call::Call,
    decode::decode,
    handlers::Admission,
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
        if self.admit(true, kind, call, old, Some(new))? {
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
        self.admit(false, kind, call, old, new.as_deref_mut())?;
        let Some((webhooks, new)) = kind.converter.as_ref().zip(new) else { return Ok(()) };
        // On a real server, such an object would be served with no spec in that version.
        for version in self.kinds.all().filter(|other| other.resource == kind.resource) {
            guarded(|| webhooks.convert(new.clone(), &version.api_version))?.map_err(|why| {
                Refusal::unmodelled(format!("objects that don't convert ({why})"))
            })?;
        }
        Ok(())
    }

    fn admit(
        &self,
        is_mutating: bool,
        kind: &Kind,
        call: &Call,
        old: Option<&Value>,
        new: Option<&mut Value>,
    ) -> Result<bool> {
        let is_admitted = match &*call.subresource {
            "scale" | "resize" => !is_mutating,
            other => other.is_empty(),
        };
        let webhooks = self.kinds.webhooks.as_ref().filter(|_| is_admitted);
        let Some((webhooks, object)) = webhooks.zip(new.as_deref().or(old)) else {
            return Ok(false);
        };
        let itself = (kind.builtin() == "Namespace").then(|| object.clone());
        let home = self.store.get("namespaces", "", namespace(object)).map(|event| event.object());
        let namespace = itself.as_ref().or(home);
        guarded(|| webhooks.admit(Admission { is_mutating, call, old, new, namespace }))?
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
