//! Changing a child in place, by the gentlest write that the server accepts.

use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Applied, Keeper, guess,
    manifest::{self, APPLIER, HASH, Manifest, PAST},
    merge::{self, Drift, Merge, Place},
    past::Past,
    refusal,
};
use crate::{
    Error, Object, View,
    object::managed::{self, APPLY_MANAGER},
};

/// How many times one call starts again with a child that keeps changing under it.
const ATTEMPTS: u32 = 6;
/// The owner that the server invents for all fields, at the first apply after its record was wiped.
const BEFORE_FIRST_APPLY: &str = "before-first-apply";

pub enum Updated {
    Done,
    /// The store is behind: the object is gone, or is no longer the root's.
    Gone,
    /// The manifest's own edit can't be made in place.
    Refused {
        live: Value,
        error: Error,
    },
}

/// A child as the server has it.
struct Live {
    object: Value,
    /// What a manifest can set of it, without `apply`'s annotations.
    fields: Value,
    ours: Option<Value>,
    is_edited: bool,
    past: Past,
}

/// One way to change a child, as two requests of which either would do.
struct Change {
    /// Absent if a server-side apply would leave something that must go.
    apply: Option<Value>,
    patch: Value,
}

impl<K: View<Of = K> + Resource, T: Resource + 'static> Keeper<'_, K, T> {
    pub async fn update(&self, child: &Object<Applied<T>>) -> Result<Updated, Error> {
        for _ in 0..ATTEMPTS {
            let request = self.manifest.collection.get(self.name(), &Default::default());
            let object: Value = match self.cx.send(request).await {
                Err(error) if error.code() == Some(404) => return Ok(Updated::Gone),
                object => object?,
            };
            let metadata = ObjectMeta::deserialize(&object["metadata"])?;
            if metadata.uid != Some(child.uid())
                || metadata.deletion_timestamp.is_some()
                || !self.cx.is_marked_as_child(&metadata)
            {
                return Ok(Updated::Gone);
            }
            match self.try_update(Live::new(object, self.manifest)).await {
                Ok(Some(updated)) => return Ok(updated),
                Err(error) if !matches!(error.code(), Some(404 | 409)) => return Err(error),
                _ => {}
            }
        }
        let message =
            format!("{} {:?} keeps changing while it is being written", self.kind(), self.name());
        Err(Error::transient("Conflict", message))
    }

    /// `None` means that a patch has left more to do.
    async fn try_update(&self, live: Live) -> Result<Option<Updated>, Error> {
        let Change { apply, patch } = match self.change(&live, Drift::SetBack) {
            Ok(change) => change,
            Err(error) => return Ok(Some(Updated::Refused { live: live.object, error })),
        };
        // Such a Secret can be checked only by its values, and being right it needs no write.
        let has_texts =
            live.ours.as_ref().is_some_and(|ours| managed::field(ours, "stringData").is_some());
        if has_texts && is_empty(&patch) {
            return Ok(Some(Updated::Done));
        }
        if let Some(mut body) = apply {
            for guard in ["uid", "resourceVersion"] {
                body["metadata"][guard] = live.object["metadata"][guard].clone();
            }
            match self.send_apply(body).await {
                Err(error) if error.code() == Some(422) || refusal::is_for_repeats(&error) => {}
                applied => return applied.map(|_| Some(Updated::Done)),
            }
        }

        let mut refused = patch;
        let mut error = match self.patch(&live, &refused).await {
            Err(error) if error.code() == Some(422) => error,
            patched => return patched,
        };
        for drift in [Drift::SetBackAndClear, Drift::Leave] {
            let patch = self.change(&live, drift)?.patch;
            if patch != refused {
                match self.patch(&live, &patch).await {
                    Err(new) if new.code() == Some(422) => (refused, error) = (patch, new),
                    // The edit is made, and only someone else's change stands.
                    Ok(_) if drift == Drift::Leave => return Err(error),
                    patched => return patched,
                }
            }
        }
        if live.is_edited {
            Ok(Some(Updated::Refused { live: live.object, error }))
        } else {
            Err(error)
        }
    }

