//! Applying children one at a time.

use std::{any::TypeId, fmt, marker::PhantomData, pin::Pin};

use kube::{Resource, api::PropagationPolicy, core::ApiResource};
use serde::Serialize;
use serde_json::Value;

use super::{Applier, Keeper, Manifest, Marks, Options, view::AnyKind};
use crate::{
    Context, Error, Key, Object, Reader, View,
    object::{
        source::{AnySource, Purpose},
        view::short_name,
    },
    pass::Kind,
};

/// A call of [`Context::child`], which takes effect when it is awaited.
#[must_use = "nothing is applied until this is awaited"]
pub struct Child<'a, K, V> {
    cx: &'a Context<K>,
    manifest: serde_json::Result<Value>,
    options: Options,
    view: PhantomData<fn() -> V>,
}

/// A child that the pass has named.
pub(super) struct Wanted<'a, K> {
    cx: &'a Context<K>,
    source: &'a AnySource,
    marks: AnySource,
    pub manifest: Manifest,
    applier: Applier<'a, AnyKind>,
    pub id: String,
}

impl<K: View<Of = K> + Resource> Context<K> {
    /// Applies one child as [`apply`](Self::apply) would, and returns it as it is stored, through the
    /// view `V`. That is a recorded read, so a change to the child's status wakes the key. Declare each
    /// kind with [`Controller::owns`](crate::Controller::owns).
    ///
    /// **When a pass succeeds, the children that it didn't name are deleted**, of every kind that the
    /// controller owns. To stop early, return an error or [`Action::without_pruning`](crate::Action::without_pruning).
    ///
    /// For a root that is being deleted, nothing is written, and a child that isn't there is an
    /// [`Error::Terminating`].
    pub fn child<V: View>(&self, manifest: impl Serialize) -> Child<'_, K, V> {
        let manifest = serde_json::to_value(manifest);
        Child { cx: self, manifest, options: Options::default(), view: PhantomData }
    }

    /// Tells a child from all others of the root's, in any cluster.
    pub(super) fn child_id(&self, resource: &ApiResource, key: &Key) -> String {
        let kind = format!("{}.{}", resource.kind, resource.group);
        self.target().id.describe(kind.trim_end_matches('.'), key)
    }
}

impl<K, V> Child<'_, K, V> {
    /// See [`Apply::recreating`](crate::Apply::recreating).
    pub fn recreating(mut self) -> Self {
        self.options.recreate = true;
        self
    }

    /// Says what becomes of the child's dependents when it is replaced. With `Orphan`, a
    /// StatefulSet keeps its pods.
    pub fn propagation(mut self, propagation: PropagationPolicy) -> Self {
        self.options.propagation = propagation;
        self
    }

    /// See [`Apply::adopting`](crate::Apply::adopting).
    pub fn adopting(mut self) -> Self {
        self.options.adopt = true;
        self
    }

    /// See [`Apply::if_absent`](crate::Apply::if_absent).
    pub fn if_absent(mut self) -> Self {
        self.options.if_absent = true;
        self
    }
}

impl<'a, K: View<Of = K> + Resource, V: View> IntoFuture for Child<'a, K, V> {
    type Output = Result<Object<V>, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { cx, manifest, options, .. } = self;
        Box::pin(async move {
            let wanted = Wanted::new::<V>(cx, manifest)?;
            let is_live = !cx.pass.root.terminating
                && cx.hold_root_for(wanted.manifest.key.namespace()).await?;
            let keeper = wanted.keeper(&options);
            if is_live {
                keeper.keep().await?;
            }
            match wanted.read()? {
                Some(child) => Ok(child),
                None if !is_live => Err(Error::Terminating),
                None => Err(Error::transient(
                    "ChildMissing",
                    format!("{} has just gone", keeper.describe()),
                )),
            }
        })
    }
}

impl<K, V> fmt::Debug for Child<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut child = f.debug_struct("Child");
        child
            .field("view", &short_name::<V>())
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

impl<'a, K: View<Of = K> + Resource> Wanted<'a, K> {
    /// Notes the child first, so that it isn't pruned even if the reconciler passes over an error.
    pub fn new<V: View>(
        cx: &'a Context<K>,
        manifest: serde_json::Result<Value>,
    ) -> Result<Self, Error> {
        let parsed = manifest.map_err(Error::from).and_then(|manifest| {
            let source = owned_source::<K, V>(cx, &manifest)?;
            Ok((source, Manifest::new(cx, &Kind::of_source(source), manifest)?))
        });
        let mut named = cx.scratch.named.lock();
        let (source, manifest) = parsed.inspect_err(|_| named.is_incomplete = true)?;
        let id = cx.child_id(&source.resource, &manifest.key);
        let refuse = |reason| Err(Error::child(&source.resource.kind, manifest.key.name(), reason));
        if named.is_closed {
            return refuse("is named after `conclude`, which has pruned it");
        }
        if named.children.insert(id.clone(), false).is_some() {
            return refuse("is named twice");
        }
        let marks = source.viewed_as::<Marks>(Purpose::Marks);
        Ok(Self {
            cx,
            source,
            marks,
            manifest,
            applier: Applier::new(&cx.pass, &source.resource),
            id,
        })
    }

    pub fn keeper<'b>(&'b self, options: &'b Options) -> Keeper<'b, K, AnyKind> {
        let Self { cx, marks, manifest, applier, .. } = self;
        Keeper { cx, source: Some(marks), manifest, applier, options }
    }

    /// The child as the reconciler sees it, if it is there and is the root's.
    pub fn read<V: View>(&self) -> Result<Option<Object<V>>, Error> {
        let Self { cx, source, manifest: Manifest { key, .. }, id, .. } = self;
        let reader = Reader::new(&cx.pass, cx.target(), Some(source));
        let child = reader.namespace(key.namespace().unwrap_or_default()).get(key.name())?;
        let child = child.filter(|child| cx.controls(child));
        let is_terminating = child.as_ref().is_some_and(Object::is_terminating);
        cx.scratch.named.lock().children.insert(id.clone(), is_terminating);
        Ok(child)
    }
}

/// Among several of one view, as with kinds that are known only at run time, the manifest's kind decides.
fn owned_source<'a, K: View<Of = K> + Resource, V: View>(
    cx: &'a Context<K>,
    manifest: &Value,
) -> Result<&'a AnySource, Error> {
    let cluster = &cx.target().id;
    let mut sources =
        Vec::from_iter(cx.pass.declaration.sources_in(cluster).map(|(_, source)| source));
    sources.retain(|source| source.purpose == Purpose::Owns && source.view == TypeId::of::<V>());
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
    sources.pop().ok_or_else(|| Error::UndeclaredSource {
        view: format!("owned {}", short_name::<V>()),
        cluster: (cluster.name != cx.pass.cluster.id.name).then(|| cluster.name.to_string()),
    })
}
