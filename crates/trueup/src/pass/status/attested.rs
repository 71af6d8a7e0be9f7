//! What the runtime keeps in a root's conditions, which the root's authors can neither write nor wipe.
//!
//! Each message begins with the root's uid, so a status that was restored or copied attests nothing.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::{Patch, PatchParams};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::{
    own::RECONCILED,
    patch::StatusPatch,
    snapshot::{self, Snapshot, is_attested},
};
use crate::{Error, pass::AnyContext};

/// The condition in which a person says that what the root has inherited is its own.
const CLAIMED: &str = "trueup.dev/claimed";

#[derive(Clone, PartialEq)]
pub struct Note {
    pub reason: String,
    pub text: String,
}

/// The clusters in which a controller's roots are known to have a status subresource.
#[derive(Default)]
struct WithStatus(BTreeSet<SmolStr>);

#[derive(Default)]
struct Known {
    attests: Option<bool>,
    /// By type. If some writer of the status drops one, writing it again would start a fight.
    written: BTreeMap<String, Note>,
}

impl AnyContext {
    /// Whether the root is a custom resource with conditions, in a status that has rights of its own.
    pub(crate) async fn attests(&self) -> Result<bool, Error> {
        if let Some(attests) = self.pass.memory.peek(|known: &mut Known| known.attests).flatten() {
            return Ok(attests);
        }
        let attests = self.has_conditions()? && self.has_status().await?;
        self.pass.memory.with(|known: &mut Known| known.attests = Some(attests));
        Ok(attests)
    }

    pub(crate) async fn attested(&self, type_: &str) -> Result<Option<Note>, Error> {
        let note = self.current_snapshot()?.and_then(|root| self.note_in(&root, type_));
        Ok(if note.is_some() && self.attests().await? { note } else { None })
    }

    pub(crate) async fn is_claimed(&self) -> Result<bool, Error> {
        Ok(self.attested(CLAIMED).await?.is_some())
    }

    /// Replaces the note `old` with `new`, and removes the conditions `used`. It does nothing on a
    /// root that [attests](Self::attests) nothing, and fails if the note has changed meanwhile.
    pub(crate) async fn attest(
        &self,
        type_: &str,
        old: Option<&Note>,
        new: &Note,
        used: &[&str],
    ) -> Result<(), Error> {
        let memory = &self.pass.memory;
        let was_dropped =
            old.is_none() && memory.with(|known: &mut Known| known.written.get(type_) == Some(new));
        if ((old == Some(new) || was_dropped) && used.is_empty()) || !self.attests().await? {
            return Ok(());
        }
        let message = format!("{} {}", self.pass.root.uid, new.text);
        let amend = |root: &Snapshot| {
            let condition = snapshot::condition(
                Some(root),
                self.now(),
                None,
                type_,
                Some(true),
                &new.reason,
                &message,
            );
            match self.note_in(root, type_).as_ref() == old {
                true => StatusPatch::of_conditions(vec![json!(condition)], used),
                false => StatusPatch::of_conditions(Vec::new(), &[]),
            }
            .onto(&self.pass, root)
        };
        let written = self.amend_status(amend).await;
        let Some(root) = self.current_snapshot()? else { return Ok(()) };
        match (self.note_in(&root, type_), written) {
            (Some(found), Ok(())) if found == *new => {
                memory.with(|known: &mut Known| known.written.insert(type_.into(), found));
            }
            (Some(_), Ok(())) => {
                return Err(Error::transient("Conflict", format!("{type_} has just changed")));
            }
            (None, Ok(())) => {}
            // The CRD's schema has no room for it.
            (None, Err(error)) if error.code() == Some(422) => {
                memory.with(|known: &mut Known| known.attests = Some(false));
            }
            (_, Err(error)) => return Err(error),
        }
        Ok(())
    }

    /// Sets or removes an ordinary condition, if the root can have it.
    pub(crate) async fn put_condition(
        &self,
        type_: &str,
        condition: Option<Value>,
    ) -> Result<(), Error> {
        let part = match condition {
            _ if !self.attests().await? => return Ok(()),
            Some(condition) => StatusPatch::of_conditions(vec![condition], &[]),
            None => StatusPatch::of_conditions(Vec::new(), &[type_]),
        };
        self.amend_status(|root| part.onto(&self.pass, root)).await
    }

    pub(crate) fn current_condition(&self, type_: &str) -> Result<Option<Value>, Error> {
        Ok(self.current_snapshot()?.and_then(|root| root.condition(type_).cloned()))
    }

    /// Whether some controller has reported on the root, with more than a failure that any author can provoke.
    pub(crate) fn has_been_reconciled(&self) -> Result<bool, Error> {
        let Some(root) = self.current_snapshot()? else { return Ok(false) };
        let has_failed = root.condition(RECONCILED).is_some_and(|it| it["status"] == "False");
        let is_news = |it: &Value| {
            !is_attested(it) && it["type"] != "Paused" && !(has_failed && it["type"] == RECONCILED)
        };
        // A typed status shows its defaults, which no writer of the status owns.
        let is_said = |(name, value): (&String, &Value)| match &**name {
            "conditions" => root.conditions().iter().any(is_news),
            "observedGeneration" if has_failed => false,
            _ => ![json!(0), json!(-1), json!(""), json!(false), json!([]), json!({})]
                .contains(value),
        };
        Ok(root.status.as_object().into_iter().flatten().any(is_said))
    }

    fn note_in(&self, root: &Snapshot, type_: &str) -> Option<Note> {
        let condition = root.condition(type_)?;
        let text = condition["message"].as_str()?.strip_prefix(&self.pass.root.uid.to_string())?;
        Some(Note { reason: condition["reason"].as_str()?.into(), text: text.trim().into() })
    }

    fn has_conditions(&self) -> Result<bool, Error> {
        let Some(root) =
            self.current_snapshot()?.filter(|_| self.pass.declaration.has_custom_roots())
        else {
            return Ok(false);
        };
        let message = self.pass.root.uid.to_string();
        let condition =
            snapshot::condition(None, self.now(), None, CLAIMED, Some(true), "Trial", &message);
        let mut trial = root.rest.clone();
        trial["status"] =
            StatusPatch::of_conditions(vec![json!(condition)], &[]).onto(&self.pass, &root).status;
        let kept = self.pass.as_typed(&trial);
        Ok(kept.is_some_and(|kept| self.note_in(&kept, CLAIMED).is_some()))
    }

    /// Without the subresource, whoever may edit a root may write its status.
    async fn has_status(&self) -> Result<bool, Error> {
        let (shared, cluster) = (&self.pass.declaration.memory, &self.pass.cluster.id.name);
        if shared.with(|WithStatus(known)| known.contains(cluster)) {
            return Ok(true);
        }
        let (params, nothing) = (PatchParams::default().dry_run(), Patch::Merge(json!({})));
        let trial =
            self.pass.roots().patch_subresource("status", self.key().name(), &params, &nothing);
        // A right that is lost for a while must not hand the records over to the root's authors.
        let has_notes = self.current_snapshot()?.is_some_and(|root| {
            let mut types = root.conditions().iter().filter_map(|it| it["type"].as_str());
            types.any(|type_| self.note_in(&root, type_).is_some())
        });
        match self.pass.send::<IgnoredAny>(trial).await {
            Err(error) if error.code() == Some(403) && has_notes => Err(error),
            Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(false),
            tried => tried
                .map(|_| _ = shared.with(|WithStatus(known)| known.insert(cluster.clone())))
                .map(|()| true),
        }
    }
}
