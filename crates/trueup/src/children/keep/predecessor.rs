//! What the server holds of a child while it is being replaced, so that a crash loses nothing.
//!
//! The copy is a ControllerRevision, since whoever may edit a root may not usually write those. The
//! root has an annotation that says where the copy is, and a finalizer of the same name.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{
    Resource,
    api::{DeleteParams, ObjectMeta, Preconditions},
    core::Request,
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{kinds, refusal};
use crate::{
    AnyContext, Error,
    engine::REPLACING,
    names::{self, OWNER_LABEL},
    object::marks::annotation,
    pass::{self, unless_gone, with_finalizer},
};

/// How long a new child's own controller is given to adopt what the old one left.
const ADOPTION: SignedDuration = SignedDuration::from_mins(1);
/// No store shows a status for sure, so it is asked for this often.
const POLL: Duration = Duration::from_secs(1);

/// It is stored in clusters, as the copy's `data`.
#[derive(PartialEq, Deserialize, Serialize)]
pub struct Predecessor {
    pub uid: String,
    /// What a create would need to make it again.
    pub object: Value,
    /// The trees of the fields that were the manifest's, and of those that others had set.
    pub ours: Option<Value>,
    pub theirs: Option<Value>,
    /// Its dependents are left for its successor.
    pub orphans: bool,
}

/// The value of the root's annotation.
#[derive(Deserialize, Serialize)]
pub struct Pointer {
    pub controller: String,
    /// The child, in words.
    pub child: String,
    /// Its set, with its kind and cluster.
    pub set: Option<String>,
    /// Where the copy is.
    pub cluster: String,
    pub namespace: String,
}

impl Pointer {
    pub fn key(&self) -> String {
        format!("{REPLACING}{}", names::hash(&self.child))
    }

    fn copies(&self) -> Request {
        Request::new(ControllerRevision::url_path(&(), Some(&self.namespace)))
    }
}

impl AnyContext {
    /// The root's replacements that this controller has begun and not finished.
    pub(in crate::children) fn replacements(&self) -> Result<Vec<Pointer>, Error> {
        let Some(root) = self.current_root()? else { return Ok(Vec::new()) };
        let annotations = root.meta().annotations.iter().flatten();
        let pointers = annotations.filter(|(key, _)| key.starts_with(REPLACING));
        let pointers = pointers.filter_map(|(_, text)| serde_json::from_str::<Pointer>(text).ok());
        Ok(pointers.filter(|pointer| pointer.controller == self.pass.declaration.name).collect())
    }

    pub(super) async fn save_predecessor(
        &self,
        pointer: &Pointer,
        predecessor: &Predecessor,
    ) -> Result<(), Error> {
        self.remember_finalizer(&pointer.key());
        if !self.point(&pointer.key(), Some(pointer)).await? {
            return Err(Error::Terminating);
        }
        match self.load_predecessor(pointer).await? {
            Some(saved) if saved == *predecessor => return Ok(()),
            Some(_) => self.delete_copy(pointer).await?,
            None => {}
        }
        let labels = json!({OWNER_LABEL: self.pass.root.uid.to_string()});
        let metadata = json!({"name": self.copy_name(pointer), "labels": labels});
        let copy = json!({"metadata": metadata, "revision": 0, "data": predecessor});
        let cx = self.in_cluster(&pointer.cluster)?;
        cx.send::<IgnoredAny>(pointer.copies().create(&Default::default(), copy.to_string().into()))
            .await
            .map(drop)
    }

    pub(super) async fn load_predecessor(
        &self,
        pointer: &Pointer,
    ) -> Result<Option<Predecessor>, Error> {
        let copy = self.find_copy(pointer).await?;
        Ok(copy.and_then(|copy| Predecessor::deserialize(&copy["data"]).ok()))
    }

    async fn find_copy(&self, pointer: &Pointer) -> Result<Option<Value>, Error> {
        let request = pointer.copies().get(&self.copy_name(pointer), &Default::default());
        self.in_cluster(&pointer.cluster)?.find(request).await
    }

    pub(super) async fn forget_predecessor(&self, pointer: &Pointer) -> Result<(), Error> {
        self.delete_copy(pointer).await?;
        self.point(&pointer.key(), None).await.map(drop)
    }

    /// Whether a new child has had its chance to adopt. If not, the key is woken to look again.
    pub(super) fn has_adopted(&self, live: &Value) -> bool {
        let created = Timestamp::deserialize(&live["metadata"]["creationTimestamp"]);
        let has_adopted = (live["status"]["observedGeneration"].is_i64()
            && kinds::has_caught_up(live))
            || created.is_ok_and(|created| self.now().duration_since(created) > ADOPTION);
        (!has_adopted).then(|| self.wake_after(POLL));
        has_adopted
    }

