//! Naming one child, and what that shares with naming a set.

use std::{any::TypeId, fmt, marker::PhantomData, pin::Pin};

use kube::core::ApiResource;
use serde::Serialize;
use serde_json::Value;

use super::keep::{Keeper, Options};
use crate::{
    AnyContext, Error, Key, Object, Reader, View,
    cluster::Cluster,
    object::{
        marks::kind_name,
        source::{AnySource, Purpose},
        view::short_name,
    },
    pass::Pass,
};

/// A call of [`cx.child`](crate::AnyContext::child), which takes effect when it is awaited.
#[must_use = "nothing is applied until this is awaited"]
pub struct Child<'a, V> {
    cx: &'a AnyContext,
    manifest: serde_json::Result<Value>,
    options: Options,
    view: PhantomData<fn() -> V>,
}

/// The options of `child` and `apply`. Each takes effect on children that exist, too.
macro_rules! options {
    () => {
        /// Creates a child that is missing, and never changes or deletes it. That suits a generated
        /// password. It goes with its root.
        pub fn if_absent(mut self) -> Self {
            self.options.life = $crate::object::marks::Life::IfAbsent;
            self
        }

        /// Says whether a child outlives its root. A retained child is kept up to date, is never
        /// deleted or replaced, and is taken back by a new root of the same name.
        ///
        /// Without this call, PersistentVolumeClaims are retained and nothing else is.
        pub fn retained(mut self, retained: bool) -> Self {
            self.options.retained = Some(retained);
            self
        }

        /// Takes over an object that has a manifest's name and no controller, such as one that Helm
        /// installed. It then goes with the root.
        pub fn adopting(mut self) -> Self {
            self.options.adopt = true;
            self
        }

        /// Deletes a child and makes it anew, with an Event, if its manifest changes a field that is
        /// immutable. The new one gets what others had set on the old.
        ///
        /// The child stays if a dry run shows that its successor would be refused. If the successor
        /// is refused all the same, the child is put back.
        pub fn recreating(mut self) -> Self {
            self.options.recreate = true;
            self
        }

        /// Says what becomes of the dependents of a child that this call deletes. With `Orphan`, a
        /// StatefulSet that is replaced keeps its pods.
        pub fn propagation(mut self, propagation: kube::api::PropagationPolicy) -> Self {
            self.options.propagation = propagation;
            self
        }
    };
}
pub(super) use options;

impl AnyContext {
    /// Keeps one child, and returns it as it is stored, through the view `V`. That is a recorded
    /// read, so a change to the child's status wakes the key. `manifest` is a typed object or its
    /// JSON. Declare each kind with [`Controller::owns`](crate::Controller::owns).
    ///
    /// The child is written only if it is missing, if its manifest has changed, or if someone has
    /// changed a field that the manifest sets. It goes to the root's namespace, or to the one that
    /// its manifest names: see [`Source::across_namespaces`](crate::Source::across_namespaces).
    /// An object under its name that isn't the root's is left alone, and is an [`Error::Child`].
    ///
    /// A child that passes stop naming stays, as a leftover, until its root is deleted. For one
    /// that comes and goes, give [`apply`](Self::apply) an `Option`.
    ///
    /// For a root that is being deleted, nothing is written, and a child that isn't there is an
    /// [`Error::Terminating`].
    #[track_caller]
    pub fn child<V: View>(&self, manifest: impl Serialize) -> Child<'_, V> {
        let manifest = serde_json::to_value(manifest);
        Child { cx: self, manifest, options: Options::new("child"), view: PhantomData }
    }

    /// Tells a child from all others of the root's, in any cluster.
    pub(super) fn child_id(&self, resource: &ApiResource, key: &Key) -> String {
        self.target().id.describe(&kind_name(resource), key)
    }

    /// The same for a set.
    pub(super) fn set_id(&self, resource: &ApiResource, set: &str) -> String {
        self.child_id(resource, &Key::cluster_scoped(&format!("{set:?}")))
    }

    /// The sources that the controller has declared in this context's cluster, but for its roots.
    pub(super) fn sources(&self) -> impl Iterator<Item = &AnySource> {
        let sources = self.pass.declaration.sources_in(&self.target().id);
        sources.filter_map(|(position, source)| (position > 0).then_some(source))
    }

    /// The owned source of the view `V`. Among several, as with kinds that are known only at run
    /// time, the manifest's kind decides.
    pub(super) fn owned_source<V: View>(&self, manifest: &Value) -> Result<&AnySource, Error> {
        let is_owned = |source: &&AnySource| {
            source.purpose == Purpose::Owns && source.view == TypeId::of::<V>()
        };
        let mut sources = Vec::from_iter(self.sources().filter(is_owned));
        if sources.len() > 1 {
            sources.retain(|AnySource { resource, .. }| {
                manifest["kind"] == resource.kind && manifest["apiVersion"] == resource.api_version
            });
            if sources.len() != 1 {
                let message = "is one of several owned sources: give its apiVersion and kind";
                let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
                return Err(Error::child(&short_name::<V>(), name, message));
            }
        }
        sources.pop().ok_or_else(|| unowned::<V>(&self.pass, self.target()))
    }
}

impl<V> Child<'_, V> {
    options!();
}

impl<'a, V: View> IntoFuture for Child<'a, V> {
    type Output = Result<Object<V>, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { cx, manifest, options, .. } = self;
        Box::pin(async move {
            let manifest = manifest?;
            let source = cx.owned_source::<V>(&manifest)?;
            let keeper = Keeper::new(cx, source, manifest, &options)?;
            if !cx.pass.root.terminating {
                keeper.provide().await?;
                keeper.maintain().await?;
            }
            match read(&cx.pass, cx.target(), source, keeper.key())? {
                Some(child) => Ok(child),
                None if cx.pass.root.terminating => Err(Error::Terminating),
                None => Err(Error::transient(
                    "ChildMissing",
                    format!("{} has just gone", keeper.describe()),
                )),
            }
        })
    }
}

impl<V> fmt::Debug for Child<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut child = f.debug_struct("Child");
        child.field("view", &short_name::<V>()).field("options", &self.options);
        child.finish_non_exhaustive()
    }
}

/// A child as the reconciler sees it, if it is there and is the root's.
pub(super) fn read<V: View>(
    pass: &Pass,
    cluster: &Cluster,
    source: &AnySource,
    key: &Key,
) -> Result<Option<Object<V>>, Error> {
    let reader = Reader::new(pass, cluster, Some(source));
    let child = reader.namespace(key.namespace().unwrap_or_default()).get(key.name())?;
    Ok(child.filter(|child| pass.controls(child) || pass.is_named_by(&child.record)))
}

pub(super) fn unowned<V>(pass: &Pass, cluster: &Cluster) -> Error {
    Error::UndeclaredSource {
        view: format!("owned {}", short_name::<V>()),
        cluster: (cluster.id.name != pass.cluster.id.name).then(|| cluster.id.name.to_string()),
    }
}
