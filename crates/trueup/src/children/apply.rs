//! Keeping a set of named children by server-side apply.

use std::collections::BTreeSet;

use kube::{
    Resource,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
    core::Request,
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Map, Value, json};

use super::applied::{Applied, FIELD_MANAGER, HASH_ANNOTATION};
use crate::{Context, Error, Object, Reader, View, managed, names};

/// An apply that carries a version creates a missing object all the same, and conflicts with an
/// existing one. No object has this version, so it makes an apply that can only create.
const CREATE_ONLY: &str = "1";

impl<K: View<Of = K> + Resource> Context<K> {
    /// Makes the root's applied children of kind `T` exactly `manifests`, each a `T` or its JSON.
    ///
    /// A child is written only if it is missing, if its manifest has changed, or if someone has
    /// changed a field that the manifest sets. Defaults and admission's edits are not changes. If
    /// the server refuses to change a field, the child is deleted and made anew. Children that an
    /// earlier call applied and this one doesn't name are deleted.
    ///
    /// An object that the root doesn't control is left alone, and is an [`Error::Child`]. One
    /// child's error doesn't stop the others. Nothing is done for a root that is being deleted.
    ///
    /// Declare each kind with [`Controller::applies`](crate::Controller::applies).
    pub async fn apply<T>(
        &self,
        manifests: impl IntoIterator<Item = impl Serialize>,
    ) -> Result<(), Error>
    where
        T: Resource<DynamicType = (), Scope: 'static> + 'static,
    {
        if self.root().meta().deletion_timestamp.is_some() {
            return Ok(());
        }
        let wanted = manifests.into_iter().map(|manifest| self.manifest::<T>(manifest));
        let wanted: Vec<Manifest> = wanted.collect::<Result<_, _>>()?;
        let mut named = BTreeSet::new();
        for child in &wanted {
            if !named.insert((child.namespace.as_deref(), child.name.as_str())) {
                return Err(Error::child::<T>(&child.name, "is named twice"));
            }
        }
        let mut errors = Vec::new();
        // Pruning first frees what a successor may need, such as quota or a node port.
        for child in self.owned::<Applied<T>>()? {
            if child.last.is_some()
                && !child.is_terminating()
                && !named.contains(&(child.namespace(), child.name()))
            {
                errors.extend(self.delete(&child).await.err());
            }
        }
        for child in &wanted {
            errors.extend(self.keep_applied::<T>(child).await.err());
        }
        // Reading again keeps these creates and deletes from waking the key.
        self.owned::<Applied<T>>()?;
        errors.into_iter().min_by_key(|error| !error.is_transient()).map_or(Ok(()), Err)
    }

    async fn keep_applied<T: Resource<DynamicType = ()> + 'static>(
        &self,
        wanted: &Manifest,
    ) -> Result<(), Error> {
        if let Some(child) = self.current::<T>(wanted)? {
            if child.is_terminating() || wanted.is_met_by(&child) {
                return Ok(());
            }
            match self.send_apply(wanted, "uid", &child.uid()).await {
                Err(error) if error.code() == Some(422) && self.could_create(wanted).await => {
                    self.delete(&child).await?
                }
                result => return result,
            }
            if self.current::<T>(wanted)?.is_some() {
                return Ok(());
            }
        }
        let created = self.send_apply(wanted, "resourceVersion", CREATE_ONLY).await;
        match (self.current::<T>(wanted)?, created) {
            // An attempt whose reply was lost made it, or an earlier process did.
            (Some(child), Err(_)) if wanted.is_met_by(&child) => Ok(()),
            (_, created) => created,
        }
    }

    /// The object under the manifest's name, which must be the root's.
    fn current<T>(&self, wanted: &Manifest) -> Result<Option<Object<Applied<T>>>, Error>
    where
        T: Resource<DynamicType = ()> + 'static,
    {
        let reader: Reader<Applied<T>> =
            wanted.namespace.as_deref().map_or(self.read(), |home| self.read().namespace(home));
        match reader.get(&wanted.name)? {
            Some(object) if object.controller_uid() != self.root().meta().uid => {
                let reason = format!(
                    "already exists, and doesn't belong to this {}",
                    self.owner_reference().kind
                );
                Err(Error::child::<T>(&wanted.name, &reason))
            }
            object => Ok(object),
        }
    }

    async fn send_apply(&self, wanted: &Manifest, guard: &str, value: &str) -> Result<(), Error> {
        let mut body = wanted.body.clone();
        body["metadata"][guard] = value.into();
        let params = PatchParams::apply(FIELD_MANAGER).force();
        self.send::<IgnoredAny>(wanted.collection.patch(&wanted.name, &params, &Patch::Apply(body)))
            .await
            .map(drop)
    }

    /// Whether a manifest that was refused as an update is valid as a new object. Only then is the
    /// fault an immutable field's, and the old object safe to delete.
    async fn could_create(&self, wanted: &Manifest) -> bool {
        let params = PostParams { dry_run: true, ..PostParams::default() };
        match self
            .send::<IgnoredAny>(wanted.collection.create(&params, wanted.body.to_string().into()))
            .await
        {
            Ok(_) => true,
            // The server checks these after validity, and the old object is the cause of both.
            Err(Error::Refused(status)) => {
                status.is_already_exists() || status.message.contains("exceeded quota")
            }
            Err(_) => false,
        }
    }

    fn manifest<T: Resource<DynamicType = (), Scope: 'static>>(
        &self,
        manifest: impl Serialize,
    ) -> Result<Manifest, Error> {
        let mut fields: Map<String, Value> =
            serde_json::from_value(serde_json::to_value(manifest)?)?;
        fields.retain(|field, _| !matches!(field.as_str(), "apiVersion" | "kind" | "status"));
        let given =
            ObjectMeta::deserialize(fields.remove("metadata").unwrap_or_else(|| json!({})))?;
        let name = given
            .name
            .filter(|name| !name.is_empty())
            .ok_or_else(|| Error::child::<T>("", "needs a name"))?;
        let namespace = self.home_of::<T>(&name, given.namespace.as_deref())?;
        // An empty collection would make every apply to a custom resource a new version.
        let metadata = ObjectMeta {
            labels: given.labels.filter(|labels| !labels.is_empty()),
            annotations: given.annotations.filter(|annotations| !annotations.is_empty()),
            finalizers: given.finalizers.filter(|finalizers| !finalizers.is_empty()),
            owner_references: Some(vec![self.owner_reference()]),
            ..ObjectMeta::default()
        };
        fields.insert("metadata".into(), serde_json::to_value(metadata)?);
        let mut fields = Value::Object(fields);
        fields.sort_all_objects();
        let hash = names::hash(fields.to_string());
        fields["metadata"]["annotations"][HASH_ANNOTATION] = hash.as_str().into();

        let mut body = fields.clone();
        body["apiVersion"] = T::api_version(&()).into();
        body["kind"] = T::kind(&()).into();
        body["metadata"]["name"] = name.as_str().into();
        let collection = Request::new(T::url_path(&(), namespace.as_deref()));
        Ok(Manifest { collection, namespace, name, hash, fields, body })
    }
}

struct Manifest {
    collection: Request,
    namespace: Option<String>,
    name: String,
    hash: String,
    /// The fields that an apply makes ours.
    fields: Value,
    /// Those, and the object's identity.
    body: Value,
}

impl Manifest {
    fn is_met_by<T>(&self, child: &Applied<T>) -> bool {
        child.last.as_ref().is_some_and(|last| {
            last.hash.as_ref() == Some(&self.hash)
                && managed::covers(last.fields.as_ref(), &self.fields)
        })
    }
}
