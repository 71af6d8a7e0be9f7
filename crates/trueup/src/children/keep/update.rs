//! Changing a child in place, by the gentlest write that the server accepts.

use kube::api::{ObjectMeta, Patch, PatchParams};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Keeper,
    applied_fields::AppliedFields,
    manifest::{self, HASH, Manifest, PAST},
    merge::{self, Drift, Merge, Place},
    refusal,
};
use crate::{
    Error, Object,
    object::managed::{self, APPLY_MANAGER},
    object::marks::Marks,
    pass::Standing,
    why,
};

/// How many times one call starts again with a child that keeps changing under it.
const ATTEMPTS: u32 = 6;
/// How many of others' fields are tried, one by one, as the one that excludes ours.
const MOST_SUSPECTS: usize = 8;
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
    /// What a manifest can set of it, without the marks.
    fields: Value,
    ours: Option<Value>,
    is_edited: bool,
    applied: AppliedFields,
}

/// One way to change a child, as two requests of which either would do.
struct Change {
    /// Absent if a server-side apply would leave something that must go.
    apply: Option<Value>,
    patch: Value,
    /// What the child's fields are to be.
    target: Value,
    suspects: Vec<String>,
}

impl Keeper<'_> {
    pub(super) async fn update(&self, child: &Object<Marks>) -> Result<Updated, Error> {
        // Every write is guarded by its version, so the store's copy will do for a first attempt.
        let mut stored = self.stored_whole(child);
        for _ in 0..ATTEMPTS {
            let is_stored = stored.is_some();
            let object = if is_stored { stored.take() } else { self.live().await? };
            let Some(object) = object else { return Ok(Updated::Gone) };
            let metadata = ObjectMeta::deserialize(&object["metadata"])?;
            if metadata.uid != Some(child.uid())
                || metadata.deletion_timestamp.is_some()
                || self.cx.standing(self.kind(), &metadata) != Standing::Child
            {
                return Ok(Updated::Gone);
            }
            match self.try_update(Live::new(object, &self.manifest)).await {
                Ok(Some(Updated::Refused { .. })) if is_stored => {}
                Ok(Some(updated)) => return Ok(updated),
                Err(error) if !matches!(error.code(), Some(404 | 409)) => return Err(error),
                _ => {}
            }
        }
        let message =
            format!("{} {:?} keeps changing while it is being written", self.kind(), self.name());
        Err(Error::transient("Conflict", message))
    }

    /// The child with every field that the server has, if some view keeps it so.
    fn stored_whole(&self, child: &Object<Marks>) -> Option<Value> {
        let mut cells = child.collection.columns.iter().zip(&child.record.cells);
        let raw = cells
            .find_map(|(column, cell)| column.raw(cell).filter(|_| !column.metadata_only()))?;
        (raw.schema.is_none() || self.cx.target().is_in_protobuf_table())
            .then(|| raw.decode().ok())?
    }

    /// `None` means that a patch has left more to do.
    async fn try_update(&self, live: Live) -> Result<Option<Updated>, Error> {
        let Change { apply, patch, target, suspects } = match self.change(&live, Drift::SetBack) {
            Ok(change) => change,
            Err(error) => return Ok(Some(Updated::Refused { live: live.object, error })),
        };
        // Such a Secret can be checked only by its values, and being right it needs no write.
        let has_texts =
            live.ours.as_ref().is_some_and(|ours| managed::field(ours, "stringData").is_some());
        if has_texts && is_empty(&patch) {
            return Ok(Some(Updated::Done));
        }
        if live.is_edited {
            let fields = why::diff(&live.fields, &target).into_iter().map(|change| change.path);
            self.cx
                .pass
                .rewrites
                .lock()
                .0
                .entry(self.describe())
                .or_insert_with(|| fields.collect());
            if self.resize(&live, target).await? {
                return Ok(None);
            }
        }
        if let Some(mut body) = apply {
            for guard in ["uid", "resourceVersion"] {
                body["metadata"][guard] = live.object["metadata"][guard].clone();
            }
            match self.send_apply(&body).await {
                Err(error) if refusal::is_invalid(&error) || refusal::is_for_repeats(&error) => {}
                applied => return applied.map(|_| Some(Updated::Done)),
            }
        }

        let mut refused = patch;
        let mut error = match self.patch(&live, &refused).await {
            Err(error) if refusal::is_invalid(&error) => error,
            patched => return patched,
        };
        // As few of others' fields go as will do.
        let cleared = [&[][..]]
            .into_iter()
            .chain(suspects.chunks(1).take(MOST_SUSPECTS))
            .chain([&suspects[..]]);
        for drift in Vec::from_iter(cleared.map(Drift::SetBackAndClear).chain([Drift::Leave])) {
            let patch = self.change(&live, drift)?.patch;
            if patch != refused {
                match self.patch(&live, &patch).await {
                    Err(new) if refusal::is_invalid(&new) => (refused, error) = (patch, new),
                    // The edit is made, and only someone else's change stands.
                    Ok(_) if drift == Drift::Leave => return Err(error),
                    patched => return patched,
                }
            }
        }
        if live.is_edited && refusal::is_for_immutable(&error) {
            Ok(Some(Updated::Refused { live: live.object, error }))
        } else {
            Err(error)
        }
    }

    /// Gives a pod its new CPU and memory, if the rest of the edit can be made in place too.
    async fn resize(&self, live: &Live, mut target: Value) -> Result<bool, Error> {
        let Some(resize) = self.manifest.kind.take_resize(&live.fields, &mut target) else {
            return Ok(false);
        };
        let (pods, params) = (&self.manifest.collection, PatchParams::apply(APPLY_MANAGER));
        let rest = live.guard(merge::difference(&live.fields, &target));
        let resized = async {
            self.send::<Value>(pods.patch(self.name(), &params.clone().dry_run(), &rest)).await?;
            self.send::<Value>(pods.patch_subresource(
                "resize",
                self.name(),
                &params,
                &live.guard(resize),
            ))
            .await
        };
        match resized.await {
            // A server before 1.33 has no such subresource.
            Err(error) if refusal::is_invalid(&error) || error.code() == Some(404) => Ok(false),
            resized => Ok(resized?["metadata"]["resourceVersion"] != *live.version()),
        }
    }

    async fn patch(&self, live: &Live, patch: &Value) -> Result<Option<Updated>, Error> {
        if is_empty(patch) {
            return Ok(Some(Updated::Done));
        }
        let params = PatchParams::apply(APPLY_MANAGER).validation_strict();
        let request =
            self.manifest.collection.patch(self.name(), &params, &live.guard(patch.clone()));
        let patched: Value = self.send(request).await?;
        // A patch owns only the fields that it changed, so an apply may have to claim the rest.
        let is_done = patched["metadata"]["resourceVersion"] == *live.version()
            || self.manifest.is_met_by(&Marks::deserialize(&patched)?);
        Ok(is_done.then_some(Updated::Done))
    }

    fn change(&self, live: &Live, drift: Drift<'_>) -> Result<Change, Error> {
        let Manifest { kind, fields: wanted, .. } = &self.manifest;
        let others = entries(&live.object)
            .filter(|entry| entry["manager"] != APPLY_MANAGER && !is_stand_in(entry));
        let root = Place::root(
            !live.is_edited,
            live.ours.as_ref(),
            others.map(|entry| &entry["fieldsV1"]).collect(),
        );
        let is_tangled = entries(&live.object).any(is_stand_in);
        let mut merge = Merge::new(*kind, &live.applied, drift, is_tangled);
        let merged = merge.value(root, wanted, Some(&live.fields));

        let mut target = merged.target.unwrap_or_default();
        let finished = kind.finish_removals(wanted, &live.fields, live.ours.as_ref(), &mut target);
        let needs_patch = finished
            .map_err(|field| refusal::immutable(self.kind(), self.name(), field))?
            || merge.needs_patch;
        let mut before = manifest::settable(&live.object);
        // Owners are no part of a patch, and new marks alone are no reason to write.
        before = if live.is_edited { self.with_owners(before) } else { self.marked(before) };
        Ok(Change {
            apply: merged.applied.filter(|_| !needs_patch).map(|fields| self.whole(fields)),
            patch: merge::difference(&before, &self.marked(target.clone())),
            target,
            suspects: merge.suspects,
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
        let applied =
            stored.filter(|_| is_edited).and_then(|(text, hash)| AppliedFields::decode(text, hash));
        Self { applied: applied.unwrap_or_default(), is_edited, fields, ours, object }
    }

    fn version(&self) -> &Value {
        &self.object["metadata"]["resourceVersion"]
    }

    /// A merge patch that succeeds only on this version.
    fn guard(&self, mut patch: Value) -> Patch<Value> {
        patch["metadata"]["resourceVersion"] = self.version().clone();
        Patch::Merge(patch)
    }
}

/// Whether an entry of `managedFields` stands for ours, though a server-side apply wouldn't think so.
pub fn is_stand_in(entry: &Value) -> bool {
    entry["manager"] == BEFORE_FIRST_APPLY
        || (entry["manager"] == APPLY_MANAGER && entry["operation"] != "Apply")
}

pub fn our_fields(object: &Value) -> Option<Value> {
    let ours = entries(object).filter(|entry| entry["manager"] == APPLY_MANAGER);
    managed::union(ours.map(|entry| &entry["fieldsV1"]))
}

pub fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten()
}

fn is_empty(patch: &Value) -> bool {
    patch.as_object().is_some_and(|fields| fields.is_empty())
}
