//! Keeping one child, and the requests that this takes.

use kube::{
    Resource,
    api::{Patch, PatchParams, PostParams},
};
use serde::Deserialize;
use serde_json::Value;

use super::{Applied, Applier, Manifest, Options, refusal, update::Updated};
use crate::{
    Context, Error, Object, Reader, View, object::managed::APPLY_MANAGER,
    object::source::AnySource, pass::Built,
};

/// An apply that carries a version creates a missing object all the same, and conflicts with an
/// existing one. No object has this version, so it makes an apply that can only create.
const CREATE_ONLY: &str = "1";

pub struct Keeper<'a, K, T> {
    pub cx: &'a Context<K>,
    pub source: Option<&'a AnySource>,
    pub manifest: &'a Manifest,
    pub applier: &'a Applier<'a, T>,
    pub options: &'a Options,
}

impl<K: View<Of = K> + Resource, T: Resource + 'static> Keeper<'_, K, T> {
    pub async fn keep(&self) -> Result<(), Error> {
        self.check_selected()?;
        match self.keep_selected().await {
            Err(error) if error.code() == Some(409) && self.bring_into_source().await? => {
                Box::pin(self.keep_selected()).await
            }
            kept => kept,
        }
    }

    async fn keep_selected(&self) -> Result<(), Error> {
        if self.options.adopt {
            self.adopt().await?;
        }
        if self.options.if_absent {
            return self.create_if_absent(None).await;
        }
        if let Some(child) = self.current()? {
            if child.is_terminating() {
                return Ok(());
            }
            self.forget_predecessor();
            if self.manifest.is_met_by(&child) {
                return Ok(());
            }
            match self.update(&child).await? {
                Updated::Done => return Ok(()),
                Updated::Gone => self.reader().refresh(self.name()).await?,
                Updated::Refused { live, error } if self.options.recreate => {
                    self.replace(&child, &live, &error).await?
                }
                Updated::Refused { error, .. } => return Err(error),
            }
            if self.current()?.is_some() {
                return Ok(());
            }
        }
        let created = self.create().await;
        match (self.current()?, created) {
            // An attempt whose reply was lost made it, or an earlier process did.
            (Some(child), Err(_)) if self.manifest.is_met_by(&child) => Ok(()),
            (None, Err(error)) => Err(self.put_back(error).await),
            (_, created) => created,
        }
    }

    /// Creates the child without the marks of `apply`, so that it is never changed or pruned.
    pub async fn create_if_absent(&self, finalizer: Option<&str>) -> Result<(), Error> {
        if self.current()?.is_some() {
            return Ok(());
        }
        let mut body = self.manifest.identified(self.manifest.fields.clone());
        if let Some(finalizer) = finalizer {
            let given = body["metadata"]["finalizers"].as_array().into_iter().flatten().cloned();
            body["metadata"]["finalizers"] = given.chain([finalizer.into()]).collect();
        }
        let created = self.post(&body, PostParams::default()).await;
        if self.current()?.is_some() { Ok(()) } else { created.map(drop) }
    }

    pub fn check_selected(&self) -> Result<(), Error> {
        let labels = Deserialize::deserialize(&self.manifest.fields["metadata"]["labels"]);
        let selector = self.reader().selector()?;
        if selector.matches(&labels.unwrap_or_default()) {
            return Ok(());
        }
        let reason = format!("doesn't match its source's selector, {selector}");
        Err(Error::child(self.kind(), self.name(), &reason))
    }

    pub fn name(&self) -> &str {
        self.manifest.key.name()
    }

    pub fn kind(&self) -> &str {
        &self.manifest.types.kind
    }

    /// The child's kind, key and cluster.
    pub fn describe(&self) -> String {
        self.cx.target().id.describe(self.kind(), &self.manifest.key)
    }

    /// The whole object that the manifest stands for.
    pub fn body(&self) -> Value {
        let Self { manifest, applier, .. } = self;
        manifest.identified(
            manifest
                .marked(manifest.fields.clone(), applier.mark(self.describe(), None).as_deref()),
        )
    }

    pub async fn send_apply(&self, body: Value) -> Result<Value, Error> {
        let params = PatchParams::apply(APPLY_MANAGER).force();
        self.send(self.manifest.collection.patch(self.name(), &params, &Patch::Apply(body))).await
    }

    pub async fn send_patch(&self, patch: Value) -> Result<Value, Error> {
        let params = PatchParams::apply(APPLY_MANAGER).validation_strict();
        self.send(self.manifest.collection.patch(self.name(), &params, &Patch::Merge(patch))).await
    }

    pub async fn send_create(&self, body: &Value, dry_run: bool) -> Result<Value, Error> {
        self.post(body, PostParams { dry_run, field_manager: Some(APPLY_MANAGER.into()) }).await
    }

    async fn post(&self, body: &Value, params: PostParams) -> Result<Value, Error> {
        let mut request = self.manifest.collection.create(&params, body.to_string().into());
        // `PostParams` can't ask for this, and without it a misspelt field is silently dropped.
        if let Ok(request) = &mut request
            && let Ok(uri) = format!("{}&fieldValidation=Strict", request.uri()).parse()
        {
            *request.uri_mut() = uri;
        }
        self.send(request).await
    }

    async fn send(&self, request: Built) -> Result<Value, Error> {
        self.cx.send(request).await.map_err(refusal::without_values)
    }

    async fn create(&self) -> Result<(), Error> {
        let mut body = self.body();
        body["metadata"]["resourceVersion"] = CREATE_ONLY.into();
        match self.send_apply(body).await {
            Err(error) if refusal::is_for_repeats(&error) => {
                self.send_create(&self.body(), false).await
            }
            Err(error @ Error::InDoubt { .. })
                if self.cx.is_far(self.manifest.key.namespace()) && self.current()?.is_none() =>
            {
                self.cx.note_create_in_doubt();
                Err(error)
            }
            created => created,
        }
        .map(drop)
    }

    pub fn reader(&self) -> Reader<'_, Applied<T>> {
        let reader = Reader::new(&self.cx.pass, self.cx.target(), self.source);
        match self.manifest.key.namespace() {
            Some(namespace) => reader.namespace(namespace),
            None => reader,
        }
    }

    /// The object under the manifest's name, which must be the root's.
    pub fn current(&self) -> Result<Option<Object<Applied<T>>>, Error> {
        match self.reader().get(self.name())? {
            Some(object) if !self.cx.controls(&object) => {
                let home =
                    object.namespace().filter(|home| self.cx.key().namespace() != Some(home));
                let reason = format!(
                    "already exists{}{}, and doesn't belong to this {}",
                    home.map(|home| format!(" in {home}")).unwrap_or_default(),
                    self.cx.target().id.suffix(),
                    self.cx.owner_reference().kind
                );
                Err(Error::child(self.kind(), self.name(), &reason))
            }
            object => Ok(object),
        }
    }
}
