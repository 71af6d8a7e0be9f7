//! Keeping a set of named children by server-side apply.

use std::{any::TypeId, collections::BTreeSet, marker::PhantomData, pin::Pin};

use kube::{
    Resource,
    api::{Patch, PatchParams, PostParams},
};
use serde::{Serialize, de::IgnoredAny};

use super::{
    applied::{Applied, FIELD_MANAGER},
    manifest::Manifest,
};
use crate::{Context, Error, Object, Reader, View};

/// An apply that carries a version creates a missing object all the same, and conflicts with an
/// existing one. No object has this version, so it makes an apply that can only create.
const CREATE_ONLY: &str = "1";

/// A call of [`Context::apply`], which takes effect when it is awaited.
#[must_use = "nothing is applied until this is awaited"]
pub struct Apply<'a, K, T> {
    cx: &'a Context<K>,
    wanted: Result<Vec<Manifest>, Error>,
    options: Options,
    of: PhantomData<fn() -> T>,
}

#[derive(Clone, Copy)]
struct Options {
    prune: bool,
    recreate: bool,
}

impl<K, T> Apply<'_, K, T> {
    /// Deletes a child and makes it anew if the server refuses to change one of its fields, with
    /// an Event. That suits a Pod, and loses a PersistentVolumeClaim's data.
    pub fn recreating(mut self) -> Self {
        self.options.recreate = true;
        self
    }

    /// Leaves alone the children that this call doesn't name, so a pass may make several such calls.
    pub fn without_pruning(mut self) -> Self {
        self.options.prune = false;
        self
    }
}

impl<'a, K, T> IntoFuture for Apply<'a, K, T>
where
    K: View<Of = K> + Resource,
    T: Resource<DynamicType = (), Scope: 'static> + 'static,
{
    type Output = Result<(), Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { cx, wanted, options, .. } = self;
        Box::pin(cx.apply_all::<T>(wanted, options))
    }
}

impl<K: View<Of = K> + Resource> Context<K> {
    /// Makes the root's applied children of kind `T` exactly `manifests`, each a `T` or its JSON.
    ///
    /// A child is written only if it is missing, if its manifest has changed, or if someone has
    /// changed a field that the manifest sets. Defaults and admission's edits are not changes. The
    /// write is a forced server-side apply, by the field manager `trueup-apply`. A child goes to the
    /// root's namespace, or under a cluster-scoped root to the one that its manifest names.
    ///
    /// **Children that were applied before and aren't named now are deleted**, in every namespace:
    /// `None::<T>` deletes them all. So name all of a kind in one call. A second is an
    /// [`Error::AppliedTwice`], unless both are [`without_pruning`](Apply::without_pruning).
    ///
    /// A change to an immutable field is the server's error, unless [`recreating`](Apply::recreating).
    /// An object that the root doesn't control is left alone, and is an [`Error::Child`]. One
    /// child's error doesn't stop the others. Nothing is done for a root that is being deleted.
    ///
    /// Declare each kind with [`Controller::applies`](crate::Controller::applies).
    pub fn apply<T>(&self, manifests: impl IntoIterator<Item = impl Serialize>) -> Apply<'_, K, T>
    where
        T: Resource<DynamicType = (), Scope: 'static> + 'static,
    {
        let wanted = manifests.into_iter().map(|manifest| Manifest::new::<K, T>(self, manifest));
        let options = Options { prune: true, recreate: false };
        Apply { cx: self, wanted: wanted.collect(), options, of: PhantomData }
    }

    async fn apply_all<T: Resource<DynamicType = ()> + 'static>(
        &self,
        wanted: Result<Vec<Manifest>, Error>,
        options: Options,
    ) -> Result<(), Error> {
        if self.root().meta().deletion_timestamp.is_some() {
            return Ok(());
        }
        let wanted = wanted?;
        // Each call would delete the other's children, for ever.
        if self
            .note_apply(TypeId::of::<T>(), options.prune)
            .is_some_and(|pruned| pruned || options.prune)
        {
            return Err(Error::AppliedTwice { kind: T::kind(&()).into_owned() });
        }
        let mut named = BTreeSet::new();
        for child in &wanted {
            if !named.insert((child.namespace.as_deref(), child.name.as_str())) {
                return Err(Error::child::<T>(&child.name, "is named twice"));
            }
        }
        let mut errors = Vec::new();
        // Pruning first frees what a successor may need, such as quota or a node port.
        for child in self.owned::<Applied<T>>()? {
            if options.prune
                && child.last.is_some()
                && !child.is_terminating()
                && !named.contains(&(child.namespace(), child.name()))
            {
                errors.extend(self.delete(&child).await.err());
            }
        }
        for child in &wanted {
            errors.extend(self.keep_applied::<T>(child, options).await.err());
        }
        // Reading again keeps these creates and deletes from waking the key.
        self.owned::<Applied<T>>()?;
        errors.into_iter().min_by_key(|error| !error.is_transient()).map_or(Ok(()), Err)
    }

    async fn keep_applied<T: Resource<DynamicType = ()> + 'static>(
        &self,
        wanted: &Manifest,
        options: Options,
    ) -> Result<(), Error> {
        if let Some(child) = self.current::<T>(wanted)? {
            if child.is_terminating() || wanted.is_met_by(&child) {
                return Ok(());
            }
            match self.send_apply(wanted, "uid", &child.uid()).await {
                Err(error)
                    if options.recreate
                        && error.code() == Some(422)
                        && self.could_create(wanted).await =>
                {
                    self.event("Recreating", &error.to_string()).await;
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
                let home = object.namespace().filter(|_| self.key().namespace().is_none());
                let reason = format!(
                    "already exists{}, and doesn't belong to this {}",
                    home.map(|home| format!(" in {home}")).unwrap_or_default(),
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
}
