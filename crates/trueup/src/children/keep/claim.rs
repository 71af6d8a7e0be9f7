//! Giving an object that has a child's name the marks that the call asks for.

use kube::{Resource, api::ObjectMeta};
use serde_json::{Value, json};

use super::{
    Keeper,
    manifest::{HASH, PAST},
};
use crate::{
    Error, Object, View,
    children::adoption,
    names::OWNER_LABEL,
    pass::{
        Standing,
        marks::{Marks, SEAL, annotation, label},
    },
};

/// How many times one call starts again with an object that keeps changing under it.
const ATTEMPTS: u32 = 6;

impl<K: View<Of = K> + Resource> Keeper<'_, K> {
    pub(super) fn is_marked(&self, child: &Object<Marks>) -> bool {
        let has_marks = || {
            child.role.as_ref() == Some(&self.role)
                && child.root.as_deref() == Some(&self.cx.pass.root_name())
                && child.record.profile.controller().is_some() == self.has_owner_reference()
                && (self.has_owner_reference() || child.label(SEAL).is_some())
        };
        self.cx.pass.controls(child) && (child.is_terminating() || has_marks())
    }

    /// Returns whether the server has such an object. It is an error if that is someone else's.
    pub async fn claim(&self) -> Result<bool, Error> {
        let mut attempts = 1;
        loop {
            match Box::pin(self.try_claim()).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) && attempts < ATTEMPTS => {
                    attempts += 1
                }
                claimed => return claimed,
            }
        }
    }

    async fn try_claim(&self) -> Result<bool, Error> {
        let (cx, resource) = (self.cx, &self.source.resource);
        let Some(live) = cx.live_metadata(resource, self.key()).await? else {
            self.reader().refresh(self.name()).await?;
            return Ok(false);
        };
        let news = match cx.standing(self.kind(), &live) {
            Standing::Child => None,
            Standing::Lost => Some(("Reclaimed", "has this root's mark, and is taken back")),
            Standing::Free if self.options.adopt && live.deletion_timestamp.is_none() => {
                Some(("Adopted", "had no controller, and is adopted"))
            }
            Standing::Free | Standing::Taken => return Err(self.blocked(&live)),
        };
        if news.is_some() && !adoption::root_is_live(cx).await? {
            return Err(Error::Terminating);
        }
        cx.mark(resource, &live, self.marks_for(&live)).await?;
        if let Some((reason, what)) = news {
            cx.event(reason, &format!("{} {:?} {what}", self.kind(), self.name())).await;
        }
        Ok(true)
    }

    /// The merge patch of the metadata. It leaves the manifest's own fields to an update, but for
    /// the labels without which the source wouldn't show the child.
    fn marks_for(&self, live: &ObjectMeta) -> Value {
        let mut marks = self.with_owners(json!({}))["metadata"].take();
        let root = self.cx.owner_reference();
        let mut owners = live.owner_references.clone().unwrap_or_default();
        owners.retain(|owner| owner.uid != root.uid);
        if self.has_owner_reference() {
            owners.push(root);
            marks["labels"] = json!({OWNER_LABEL: null, SEAL: null});
        }
        marks["ownerReferences"] = json!((!owners.is_empty()).then_some(owners));

        let wanted = self.labels();
        for requirement in self.source.selector.requirements() {
            if !requirement.is_met_by(label(live, &requirement.key)) {
                marks["labels"][&*requirement.key] = wanted[&*requirement.key].clone();
            }
        }
        // Only now is the manifest of a child without a digest known, and the next edit will need it.
        if annotation(live, HASH) == Some(&self.manifest.hash) {
            marks["annotations"][PAST] = self.manifest.digest().into();
        }
        marks
    }

    fn blocked(&self, live: &ObjectMeta) -> Error {
        let (cx, selector) = (self.cx, &self.source.selector);
        let home = self.key().namespace().filter(|home| cx.key().namespace() != Some(home));
        let is_hidden = !selector.matches_with(|key| label(live, key));
        let reason = format!(
            "already exists{}{}{}, and doesn't belong to this {}",
            home.map(|home| format!(" in {home}")).unwrap_or_default(),
            cx.target().id.suffix(),
            if is_hidden {
                format!(" outside its source's selector, {selector}")
            } else {
                String::new()
            },
            cx.owner_reference().kind
        );
        Error::child(self.kind(), self.name(), &reason)
    }
}
