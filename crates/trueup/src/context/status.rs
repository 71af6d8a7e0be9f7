//! The root's status and conditions.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{
    Resource,
    api::{Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::as_json_patch;
use crate::{
    Action, Context, Error, View,
    driver::Repeatable,
    engine::{Receipt, Version},
};

/// The API server's limit on a condition's message.
const LONGEST_MESSAGE: usize = 32_768;
const SECOND_LOOK: Duration = Duration::from_secs(60);

/// A root as JSON, split by what a status write changes.
pub(super) struct Halves {
    status: Value,
    rest: Value,
}

/// One operation of a JSON patch.
#[derive(Debug, Serialize)]
struct Operation<T> {
    op: &'static str,
    path: &'static str,
    value: T,
}

impl<K: View<Of = K> + Resource> Context<K> {
    /// Replaces the root's whole status, unless it is equal already or the root is gone.
    ///
    /// It never fails with a conflict, so it erases fields that others have written to the status.
    /// It is the one change that doesn't wake the key.
    pub async fn set_status(&self, status: impl Serialize) -> Result<(), Error> {
        self.write_status(serde_json::to_value(status)?).await
    }

    async fn write_status(&self, mut status: Value) -> Result<(), Error> {
        remove_nulls(&mut status);
        let Some(root) = self.current_root()? else { return Ok(()) };
        let changed = (!Arc::ptr_eq(&root, &self.root)).then(|| Halves::of(&*root)).transpose()?;
        let before = changed.as_ref().map_or_else(|| self.halves(), Ok)?;
        if before.status == status {
            return Ok(());
        }

        // A custom resource's status ignores a uid in any other kind of patch.
        let patch = Patch::Merge((
            Operation { op: "test", path: "/metadata/uid", value: &root.meta().uid },
            Operation { op: "add", path: "/status", value: status },
        ));
        let request = self.roots().patch_subresource(
            "status",
            self.key().name(),
            &PatchParams::default(),
            &patch,
        );
        let request = request.map(as_json_patch).map(Repeatable::mark);
        let reply: K = match self.send(request).await {
            Err(error) if error.code().is_some() && self.current_root()?.is_none() => return Ok(()),
            reply => reply?,
        };

        // The reply may be the store's first sight of someone else's edit, which must wake the key.
        if Halves::of(&reply)?.rest == before.rest
            && let Some(Ok(version)) = reply.meta().resource_version.as_deref().map(Version::parse)
        {
            let pass = &self.pass;
            pass.shared.with(|engine| {
                engine.wrote(pass.id, pass.root.uid.clone(), Receipt::Status { version })
            });
        }
        Ok(())
    }

    /// Ends a pass in the standard way. Sets `status`, with `observedGeneration`, `conditions` and
    /// a `Reconciled` condition that carries the error of `outcome`, which is also a Warning.
    ///
    /// `status` must serialize as a map, and those two of its fields are overwritten. For a failure
    /// of your own, see [`Error::transient`] and [`Error::permanent`].
    ///
    /// Returns `outcome`, except that an error which isn't [transient](Error::is_transient) is not
    /// retried with backoff: the key waits for a change, or for a minute in case a policy changes.
    pub async fn conclude(
        &self,
        outcome: Result<Action, Error>,
        status: impl Serialize,
        conditions: impl IntoIterator<Item = Condition>,
    ) -> Result<Action, Error> {
        let failure = outcome.as_ref().err().map(|error| (reason_of(error), error.to_string()));
        let reconciled = match &failure {
            Some((reason, message)) => self.condition("Reconciled", false, reason, message),
            None => self.condition("Reconciled", true, "Succeeded", ""),
        };
        let mut status = match serde_json::to_value(status)? {
            Value::Object(fields) => fields,
            other => Map::deserialize(other)?,
        };
        status.insert("observedGeneration".into(), json!(self.root.meta().generation));
        status.insert(
            "conditions".into(),
            json!(Vec::from_iter(conditions.into_iter().chain([reconciled]))),
        );
        let written = self.write_status(status.into()).await;
        if let Some((reason, message)) = &failure {
            self.warning(reason, message).await;
        }
        match outcome {
            Err(error) if error.is_transient() => Err(error),
            outcome => {
                written.map(|()| outcome.unwrap_or(Action { after: Some(SECOND_LOOK), firm: true }))
            }
        }
    }

    /// A condition for the root's status, at the root's generation. `holds` is a `bool`, or `None`
    /// for Unknown.
    ///
    /// It keeps the transition time of the root's condition of this type if that has the same
    /// truth, so an unchanged condition makes an equal status.
    pub fn condition(
        &self,
        type_: &str,
        holds: impl Into<Option<bool>>,
        reason: &str,
        message: &str,
    ) -> Condition {
        let status = holds.into().map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let root_status = self.halves().map_or(&Value::Null, |halves| &halves.status);
        let mut conditions = root_status["conditions"].as_array().into_iter().flatten();
        let current = conditions
            .find(|condition| condition["type"] == type_ && condition["status"] == status);
        let since =
            current.and_then(|condition| Time::deserialize(&condition["lastTransitionTime"]).ok());
        Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: message[..message.floor_char_boundary(LONGEST_MESSAGE)].into(),
            observed_generation: self.root.meta().generation,
            last_transition_time: since.unwrap_or_else(|| Time(self.now())),
        }
    }

    fn halves(&self) -> Result<&Halves, Error> {
        if let Some(halves) = self.scratch.halves.get() {
            return Ok(halves);
        }
        let halves = Halves::of(&*self.root)?;
        Ok(self.scratch.halves.get_or_init(|| halves))
    }
}

impl Halves {
    fn of(root: &impl Serialize) -> Result<Self, Error> {
        let mut rest = serde_json::to_value(root)?;
        let mut status = take_status(&mut rest);
        remove_nulls(&mut status);
        Ok(Self { status, rest })
    }
}

fn reason_of(error: &Error) -> &'static str {
    match error {
        Error::Custom { reason, .. } => reason,
        Error::Refused(_) => "Refused",
        Error::InDoubt { .. } => "InDoubt",
        Error::Child { .. } => "ChildBlocked",
        Error::Unreadable { .. } => "Unreadable",
        Error::Selector(_) | Error::Json(_) => "InvalidSpec",
        _ => "Failed",
    }
}

/// Removes all that a status write changes, and returns the status.
fn take_status(object: &mut Value) -> Value {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("resourceVersion");
        metadata.remove("managedFields");
    }
    object.as_object_mut().and_then(|object| object.remove("status")).unwrap_or_default()
}

/// The server stores a null field as no field.
fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, value| {
            remove_nulls(value);
            !value.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}
