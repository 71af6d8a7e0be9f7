//! Giving an object that has a child's name the marks that the call asks for.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{
    Keeper,
    kinds::Kind,
    manifest::{HASH, PAST},
};
use crate::{
    Error, Object,
    children::adoption,
    object::managed::APPLY_MANAGER,
    object::marks::{CHILD_OF, Life, Marks, SEAL, annotation, label},
    pass::{ADOPTION_MANAGER, Standing},
};

/// How many times one call starts again with an object that keeps changing under it.
const ATTEMPTS: u32 = 6;

impl Keeper<'_> {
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
        let news = match cx.claimed_standing(self.kind(), &live).await? {
            Standing::Child => None,
            Standing::Lost => Some(("Reclaimed", "has this root's mark, and is taken back")),
            Standing::Free if self.options.adopt && live.deletion_timestamp.is_none() => {
                Some(("Adopted", "had no controller, and is adopted"))
            }
            // It can be used as it is.
            Standing::Inherited
                if self.role.life != Life::Applied || self.is_unedited(&live).await? =>
            {
                return Ok(true);
            }
            Standing::Inherited => return Err(cx.inherited(self.kind(), self.name())),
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
        let mut marks = self.cx.ownership(live, self.has_owner_reference());
        let mut own = self.with_owners(json!({}))["metadata"].take();
        marks["annotations"] = own["annotations"].take();
        marks["labels"][SEAL] = own["labels"][SEAL].take();

        let wanted = self.labels();
        for requirement in self.source.selector.requirements() {
            if !requirement.is_met_by(label(live, &requirement.key)) {
                marks["labels"][&*requirement.key] = wanted[&*requirement.key].clone();
            }
        }
        if let Some(entries) = self.taken_over(live) {
            marks["managedFields"] = json!(entries);
        }
        // Only now is the manifest of a child without a digest known, and the next edit will need it.
        // A restore is no edit either.
        let is_restored = self.manifest.kind != Kind::Secret && self.manifest.has_digest_of(live);
        if is_restored || annotation(live, HASH) == Some(&self.manifest.hash) {
            marks["annotations"][HASH] = self.manifest.hash.as_str().into();
            marks["annotations"][PAST] = self.manifest.digest().into();
        }
        marks
    }

    /// The `managedFields` of a child that the operator has so far applied by itself, with that field
    /// manager's fields as ours. A field that the manifest drops then goes.
    fn taken_over(&self, live: &ObjectMeta) -> Option<Vec<ManagedFieldsEntry>> {
        let mut entries =
            live.managed_fields.clone().filter(|_| self.role.life == Life::Applied)?;
        if entries.iter().any(|entry| entry.manager.as_deref() == Some(APPLY_MANAGER)) {
            return None;
        }
        let reference = format!("k:{}", json!({"uid": self.cx.pass.root.uid.to_string()}));
        let made_it = |entry: &&mut ManagedFieldsEntry| {
            let owners =
                entry.fields_v1.as_ref().map(|fields| &fields.0["f:metadata"]["f:ownerReferences"]);
            entry.operation.as_deref() == Some("Apply")
                && entry.manager.as_ref().is_some_and(|name| !name.starts_with(ADOPTION_MANAGER))
                && owners.is_some_and(|owners| owners.get(&reference).is_some())
        };
        entries.iter_mut().find(made_it)?.manager = Some(APPLY_MANAGER.into());
        Some(entries)
    }

    async fn is_unedited(&self, live: &ObjectMeta) -> Result<bool, Error> {
        let has_values = |live: Value| live["data"] == self.manifest.fields["data"];
        Ok(self.manifest.has_digest_of(live)
            && (self.manifest.kind != Kind::Secret || self.live().await?.is_some_and(has_values)))
    }

    fn blocked(&self, live: &ObjectMeta) -> Error {
        let (cx, selector) = (self.cx, &self.source.selector);
        let home = self.key().namespace().filter(|home| cx.key().namespace() != Some(home));
        let mut unmet = selector
            .requirements()
            .iter()
            .filter(|it| !it.is_met_by(label(live, &it.key)))
            .peekable();
        if unmet.peek().is_some() {
            _ = self.reader().follow_stranger(self.name());
        }
        let is_hidden = unmet.any(|requirement| requirement.key != CHILD_OF);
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
