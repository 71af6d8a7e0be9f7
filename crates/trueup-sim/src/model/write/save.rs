//! The last steps of every write: what the server adds, validation, and storage.

use std::sync::Arc;

use serde_json::{Value, json};
use trueup_judge::Change;

use super::{prepare::quality, sent::keep_rest};
use crate::{
    json::{
        entries, fill, finalizers, is_terminating, items, items_mut, name, namespace, number, set,
        take, text, uid,
    },
    model::{
        call::Call,
        kinds::Kind,
        ownership::Managers,
        refusal::{Cause, Refusal, Result},
        state::{Reply, Server, in_version, into_version},
        validate::validate,
    },
};

/// The characters of a generated name's suffix.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const LONGEST_PREFIX: usize = 58;

impl Server {
    pub(super) fn insert(
        &mut self,
        kind: &Arc<Kind>,
        call: &Call,
        mut object: Value,
        managers: Managers,
    ) -> Result<Reply> {
        self.admit_new(kind, &mut object)?;
        self.mutate(kind, call, None, &mut object)?;
        if name(&object).is_empty() && object["metadata"]["generateName"].is_string() {
            object["metadata"]["name"] = self.generate_name(kind, &object).into();
        }
        let salt = if call.is_dry_run() { self.random.u64(1..) } else { 0 };
        object["metadata"]["uid"] = self
            .chosen_uid
            .take()
            .unwrap_or_else(|| self.store.next_uid(kind, &object, salt))
            .into();
        object["metadata"]["creationTimestamp"] = self.clock.stamp(0);
        for key in ["deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
            take(&mut object["metadata"], key);
        }
        self.prepare_new(kind, call, &mut object);
        validate(kind, None, &object)?;
        self.review(kind, call, None, Some(&mut object))?;
        if !["", "0"].contains(&text(&object["metadata"]["resourceVersion"])) && !call.is_dry_run()
        {
            return Err(Refusal::new(
                500,
                "",
                "resourceVersion should not be set on objects to be created",
            ));
        }
        if self.store.get(&kind.resource, namespace(&object), name(&object)).is_some() {
            let message = format!("{} {:?} already exists", kind.resource, name(&object));
            let details = json!({"name": name(&object), "kind": *kind.plural});
            return Err(Refusal::new(409, "AlreadyExists", message).with_details(details));
        }
        set(&mut object["metadata"], "managedFields", managers.into_json());
        Ok((201, self.save(kind, call, Change::Created, object)))
    }

    /// `live` is `old` without its managers. `is_restamped` says that those have changed.
    pub(super) fn overwrite(
        &mut self,
        kind: &Arc<Kind>,
        call: &Call,
        [old, live]: [&Value; 2],
        mut new: Value,
        managers: Managers,
        is_restamped: bool,
    ) -> Result<Reply> {
        if call.subresource == "status" {
            keep_rest(kind, live, &mut new);
        }
        self.mutate(kind, call, Some(live), &mut new)?;
        self.prepare_update(kind, call, live, &mut new);
        if call.subresource == "resize" {
            check_resize(live, &new)?;
        } else {
            validate(kind, Some(live), &new)?;
        }
        self.review(kind, call, Some(live), Some(&mut new))?;
        if new == *live && !is_restamped && !self.undefaulted.contains(uid(live)) {
            return Ok((200, self.named(kind, call)?));
        }
        set(&mut new["metadata"], "managedFields", managers.into_json());
        if is_released(&new) {
            // What was asked for is answered, and never stored.
            self.save(kind, call, Change::Deleted, old.clone());
            return Ok((200, new.into()));
        }
        Ok((200, self.save(kind, call, Change::Modified, new)))
    }

    /// Stores nothing for a dry run.
    pub(in crate::model) fn save(
        &mut self,
        kind: &Arc<Kind>,
        call: &Call,
        change: Change,
        object: Value,
    ) -> Arc<Value> {
        if call.is_dry_run() {
            return object.into();
        }
        if kind.builtin() == "CustomResourceDefinition" {
            self.kinds.install(&object);
        }
        if change != Change::Created {
            self.undefaulted.remove(uid(&object));
        }
        let stored = self.kinds.storing(kind);
        let object = into_version(stored, object);
        in_version(kind, &self.store.commit(stored, change, object))
    }

    fn generate_name(&mut self, kind: &Kind, object: &Value) -> String {
        let prefix = text(&object["metadata"]["generateName"]);
        let prefix = &prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)];
        loop {
            let suffix =
                [(); 5].map(|()| ALPHABET[usize::from(self.random.u8(..ALPHABET.len() as u8))]);
            let name = String::from_iter(prefix.chars().chain(suffix.map(char::from)));
            if self.store.get(&kind.resource, namespace(object), &name).is_none() {
                return name;
            }
        }
    }
}

/// A pod's CPU and memory may change, but not go, and not change its class.
fn check_resize(old: &Value, new: &Value) -> Result<()> {
    let mut rest = new["spec"].clone();
    let mut has_lost_one = false;
    for (container, old) in
        items_mut(&mut rest, "containers").iter_mut().zip(items(&old["spec"]["containers"]))
    {
        for (side, amounts) in entries(&old["resources"]) {
            has_lost_one |=
                entries(amounts).any(|(name, _)| container["resources"][side][name].is_null());
        }
        container["resources"] = old["resources"].clone();
    }
    let why = match () {
        () if rest != old["spec"] => {
            return Err(Refusal::unmodelled("a resize of more than containers' resources"));
        }
        () if has_lost_one => "Forbidden: resources cannot be removed",
        () if quality(&old["spec"]) != quality(&new["spec"]) => {
            "Invalid value: Pod QOS Class may not change"
        }
        () => return Ok(()),
    };
    Err(Refusal::invalid("Pod", name(new), &[Cause::new("spec", why)]))
}

/// Carries over what no update can change, or leave out.
pub fn keep_identity(old: &Value, new: &mut Value) {
    let (old, new) = (&old["metadata"], &mut new["metadata"]);
    for key in ["creationTimestamp", "generation", "resourceVersion"] {
        set(new, key, old[key].clone());
    }
    if old["deletionTimestamp"].is_string() {
        take(new, "deletionTimestamp");
    }
    for key in ["uid", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        fill(new, key, old[key].clone());
    }
}

/// Whether it has been deleted, and nothing holds it any more.
fn is_released(object: &Value) -> bool {
    let is_held_namespace =
        object["kind"] == "Namespace" && !items(&object["spec"]["finalizers"]).is_empty();
    is_terminating(object)
        && finalizers(object).is_empty()
        && number(&object["metadata"]["deletionGracePeriodSeconds"]) == 0
        && !is_held_namespace
}
