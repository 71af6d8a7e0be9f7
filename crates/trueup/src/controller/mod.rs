//! Declaring a controller, and running its passes.

mod dispatch;
mod failure;
mod guest;
mod limits;
mod metrics;
mod pass;
mod rights;
mod set;
mod steps;
mod trigger;

use std::{any::TypeId, fmt, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use kube::{Resource, core::ApiResource};

pub(crate) use self::{
    failure::Handled,
    metrics::{Counters, Labels, labels},
    rights::Right,
    set::Controllers,
};
use self::{limits::Limits, steps::Steps};
pub use self::{set::Running, trigger::Trigger};
use crate::{
    Action, Applied, Context, Effect, Error, Keeps, ManagerError, ShardBy, Source, View, names,
    object::marks::Marks,
    object::source::{AnySource, Purpose, is_namespaced},
    pass::AnyEffect,
    types::error::BoxError,
};

/// A reconciler, with the sources that it reads.
///
/// Nothing says what should wake it. Each pass's reads decide that.
#[must_use]
pub struct Controller {
    pub(crate) name: String,
    /// The crate that has its reconciler.
    origin: String,
    pub(crate) roots: AnySource,
    pub(crate) reads: Vec<AnySource>,
    pub(crate) writes: Vec<Right>,
    pub(crate) effects: Vec<Arc<dyn AnyEffect>>,
    limits: Limits,
    pub(crate) steps: Steps,
    trigger: Trigger,
}

impl Controller {
    /// Runs `reconcile` for every object of kind `K` in the manager's namespaces.
    ///
    /// It isn't called for a root that is gone. To clean up outside the cluster, see
    /// [`cx.finalizer`](crate::AnyContext::finalizer).
    pub fn new<K, F, Fut, E>(reconcile: F) -> Self
    where
        K: View<Of = K> + Resource<DynamicType = (), Scope: 'static>,
        F: Fn(Arc<K>, Context<K>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self::with_roots(Source::all(), reconcile)
    }

    /// Runs `reconcile` for every object of `roots`, which may have a selector or a dynamic kind.
    ///
    /// A root that leaves the selector, or whose namespace leaves, is let go: the controller's
    /// finalizers come off it, with no clean-up, and with an Event that says so.
    pub fn with_roots<K, F, Fut, E>(roots: Source<K>, reconcile: F) -> Self
    where
        K: View<Of = K> + Resource,
        F: Fn(Arc<K>, Context<K>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self {
            name: roots.any.resource.kind.to_lowercase(),
            origin: crate_of::<(F, Fut, K)>(),
            roots: roots.any,
            reads: Vec::new(),
            writes: Vec::new(),
            effects: Vec::new(),
            limits: Limits::default(),
            steps: Steps::new(reconcile),
            trigger: Trigger(Arc::default()),
        }
    }

    /// Declares a source that passes may read. In the root's cluster, it is full before the first pass.
    /// The roots themselves can be read without this.
    pub fn reads<V: View>(self, source: Source<V>) -> Self {
        // A child that has lost its label is given it again.
        let AnySource { resource, namespaced, keeps, .. } = &source.any;
        match keeps {
            Keeps::Children => self.with_rights(resource, *namespaced, &["patch"], &[]),
            _ => self,
        }
        .with_source(source.any)
    }

    /// Declares a kind of child for [`cx.child`](crate::AnyContext::child), [`cx.apply`](crate::AnyContext::apply) and
    /// [`cx.create_once`](crate::AnyContext::create_once), with the rights that they need. Passes may read the source too.
    pub fn owns<V: View>(self, source: Source<V>) -> Self {
        self.with_children(AnySource { purpose: Purpose::Owns, ..source.any })
    }

    /// Declares an effect outside the cluster for [`cx.once`](crate::AnyContext::once). It is cleaned up when a root is
    /// deleted, whichever path the reconciler takes by then.
    pub fn effect(mut self, effect: impl Effect) -> Self {
        self.effects.push(Arc::new(effect));
        self.with_marks_on_roots()
    }

    /// Pauses a root while `rule` holds, as the annotation `trueup.dev/paused` pauses any root: there
    /// is no pass and no clean-up, and the condition `Paused` says so. The rule's reads are recorded,
    /// so it may follow another object, such as Cluster API's Cluster.
    pub fn paused_when<K: View<Of = K> + Resource>(
        mut self,
        rule: impl Fn(&K, &Context<K>) -> Result<bool, Error> + Send + Sync + 'static,
    ) -> Self {
        let is_paused = move |pass| Context::<K>::new(pass).and_then(|cx| rule(cx.root(), &cx));
        self.steps.pause = Some((TypeId::of::<K>(), Box::new(is_paused)));
        self
    }

    /// Declares the RBAC verbs, such as `create`, with which passes write `K`. A verb on a
    /// subresource is written as in `eviction/create`.
    ///
    /// This only feeds [`rbac::rules`](crate::rbac::rules). The roots' status and Events need
    /// no declaration.
    pub fn writes<K: Resource<DynamicType = (), Scope: 'static>>(self, verbs: &[&str]) -> Self {
        self.writes_named::<K>(verbs, &[])
    }

    /// As [`writes`](Self::writes), for the objects with these names alone, as in `bind` on one
    /// ClusterRole. RBAC can't confine `create` to a name.
    pub fn writes_named<K: Resource<DynamicType = (), Scope: 'static>>(
        self,
        verbs: &[&str],
        names: &[&str],
    ) -> Self {
        self.with_rights(&ApiResource::erase::<K>(&()), is_namespaced::<K>(), verbs, names)
    }

    /// As [`owns`](Self::owns), for children that passes don't look inside. Only their metadata is watched,
    /// and nothing of the kind's other objects.
    pub fn applies<K: Resource<DynamicType = (), Scope: 'static> + 'static>(self) -> Self {
        self.applies_to(Source::<Applied<K>>::children())
    }

    /// As [`applies`](Self::applies), for children that are watched as `source` says: in member
    /// clusters, under a selector, optionally, or of a kind that is known only at run time.
    pub fn applies_to<V: View<Of: 'static>>(self, source: Source<V>) -> Self {
        self.with_children(source.any.viewed_as::<Applied<V::Of>>(Purpose::Owns))
    }

    /// Names the controller in logs and metrics, and after its [program](crate::Manager::name), on
    /// its children. The default is the root's kind in lower case.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// A handle that wakes this controller's keys.
    pub fn trigger(&self) -> Trigger {
        self.trigger.clone()
    }

    /// The roots and then the rest.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &AnySource> {
        std::iter::once(&self.roots).chain(&self.reads)
    }

    /// Whether it has effects or named children, for which the runtime may put a finalizer on a root.
    pub(crate) fn holds_roots(&self) -> bool {
        !self.effects.is_empty() || self.reads.iter().any(|source| source.purpose == Purpose::Owns)
    }

    pub(crate) fn check(&self, shard_by: Option<ShardBy>) -> Result<(), ManagerError> {
        let invalid = |rule| ManagerError::Settings(format!("controller {}: {rule}", self.name));
        if shard_by == Some(ShardBy::Namespace) && !self.roots.namespaced {
            let kind = &self.roots.resource.kind;
            return Err(invalid(format!(
                "{kind} is cluster-scoped, so it can't be sharded by namespace: shard by root"
            )));
        }
        self.check_declarations().map_err(invalid)
    }

    fn check_declarations(&self) -> Result<(), String> {
        self.sources().try_for_each(AnySource::check)?;
        self.limits.check()?;
        if self.roots.keeps != Keeps::All {
            return Err("its roots must be `Source::all()`".into());
        }
        let is_owned_on_demand =
            |it: &&AnySource| it.purpose == Purpose::Owns && it.keeps == Keeps::WhatIsRead;
        if let Some(AnySource { resource, .. }) = self.reads.iter().find(is_owned_on_demand) {
            return Err(format!(
                "it owns {0} on demand: own `Source::<{0}>::children()`",
                resource.kind
            ));
        }
        if self.steps.pause.as_ref().is_some_and(|(view, _)| *view != self.roots.view) {
            return Err("the rule of `paused_when` must take the roots' type".into());
        }
        for (position, name) in self.effects.iter().map(|effect| effect.name()).enumerate() {
            if name.is_empty() || names::label_value(name) != name {
                return Err(format!(
                    "{name:?} is not a valid name for an effect: it must be a label value"
                ));
            }
            if self.effects[..position].iter().any(|earlier| earlier.name() == name) {
                return Err(format!("two effects are named {name:?}"));
            }
        }
        Ok(())
    }

    fn with_source(mut self, source: AnySource) -> Self {
        let source = source.under(&self.roots);
        match self.reads.iter_mut().find(|declared| **declared == source) {
            Some(declared) => declared.merge(&source),
            None => self.reads.push(source),
        }
        self
    }

    fn with_children(self, source: AnySource) -> Self {
        let (mut verbs, name) = (vec!["create", "patch", "delete"], source.fields.name());
        verbs.extend(source.is_of(&ApiResource::erase::<Pod>(&())).then_some("resize/patch"));
        self.with_rights(&source.resource, source.namespaced, &verbs, name.as_slice())
            .with_source(source.clone())
            .with_source(source.viewed_as::<Marks>(Purpose::Marks))
            .with_marks_on_roots()
    }

    /// The runtime may put finalizers and annotations on the roots.
    fn with_marks_on_roots(mut self) -> Self {
        self.writes.push(Right::new(&self.roots.resource, self.roots.namespaced, "patch"));
        self
    }

    fn with_rights(
        mut self,
        resource: &ApiResource,
        namespaced: bool,
        verbs: &[&str],
        names: &[&str],
    ) -> Self {
        // The write layer reads an object back to settle a doubt, and a lost child is taken back.
        let implied = if verbs.contains(&"create") { &["get", "patch"][..] } else { &["get"] };
        let rights = verbs.iter().chain(implied).map(|verb| Right::new(resource, namespaced, verb));
        self.writes.extend(rights.map(|right| right.named(names)));
        self
    }
}

/// The first crate in a type's name that isn't one of those which only wrap a function or a future.
fn crate_of<T>() -> String {
    const WRAPPERS: [&str; 7] =
        ["alloc", "core", "futures_core", "futures_util", "std", "tracing", "trueup"];
    let paths =
        std::any::type_name::<T>().split(|c: char| !(c.is_alphanumeric() || "_:".contains(c)));
    let mut crates = paths.filter_map(|path| Some(path.split_once("::")?.0));
    let name = crates.find(|name| !name.is_empty() && !WRAPPERS.contains(name));
    name.unwrap_or("trueup").replace('_', "-")
}

impl fmt::Debug for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut controller = f.debug_struct("Controller");
        controller.field("name", &self.name).field("roots", &self.roots.resource.kind);
        controller.field("limits", &self.limits).finish_non_exhaustive()
    }
}
