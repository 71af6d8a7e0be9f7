//! Writing the root's status.

use std::sync::{Arc, atomic::Ordering};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{
    api::{Patch, PatchParams},
    core::request,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    own::{Amended, OwnStatus},
    patch::StatusPatch,
    snapshot,
    snapshot::{Snapshot, remove_nulls},
};
use crate::pass::AnyRoot;
use crate::{
    Action, Error,
    cluster::Repeatable,
    engine::Receipt,
    object::{Raw, Version},
    pass::{AnyContext, Built, Failing, Pass},
};

/// How many times one call merges its share into a status that keeps changing under it.
const MERGES: u32 = 6;

/// Remembered of a root whose type doesn't show its status exactly, so that it must be read.
#[derive(Default)]
struct Inexact;

/// What must be as it was for a status write to succeed, besides the root's uid.
#[derive(Clone, Copy)]
pub enum Guard<'a> {
    Status(&'a Value),
    Version(&'a Value),
}

impl AnyContext {
    /// Makes `status` this controller's part of the root's status. It must serialize as a map, whose
    /// `conditions` go by type.
    ///
    /// Fields and conditions that this controller set before and doesn't now are removed, and those
    /// of other writers stay. Nothing is written if that changes nothing, or if the root is gone.
    /// It doesn't wake the key. [`conclude`](Self::conclude) also says how the pass went.
    pub async fn set_status(&self, status: impl Serialize) -> Result<(), Error> {
        let mut fields = fields_of(status)?;
        let conditions = fields.remove("conditions").map(Vec::deserialize).transpose()?;
        self.set_share(fields, conditions.unwrap_or_default(), None).await
    }

    /// Merges `fields` and `conditions` into the root's status at once, and leaves the rest as it is.
    /// `fields` must serialize as a map, in which a null removes a field. Conditions go by type.
    ///
    /// Call it as often as you like, also in mid-pass. It doesn't wake the key, loses nothing that
    /// others write, and can't land on a successor of the root. What it sets stays until it is set
    /// again: [`conclude`](Self::conclude) doesn't remove it.
    pub async fn merge_status(
        &self,
        fields: impl Serialize,
        conditions: impl IntoIterator<Item = Condition>,
    ) -> Result<(), Error> {
        let fields = Option::<Map<_, _>>::deserialize(serde_json::to_value(fields)?)?;
        let conditions = conditions.into_iter().map(|condition| json!(condition)).collect();
        let part = StatusPatch::new(fields.unwrap_or_default(), conditions);
        self.scratch.has_merged_status.store(true, Ordering::Relaxed);
        self.amend_status(|root| part.onto(&self.pass, root)).await
    }

    /// Ends a pass in the standard way. Sets the fields of `status`, with `observedGeneration`,
    /// `conditions` and a `Reconciled` condition that carries the error of `outcome`, which is also
    /// a Warning. `status` must serialize as a map. For a failure of your own, see
    /// [`Error::transient`] and [`Error::permanent`].
    ///
    /// Fields and conditions that this controller set before and doesn't now are removed, and those
    /// of other writers stay. A root's controllers share `Reconciled`, which is False while any fails.
    ///
    /// A pass that fails before it gets here has its error put in `Reconciled` all the same, so `?`
    /// is safe anywhere. If passes fail so for five seconds, this controller's conditions that are
    /// True become Unknown.
    ///
    /// Returns `outcome`, or for an error that isn't [transient](Error::is_transient), the wait that
    /// follows such an error.
    pub async fn conclude(
        &self,
        outcome: Result<Action, Error>,
        status: impl Serialize,
        conditions: impl IntoIterator<Item = Condition>,
    ) -> Result<Action, Error> {
        if let Err(Error::Rebuilding { .. } | Error::Terminating) = outcome {
            return outcome;
        }
        let mut fields = fields_of(status)?;
        fields.insert("observedGeneration".into(), json!(self.root.meta().generation));
        let conditions = Vec::from_iter(conditions.into_iter().map(|condition| json!(condition)));
        if let Ok(Action { after: Some(delay), .. }) = outcome {
            self.wake_after(delay);
        }
        let written = self.set_share(fields, conditions, Some(&outcome)).await;
        match outcome {
            Err(error) if error.is_transient() => Err(error),
            outcome => written.map(|()| outcome.unwrap_or(Action::FAILED)),
        }
    }

    async fn set_share(
        &self,
        fields: Map<String, Value>,
        conditions: Vec<Value>,
        outcome: Option<&Result<Action, Error>>,
    ) -> Result<(), Error> {
        let (pass, concludes) = (&*self.pass, outcome.is_some());
        pass.declaration.status_words.learn(&fields, &conditions, concludes);
        let error = outcome.and_then(|outcome| outcome.as_ref().err());
        // If the last pass failed after this point, only the end of this one can say that it is over.
        let late = pass.memory.peek(|failing: &mut Failing| failing.late.clone()).flatten();
        let is_final = late.is_none();
        let failure = error.map(|error| (error.reason(), error.to_string())).or(late);
        let (generation, parts) = (self.root.meta().generation, Some((fields, conditions)));
        let own = OwnStatus { pass, generation, failure, parts, concludes };
        let written = self.amend_status(|root| own.onto(root)).await;
        pass.has_set_status.store(is_final && written.is_ok(), Ordering::Relaxed);
        if is_final && written.is_ok() {
            pass.memory.peek(Failing::restart);
        }
        pass.has_told_failure.store(error.is_some() && written.is_ok(), Ordering::Relaxed);
        if let Some((reason, message)) = own.failure.as_ref().filter(|_| error.is_some()) {
            self.warning(reason, message).await;
        }
        written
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
        let root = match self.scratch.has_merged_status.load(Ordering::Relaxed) {
            true => self.current_snapshot().ok().flatten(),
            false => self.snapshot().ok(),
        };
        let generation = self.root.meta().generation;
        snapshot::condition(
            root.as_deref(),
            self.now(),
            generation,
            type_,
            holds.into(),
            reason,
            message,
        )
    }

    /// Amends the status: as the store shows it, or if that is wrong, as the server does.
    pub(crate) async fn amend_status(
        &self,
        amend: impl Fn(&Snapshot) -> Amended,
    ) -> Result<(), Error> {
        let memory = &self.pass.memory;
        let (mut asks, mut result) = (memory.peek(|Inexact| ()).is_some(), Ok(()));
        let mut refuted = None;
        for _ in 0..MERGES {
            let Some(stored) = self.current_snapshot()? else { return Ok(()) };
            let mut amended = amend(&stored);
            if amended.status == stored.status && result.is_ok() {
                return Ok(());
            }
            let mut live = None;
            if asks {
                let Some(root) = self.pass.fetch_root().await? else {
                    return Ok(());
                };
                let live = live.insert(Snapshot::new(root));
                if refuted.as_ref() == Some(&live.version) {
                    memory.with(|Inexact| ());
                }
                amended = amend(live);
                if amended.status == live.status {
                    return Ok(());
                }
            }
            if matches!(result, Err(Error::InDoubt { .. })) {
                break;
            }
            let guard = live
                .as_ref()
                .map_or(Guard::Status(&stored.status), |live| Guard::Version(&live.version));
            let request = self.pass.status_patch(guard, &amended.status, amended.manager);
            let is_level = live.as_ref().is_none_or(|live| live.version == stored.version);
            result = self.write_status(request, Some(&*stored).filter(|_| is_level)).await;
            match &result {
                Err(error) if is_failed_test(error) => refuted = Some(stored.version.clone()),
                Err(Error::InDoubt { .. }) => {}
                _ => return result,
            }
            asks = true;
        }
        result.map_err(|error| match is_failed_test(&error) {
            true => {
                Error::transient("Conflict", "the status keeps changing while it is being written")
            }
            false => error,
        })
    }

    /// `before` is the root as the store has it, unless that is known to be behind.
    async fn write_status(&self, request: Built, before: Option<&Snapshot>) -> Result<(), Error> {
        let reply = match self.pass.request(&self.pass.cluster, request).await {
            Err(error) if error.code().is_some() && self.current_root()?.is_none() => return Ok(()),
            // The write layer has just found the root to be there.
            Err(error) if error.code() == Some(404) => {
                let kind = &self.pass.declaration.roots().resource.kind;
                let message = format!(
                    "{kind} has no status subresource: add `subresources.status` to its CRD"
                );
                self.warning("NoStatusSubresource", &message).await;
                return Err(Error::permanent("NoStatusSubresource", message));
            }
            reply => reply?,
        };
        // The reply may be the store's first sight of someone else's edit, which must wake the key.
        let after = self.snapshot_of(&Raw::json(reply).tame())?;
        self.pass
            .wrote_status(&after.version, before.is_some_and(|before| before.rest == after.rest));
        Ok(())
    }

    /// The root in a reply, as the store shows it unless that has moved on since.
    fn snapshot_of(&self, reply: &Raw) -> Result<Snapshot, Error> {
        let version = reply.version().ok().map(|version| version.to_string());
        let stored = self.current_root().ok().flatten();
        if let Some(root) = stored.filter(|root| root.meta().resource_version == version) {
            return Ok(Snapshot::new(root.json()?));
        }
        let root = serde_json::from_slice(&reply.bytes)?;
        Ok(self.pass.as_typed(&root).unwrap_or_else(|| Snapshot::new(root)))
    }

    pub(crate) fn current_snapshot(&self) -> Result<Option<Arc<Snapshot>>, Error> {
        let snapshot = |root: Arc<dyn AnyRoot>| match Arc::ptr_eq(&root, &self.root) {
            true => self.snapshot(),
            false => Ok(Arc::new(Snapshot::new(root.json()?))),
        };
        self.current_root()?.map(snapshot).transpose()
    }

    fn snapshot(&self) -> Result<Arc<Snapshot>, Error> {
        if let Some(snapshot) = self.scratch.snapshot.get() {
            return Ok(snapshot.clone());
        }
        let snapshot = Arc::new(Snapshot::new(self.root.json()?));
        Ok(self.scratch.snapshot.get_or_init(|| snapshot).clone())
    }
}

impl Pass {
    /// What the root's type keeps of this object, if it decodes.
    pub fn as_typed(&self, root: &Value) -> Option<Snapshot> {
        let column = &self.root_store.collection.columns[self.root_store.column];
        let cell = column.fill(&Raw { bytes: root.to_string().as_bytes(), schema: None });
        Some(Snapshot::new(column.json(&column.open(&cell).ok()?)))
    }

    /// A custom resource's status ignores a uid in any other kind of patch.
    pub fn status_patch(&self, guard: Guard, status: &Value, manager: String) -> Built {
        /// json-patch's own type would need a copy of both statuses.
        #[derive(Serialize)]
        struct Operation<'a> {
            op: &'a str,
            path: &'a str,
            value: &'a Value,
        }

        let uid = self.root.uid.to_string().into();
        let test = |path, value| Operation { op: "test", path, value };
        let guard = match guard {
            Guard::Status(status) => test("/status", status),
            Guard::Version(version) => test("/metadata/resourceVersion", version),
        };
        let patch = [
            test("/metadata/uid", &uid),
            guard,
            Operation { op: "add", path: "/status", value: status },
        ];
        let params = PatchParams { field_manager: Some(manager), ..PatchParams::default() };
        let empty = Patch::Json::<()>(json_patch::Patch::default());
        let mut request =
            self.roots().patch_subresource("status", self.key.name(), &params, &empty)?;
        *request.body_mut() = serde_json::to_vec(&patch).map_err(request::Error::SerializeBody)?;
        Ok(Repeatable::mark(request))
    }

    /// Notes a status write, and whether its reply showed no other change.
    pub fn wrote_status(&self, version: &Value, is_alone: bool) {
        if let Some(Ok(version)) = version.as_str().map(Version::parse) {
            let receipt =
                if is_alone { Receipt::Status { version } } else { Receipt::Overtaken { version } };
            self.hub().with(|engine| engine.wrote(self.id, self.root.uid.clone(), receipt));
        }
    }
}

fn fields_of(status: impl Serialize) -> Result<Map<String, Value>, Error> {
    let mut status = serde_json::to_value(status)?;
    remove_nulls(&mut status);
    Ok(match status {
        Value::Object(fields) => fields,
        other => Option::deserialize(other)?.unwrap_or_default(),
    })
}

/// An invalid status has causes, and a patch whose test failed has none.
fn is_failed_test(error: &Error) -> bool {
    matches!(error, Error::Refused(status)
        if status.code == 422 && status.details.as_ref().is_none_or(|details| details.causes.is_empty()))
}
