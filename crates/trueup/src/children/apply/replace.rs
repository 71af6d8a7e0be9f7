//! Replacing a child whose edit can't be made in place, without ever leaving the root with neither.

use std::{collections::HashMap, time::Duration};

use kube::{
    Resource,
    api::{DeleteParams, ObjectMeta, Preconditions},
    core::Status,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Applied, Keeper,
    kinds::{self, Kind},
    manifest, refusal, update,
};
use crate::{Error, Object, View, names, pass::unless_gone};

/// How long a quota is given to notice that the predecessor is gone.
const QUOTA_PATIENCE: Duration = Duration::from_secs(30);

/// A key's replacements that haven't succeeded, by [`Keeper::describe`].
#[derive(Default)]
struct Replacements(HashMap<String, Replacement>);

enum Replacement {
    /// The child is deleted, and this is a copy of it.
    Begun { predecessor: Value, first_refusal: Option<Instant> },
    /// The child was put back. Trying this manifest again would only delete it again.
    Undone { hash: String, refusal: Box<Status> },
}

impl<K: View<Of = K> + Resource, T: Resource + 'static> Keeper<'_, K, T> {
    /// Deletes `child`, unless its successor would be refused.
    pub async fn replace(
        &self,
        child: &Object<Applied<T>>,
        live: &Value,
        refused: &Error,
    ) -> Result<(), Error> {
        if let Some(refusal) = self.earlier_refusal() {
            return Err(Error::Refused(refusal));
        }
        self.rehearse(live).await?;
        let message = format!(
            "{} {:?} is replaced, since {} can't be changed in place",
            self.kind(),
            self.name(),
            refusal::fields(refused)
        );
        self.cx.event("Recreating", &message).await;

        let mut predecessor = self.manifest.identified(manifest::settable(live));
        self.manifest.kind.renew(&mut predecessor, update::our_fields(live).as_ref());
        self.remember(Replacement::Begun { predecessor, first_refusal: None });
        self.cx.delete_with(child, self.options.propagation.clone()).await
    }

    /// Makes the predecessor again, if there was one and `error` is its successor's final refusal.
    pub async fn put_back(&self, error: Error) -> Error {
        let Error::Refused(status) = &error else { return error };
        let predecessor = self.cx.pass.memory.peek(|Replacements(replacements)| {
            let Replacement::Begun { predecessor, first_refusal } =
                replacements.get_mut(&self.describe())?
            else {
                return None;
            };
            let waited = first_refusal.get_or_insert_with(Instant::now).elapsed();
            let may_pass =
                status.code == 429 || status.code >= 500 || refusal::is_for_quota(&error);
            (!may_pass || waited >= QUOTA_PATIENCE).then(|| predecessor.clone())
        });
        let Some(predecessor) = predecessor.flatten() else { return error };
        if let Err(second) = self.send_create(&predecessor, false).await {
            return Error::transient(
                "Refused",
                format!("{error}; its predecessor can't be put back yet: {second}"),
            );
        }
        let mut refusal = status.clone();
        refusal.message += "; its predecessor was put back, and stays until the manifest changes";
        self.remember(Replacement::Undone {
            hash: self.manifest.hash.clone(),
            refusal: refusal.clone(),
        });
        Error::Refused(refusal)
    }

    /// Drops the copy of a predecessor, now that there is a live child.
    pub fn forget_predecessor(&self) {
        self.cx.pass.memory.peek(|Replacements(replacements)| {
            let is_undone = |replacement: &Replacement| {
                matches!(replacement, Replacement::Undone { hash, .. } if *hash == self.manifest.hash)
            };
            if !replacements.get(&self.describe()).is_some_and(is_undone) {
                replacements.remove(&self.describe());
            }
        });
    }

    /// Fails if the successor would be refused even with `live` gone.
    async fn rehearse(&self, live: &Value) -> Result<(), Error> {
        let mut successor = self.body();
        self.manifest.kind.spare(&mut successor, live);
        match self.send_create(&successor, true).await {
            // The server checks these after validity.
            Err(Error::Refused(status)) if status.is_already_exists() => {}
            Err(error) if refusal::would_fit_without(&error, live) => {}
            created => _ = created?,
        }
        let is_service = self.manifest.kind == Kind::Service;
        if is_service && kinds::asks_for_new_address(&successor["spec"], live) {
            self.try_address(successor).await?;
        }
        Ok(())
    }

    /// A dry run doesn't look whether a cluster IP is free, so this takes it for a moment. If the
    /// process dies meanwhile, the next one prunes the trial.
    async fn try_address(&self, mut trial: Value) -> Result<(), Error> {
        let name = names::with_hash(self.name(), "trial");
        let mut metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
        self.cx.mark_as_child(&mut metadata, self.manifest.key.namespace());
        let annotations = trial["metadata"]["annotations"].take();
        trial["metadata"] = json!(metadata);
        trial["metadata"]["annotations"] = annotations;
        let asked = ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"];
        trial["spec"] =
            asked.into_iter().map(|field| (field, trial["spec"][field].clone())).collect();
        trial["spec"]["ports"] = json!([{"port": 1}]);
        let uid = match self.send_create(&trial, false).await {
            Ok(trial) => trial["metadata"]["uid"].as_str().map(String::from),
            Err(Error::Refused(mut status)) if status.code == 422 => {
                status.message = status.message.replace(&name, self.name());
                return Err(Error::Refused(status));
            }
            // A quota or a policy objects to the trial itself, which says nothing of the address.
            Err(error) if error.code() == Some(403) => return Ok(()),
            Err(error) => return Err(error),
        };
        let params =
            DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
        let deleted =
            self.cx.send::<IgnoredAny>(self.manifest.collection.delete(&name, &params)).await;
        deleted.map(drop).or_else(unless_gone)
    }

    fn earlier_refusal(&self) -> Option<Box<Status>> {
        self.cx.pass.memory.peek(|Replacements(replacements)| {
            match replacements.get(&self.describe())? {
                Replacement::Undone { refusal, .. } => Some(refusal.clone()),
                Replacement::Begun { .. } => None,
            }
        })?
    }

    fn remember(&self, replacement: Replacement) {
        self.cx
            .pass
            .memory
            .with(|Replacements(replacements)| replacements.insert(self.describe(), replacement));
    }
}
