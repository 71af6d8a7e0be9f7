//! Keeping a set of named children by server-side apply.

mod child;
mod guess;
mod kinds;
mod manifest;
mod merge;
mod past;
mod prune;
mod refusal;
mod replace;
mod update;
mod view;

use std::{collections::BTreeSet, marker::PhantomData, pin::Pin};

use kube::Resource;
use serde::Serialize;

pub use self::view::Applied;
use self::{child::Child, manifest::Manifest, prune::Applier};
use crate::{Context, Error, Reader, Source, View, object::source::AnySource, pass::Kind};

/// A call of [`Context::apply`], which takes effect when it is awaited.
#[must_use = "nothing is applied until this is awaited"]
pub struct Apply<'a, K, T> {
    cx: &'a Context<K>,
    kind: Kind,
    /// The declared source of the children, if the call says which.
    source: Option<AnySource>,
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
    /// Deletes a child and makes it anew, with an Event, if its manifest has changed in a way that
    /// the server refuses in place. That suits a Pod, and loses a PersistentVolumeClaim's data.
    ///
    /// The child stays if a dry run shows that its successor would be refused. If the successor is
    /// refused all the same, the child is put back.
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
    T: Resource + 'static,
{
    type Output = Result<(), Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl<K: View<Of = K> + Resource> Context<K> {
    /// Makes this controller's applied children of kind `T` exactly `manifests`, each a `T` or its JSON.
    ///
    /// A child is written only if it is missing, if its manifest has changed, or if someone has
    /// changed a field that the manifest sets. Defaults and admission's edits are not changes, and
    /// they outlast an edit to another field. The write is a forced server-side apply where that
    /// will do, by the field manager `trueup-apply`. A child goes to the root's namespace, or under
    /// a cluster-scoped root to the one that its manifest names.
    ///
    /// **Children that this controller applied before and doesn't name now are deleted**, in every
    /// namespace: `None::<T>` deletes them all. So name all of a kind in one call. A second is an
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
        Apply::new(self, Kind::of::<T>(), None, manifests)
    }

    /// As [`apply`](Self::apply), for a source that was given to
    /// [`Controller::applies_to`](crate::Controller::applies_to). Its kind may be known only at run time.
    pub fn apply_to<V: View<Of: 'static>>(
        &self,
        source: &Source<V>,
        manifests: impl IntoIterator<Item = impl Serialize>,
    ) -> Apply<'_, K, V::Of> {
        let source = source.viewed_as::<Applied<V::Of>>().any;
        Apply::new(self, Kind::of_source(&source), Some(source), manifests)
    }
}

impl<'a, K: View<Of = K> + Resource, T: Resource + 'static> Apply<'a, K, T> {
    fn new(
        cx: &'a Context<K>,
        kind: Kind,
        source: Option<AnySource>,
        manifests: impl IntoIterator<Item = impl Serialize>,
    ) -> Self {
        let wanted =
            manifests.into_iter().map(|manifest| Manifest::new(cx, &kind, manifest)).collect();
        let options = Options { prune: true, recreate: false };
        Self { cx, kind, source, wanted, options, of: PhantomData }
    }

    async fn run(self) -> Result<(), Error> {
        let Self { cx, kind: Kind { resource, .. }, source, wanted, options, .. } = self;
        if cx.root().meta().deletion_timestamp.is_some() {
            return Ok(());
        }
        let (wanted, source) = (wanted?, source.as_ref());
        // Each call would delete the other's children, for ever.
        if cx.note_apply(&resource, options.prune).is_some_and(|pruned| pruned || options.prune) {
            return Err(Error::AppliedTwice { kind: resource.kind });
        }
        let mut named = BTreeSet::new();
        if let Some(twin) = wanted.iter().find(|child| !named.insert(&child.key)) {
            return Err(Error::child(&resource.kind, twin.key.name(), "is named twice"));
        }
        let reader = Reader::<Applied<T>>::new(&cx.pass, cx.target(), source);
        let (applier, mut errors) = (Applier::<T>::new(&cx.pass, &resource), Vec::new());
        // Pruning first frees what a successor may need, such as quota or a node port.
        for child in reader.owned()? {
            if named.contains(&child.record.key()) {
                applier.claim(&child);
            } else if options.prune && !child.is_terminating() && applier.has_applied(&child) {
                errors.extend(cx.delete(&child).await.err());
            }
        }
        if !wanted.is_empty() && !cx.hold_root().await? {
            return Ok(());
        }
        for manifest in &wanted {
            let child = Child { cx, source, manifest, applier: &applier };
            errors.extend(child.keep(options.recreate).await.err());
        }
        // Reading again keeps these creates and deletes from waking the key.
        reader.owned()?;
        Error::most_retryable(errors).map_or(Ok(()), Err)
    }
}
