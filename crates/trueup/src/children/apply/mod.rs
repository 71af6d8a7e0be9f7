//! Keeping a set of named children by server-side apply.

mod adopt;
mod child;
mod created;
mod guess;
mod keeper;
mod kinds;
mod manifest;
mod merge;
mod past;
mod prune;
mod refusal;
mod replace;
mod sweep;
mod update;
mod view;

use std::{collections::BTreeSet, fmt, marker::PhantomData, pin::Pin};

use kube::{Resource, api::PropagationPolicy};
use serde::Serialize;

pub use self::{
    child::Child,
    view::{Applied, Marks},
};
use self::{keeper::Keeper, manifest::Manifest, prune::Applier};
use crate::{
    Context, Error, Reader, Source, View,
    object::source::{AnySource, Purpose},
    pass::Kind,
};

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

#[derive(Debug)]
struct Options {
    prune: bool,
    recreate: bool,
    adopt: bool,
    if_absent: bool,
    propagation: PropagationPolicy,
}

impl Default for Options {
    fn default() -> Self {
        let propagation = PropagationPolicy::Background;
        Self { prune: true, recreate: false, adopt: false, if_absent: false, propagation }
    }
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

    /// Says what becomes of the dependents of a child that this call replaces or prunes. With
    /// `Orphan`, a StatefulSet that is replaced keeps its pods.
    pub fn propagation(mut self, propagation: PropagationPolicy) -> Self {
        self.options.propagation = propagation;
        self
    }

    /// Takes over an object that has a manifest's name and no controller, as after an orphaning
    /// delete, a restore from a backup or a Helm install. It then goes with the root.
    pub fn adopting(mut self) -> Self {
        self.options.adopt = true;
        self
    }

    /// Creates a child that is missing, and never changes or prunes it. That suits a generated password.
    pub fn if_absent(mut self) -> Self {
        self.options.if_absent = true;
        self
    }

    /// Leaves alone the children that this call doesn't name, so a pass may make several such calls.
    pub fn without_pruning(mut self) -> Self {
        self.options.prune = false;
        self
    }
}

impl<K, T> fmt::Debug for Apply<'_, K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut apply = f.debug_struct("Apply");
        apply.field("kind", &self.kind.resource.kind).field("options", &self.options);
        apply.finish_non_exhaustive()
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
    /// will do, by the field manager `trueup-apply`. A child goes to the root's namespace, or to the
    /// one that its manifest names: see [`Source::across_namespaces`].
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
        let source = source.any.viewed_as::<Applied<V::Of>>(Purpose::Applies);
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
        Self { cx, kind, source, wanted, options: Options::default(), of: PhantomData }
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
                errors.extend(cx.delete_with(&child, options.propagation.clone()).await.err());
            }
        }
        for manifest in &wanted {
            if !cx.hold_root_for(manifest.key.namespace()).await? {
                return Ok(());
            }
            let keeper = Keeper { cx, source, manifest, applier: &applier, options: &options };
            errors.extend(keeper.keep().await.err());
        }
        // Reading again keeps these creates and deletes from waking the key.
        reader.owned()?;
        Error::most_retryable(errors).map_or(Ok(()), Err)
    }
}