    /// Ends the replacements of children that are to go, and returns whether all have ended.
    pub(in crate::children) async fn abandon_replacements(
        &self,
        pointers: Vec<Pointer>,
        keeps_children: bool,
    ) -> Result<bool, Error> {
        let mut have_ended = true;
        for pointer in pointers {
            let predecessor = self.load_predecessor(&pointer).await?;
            match predecessor.filter(|predecessor| predecessor.orphans && !keeps_children) {
                Some(Predecessor { object, .. })
                    if !self.collect_orphans(&pointer, &object).await? =>
                {
                    self.wake_after(POLL);
                    have_ended = false;
                }
                _ => self.forget_predecessor(&pointer).await?,
            }
        }
        Ok(have_ended)
    }

    /// Makes the child again if nothing is there to adopt what it left, and deletes it once it has.
    async fn collect_orphans(&self, pointer: &Pointer, child: &Value) -> Result<bool, Error> {
        let cx = self.in_cluster(&pointer.cluster)?;
        let mut sources = cx.pass.declaration.sources_in(&cx.target().id).map(|(_, source)| source);
        let Some(source) = sources.find(|source| child["kind"] == source.resource.kind) else {
            return Ok(true);
        };
        let objects =
            pass::collection(&source.resource, source.namespaced.then_some(&pointer.namespace));
        let name = child["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let Some(live) = cx.find::<Value>(objects.get(&name, &Default::default())).await? else {
            // A foreground deletion would take a dependent of the root before it had adopted anything.
            // As one of the copy, it is still collected if its create lands after all this has ended.
            let copy = self.find_copy(pointer).await?;
            let owner = copy.filter(|_| source.namespaced).map(|copy| {
                let ([name, uid], kind) =
                    (["name", "uid"].map(|field| &copy["metadata"][field]), &copy["kind"]);
                json!([{"apiVersion": copy["apiVersion"], "kind": kind, "name": name, "uid": uid}])
            });
            let mut child = child.clone();
            child["metadata"]["ownerReferences"] = owner.into();
            return match cx
                .send::<IgnoredAny>(objects.create(&Default::default(), child.to_string().into()))
                .await
            {
                Err(error) if refusal::is_for_ending_namespace(&error) => Ok(true),
                created => created.map(|_| false),
            };
        };
        let metadata = ObjectMeta::deserialize(&live["metadata"])?;
        if metadata.deletion_timestamp.is_some() || !self.has_adopted(&live) {
            return Ok(false);
        }
        if cx.standing(&source.resource.kind, &metadata) == pass::Standing::Lost {
            let only_this = Preconditions { uid: metadata.uid, resource_version: None };
            let request =
                objects.delete(&name, &DeleteParams::background().preconditions(only_this));
            cx.send::<IgnoredAny>(request).await.map(drop).or_else(unless_gone)?;
        }
        Ok(true)
    }

    /// Writes or removes a pointer. Returns `false` if the root is being deleted.
    async fn point(&self, key: &str, pointer: Option<&Pointer>) -> Result<bool, Error> {
        let (text, mut is_live) = (pointer.map(|pointer| json!(pointer).to_string()), true);
        let notices = if text.is_some() { self.prepare_to_hold().await? } else { json!({}) };
        let edit = |root: &ObjectMeta| {
            is_live = root.deletion_timestamp.is_none();
            let finalizers = with_finalizer(root, key, text.is_some());
            let is_due = finalizers.is_some() || annotation(root, key) != text.as_deref();
            let mut patch = notices.clone();
            patch["annotations"][key] = json!(text);
            patch["finalizers"] = json!(finalizers.or(root.finalizers.clone()));
            Ok((is_due && (is_live || text.is_none())).then_some(patch))
        };
        Ok(self.edit_metadata(edit).await? && is_live)
    }

    async fn delete_copy(&self, pointer: &Pointer) -> Result<(), Error> {
        let request = pointer.copies().delete(&self.copy_name(pointer), &Default::default());
        self.in_cluster(&pointer.cluster)?.find::<IgnoredAny>(request).await.map(drop)
    }

    /// With the root's uid in it, no pointer that a root's author writes can lead to another's copy.
    fn copy_name(&self, pointer: &Pointer) -> String {
        names::with_hash("trueup-replaced", &format!("{} {}", self.pass.root.uid, pointer.child))
    }

    fn in_cluster(&self, name: &str) -> Result<Self, Error> {
        if name.is_empty() { Ok(self.home()) } else { self.cluster(name) }
    }
}
