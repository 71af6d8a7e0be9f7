//! Telling afterwards that a root was deleted with `--cascade=orphan`.
//!
//! The `orphan` finalizer may come and go unseen, and the root may have no child to lose its owner.
//! So before the runtime holds a root, it gives it a dependent that is nothing but a witness.

use std::slice;

use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{
    Resource,
    api::ObjectMeta,
    core::{PartialObjectMeta, Request},
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{AnyContext, guarded};
use crate::{Error, Key, names, object::marks::annotation};

/// With the controller's name, the annotation with the uid of a root that has its witness. It is
/// stored in clusters.
const WITNESSED: &str = "witness.trueup.dev/";
/// The annotation that says how to free the root when no operator is left to say so.
const HELP: &str = "trueup.dev/help";

/// The witness was refused, which the root has been told.
#[derive(Default)]
struct Refused;

impl AnyContext {
    /// To be called before the runtime puts a finalizer on the root. Returns the merge patch of the
    /// root's metadata that must go with it.
    pub(crate) async fn prepare_to_hold(&self) -> Result<Value, Error> {
        let (mut patch, key, uid) =
            (json!({}), self.own_key(WITNESSED), self.pass.root.uid.to_string());
        let root = self.current_root()?.filter(|root| root.meta().deletion_timestamp.is_none());
        let Some(root) = root else { return Ok(patch) };
        if annotation(root.meta(), HELP).is_none() {
            patch["annotations"][HELP] =
                "If a finalizer of trueup.dev holds this for good, run `trueup finalizers`".into();
        }
        if annotation(root.meta(), &key) == Some(&uid)
            || self.pass.memory.peek(|Refused| ()).is_some()
        {
            return Ok(patch);
        }
        match self.stand_witness().await {
            Ok(()) => patch["annotations"][key] = uid.into(),
            Err(Error::Terminating) => {}
            Err(error) if error.code() == Some(403) => {
                self.pass.memory.with(|Refused| ());
                let message =
                    format!("a delete with --cascade=orphan may be taken for a plain one: {error}");
                self.warning("NoWitness", &message).await;
            }
            Err(error) => return Err(error),
        }
        Ok(patch)
    }

    /// Whether the witness has lost its owner. `None` if it may have come too late to be orphaned, or
    /// if it is gone, as in a foreground deletion.
    pub(crate) async fn ask_witness(&self) -> Result<Option<bool>, Error> {
        let uid = self.pass.root.uid.to_string();
        let was_there = annotation(self.root.meta(), &self.own_key(WITNESSED)) == Some(&uid);
        let witness = unless_absent(self.find_witness().await)?;
        let is_orphan =
            |witness: ObjectMeta| witness.owner_references.unwrap_or_default().is_empty();
        Ok(witness.map(is_orphan).filter(|is_orphan| *is_orphan || was_there))
    }

    /// Nothing else would collect a witness that has been orphaned.
    pub(crate) async fn dismiss_witness(&self) -> Result<(), Error> {
        let (witnesses, name) = self.witness();
        let deleted = self.pass.send::<IgnoredAny>(witnesses.delete(&name, &Default::default()));
        unless_absent(deleted.await).map(drop)
    }

    /// Neither write can succeed a second time, so no late copy gives an orphan its owner back.
    async fn stand_witness(&self) -> Result<(), Error> {
        let ((witnesses, name), mut owner) = (self.witness(), self.owner_reference());
        (owner.controller, owner.block_owner_deletion) = (None, None);
        let is_going = |root: Value| root["metadata"]["deletionTimestamp"].is_string();
        let request = match self.find_witness().await {
            Ok(found) if found.owner_references.as_deref() == Some(slice::from_ref(&owner)) => {
                return Ok(());
            }
            // The collector may just have orphaned it.
            Ok(_) if self.pass.fetch_root().await?.is_none_or(is_going) => {
                return Err(Error::Terminating);
            }
            Ok(found) => guarded(
                &witnesses,
                &Key::cluster_scoped(&name),
                &found,
                json!({"ownerReferences": [owner]}),
            ),
            Err(error) if error.code() == Some(404) => {
                let witness = json!({"metadata": {"name": name, "ownerReferences": [owner]}, "data": {}, "revision": 0});
                witnesses.create(&Default::default(), witness.to_string().into())
            }
            Err(error) => return Err(error),
        };
        self.pass.send::<IgnoredAny>(request).await.map(drop)
    }

    async fn find_witness(&self) -> Result<ObjectMeta, Error> {
        let (witnesses, name) = self.witness();
        let found =
            self.pass.send::<PartialObjectMeta>(witnesses.get_metadata(&name, &Default::default()));
        Ok(found.await?.metadata)
    }

    /// It goes by the root's name, so that a restored root takes its witness back.
    fn witness(&self) -> (Request, String) {
        let path = ControllerRevision::url_path(&(), self.key().namespace().or(Some("default")));
        let identity = format!("{} {}", self.pass.root_name(), self.pass.declaration.name);
        (Request::new(path), names::with_hash("trueup-witness", &identity))
    }
}

fn unless_absent<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(None),
        found => found.map(Some),
    }
}