    async fn patch(&self, live: &Live, patch: &Value) -> Result<Option<Updated>, Error> {
        if is_empty(patch) {
            return Ok(Some(Updated::Done));
        }
        let (mut patch, version) = (patch.clone(), &live.object["metadata"]["resourceVersion"]);
        patch["metadata"]["resourceVersion"] = version.clone();
        let patched = self.send_patch(patch).await?;
        // A patch owns only the fields that it changed, so an apply may have to claim the rest.
        let is_done = patched["metadata"]["resourceVersion"] == *version
            || self.manifest.is_met_by(&Applied::<T>::deserialize(&patched)?);
        Ok(is_done.then_some(Updated::Done))
    }

    fn change(&self, live: &Live, drift: Drift) -> Result<Change, Error> {
        let Manifest { kind, fields: wanted, .. } = self.manifest;
        let is_stand_in = |entry: &Value| {
            entry["manager"] == BEFORE_FIRST_APPLY
                || (entry["manager"] == APPLY_MANAGER && entry["operation"] != "Apply")
        };
        let others = entries(&live.object)
            .filter(|entry| entry["manager"] != APPLY_MANAGER && !is_stand_in(entry));
        let root = Place::root(
            !live.is_edited,
            live.ours.as_ref(),
            others.map(|entry| &entry["fieldsV1"]).collect(),
        );
        let is_tangled = entries(&live.object).any(is_stand_in);
        let mut merge =
            Merge { kind: *kind, past: &live.past, drift, is_tangled, needs_patch: false };
        let merged = merge.value(root, wanted, Some(&live.fields));

        let mut target = merged.target.unwrap_or_default();
        let finished = kind.finish_removals(wanted, &live.fields, live.ours.as_ref(), &mut target);
        let needs_patch = finished
            .map_err(|field| refusal::immutable(self.kind(), self.name(), field))?
            || merge.needs_patch;
        let applier = self
            .applier
            .mark(self.describe(), live.object["metadata"]["annotations"][APPLIER].as_str());
        let marked = |fields| self.manifest.marked(fields, applier.as_deref());
        let mut before = manifest::settable(&live.object);
        if !live.is_edited {
            // New marks alone are no reason to write.
            before = marked(before);
        }
        Ok(Change {
            apply: merged
                .applied
                .filter(|_| !needs_patch)
                .map(|fields| self.manifest.identified(marked(fields))),
            patch: merge::difference(&before, &marked(target)),
        })
    }
}

impl Live {
    fn new(object: Value, manifest: &Manifest) -> Self {
        let (ours, mut fields) = (our_fields(&object), manifest::settable(&object));
        manifest::remove_marks(&mut fields);
        let mark = |name: &str| object["metadata"]["annotations"][name].as_str();
        // Someone may have changed the hash itself, and that is no edit of the manifest.
        let stored = mark(PAST).and_then(|text| Some((text, text.split(':').nth(1)?)));
        let hash = stored.map(|(_, hash)| hash).or(mark(HASH)).unwrap_or_default();
        let is_edited = hash != manifest.hash;
        let guess = || {
            let last = guess::last_manifest(&manifest.fields, &fields, ours.as_ref(), hash)?;
            Some(Past::of(&last, usize::MAX))
        };
        let past = is_edited
            .then(|| stored.and_then(|(text, hash)| Past::decode(text, hash)).or_else(guess));
        Self { past: past.flatten().unwrap_or_default(), is_edited, fields, ours, object }
    }
}

pub fn our_fields(object: &Value) -> Option<Value> {
    let ours = entries(object).filter(|entry| entry["manager"] == APPLY_MANAGER);
    managed::union(ours.map(|entry| &entry["fieldsV1"]))
}

fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten()
}

fn is_empty(patch: &Value) -> bool {
    patch.as_object().is_some_and(|fields| fields.is_empty())
}
