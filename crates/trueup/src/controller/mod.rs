//! Declaring a controller, and running its passes.

mod dispatch;
mod metrics;
mod pass;
mod rights;
mod set;

use std::{
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use kube::{Resource, core::ApiResource};
use tokio::time::Instant;

pub use self::set::Running;
pub(crate) use self::{
    metrics::{Counters, Labels, labels},
    rights::Right,
    set::Controllers,
};
use crate::{
    Action, Applied, Context, Key, Source, View,
    engine::ControllerId,
    hub::Hub,
    object::source::{AnySource, is_namespaced},
    pass::{Failure, Pass, report},
    types::error::BoxError,
};

/// A reconciler, with the sources that it reads.
///
/// Nothing says what should wake it. Each pass's reads decide that.
#[must_use]
pub struct Controller {
    pub(crate) name: String,
    pub(crate) roots: AnySource,
    pub(crate) reads: Vec<AnySource>,
    pub(crate) writes: Vec<Right>,
    pub(crate) min_interval: Duration,
    pub(crate) code: Code,
    pub(crate) trigger: Trigger,
}

/// The two steps of a pass that know the root's type.
#[derive(Clone)]
pub(crate) struct Code {
    pub reconcile: Arc<Reconcile>,
    /// Runs after a pass that left the root's status alone.
    pub report: fn(Arc<Pass>, Option<Failure>) -> BoxFuture<'static, ()>,
}

type Reconcile = dyn Fn(Arc<Pass>) -> BoxFuture<'static, Result<Action, BoxError>> + Send + Sync;

/// Wakes a controller's keys from outside, for state that the runtime can't watch.
#[derive(Clone, Debug)]
pub struct Trigger(pub(crate) Arc<OnceLock<(Weak<Hub>, ControllerId)>>);

impl Controller {
    /// Runs `reconcile` for every object of kind `K` in the manager's namespaces.
    ///
    /// It isn't called for a root that is gone. To clean up outside the cluster, see
    /// [`Context::finalizer`].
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
        let reconcile = move |pass: Arc<Pass>| match Context::<K>::new(pass) {
            Ok(cx) if cx.pass.root.terminating => {
                let reconciled = reconcile(cx.root().clone(), cx.clone());
                Box::pin(async move {
                    let result = reconciled.await.map_err(Into::into);
                    let collected = cx.collect_children().await;
                    result.and_then(|action| Ok(collected.map(|()| action)?))
                }) as BoxFuture<_>
            }
            Ok(cx) => {
                reconcile(cx.root().clone(), cx).map(|result| result.map_err(Into::into)).boxed()
            }
            Err(error) => std::future::ready(Err(error.into())).boxed(),
        };
        Self {
            name: roots.any.resource.kind.to_lowercase(),
            roots: roots.any,
            reads: Vec::new(),
            writes: Vec::new(),
            min_interval: Duration::ZERO,
            code: Code {
                reconcile: Arc::new(reconcile),
                report: |pass, failure| report::<K>(pass, failure).boxed(),
            },
            trigger: Trigger(Arc::default()),
        }
    }

    /// Declares a source that passes may read. In the root's cluster, it is full before the first pass.
    /// The roots themselves can be read without this.
    pub fn reads<V: View>(mut self, source: Source<V>) -> Self {
        match self.reads.iter_mut().find(|declared| **declared == source.any) {
            Some(declared) => declared.optional &= source.any.optional,
            None => self.reads.push(source.any),
        }
        self
    }

    /// Declares the RBAC verbs, such as `create`, with which passes write `K`. A verb on a
    /// subresource is written as in `eviction/create`.
    ///
    /// This only feeds [`rbac::rules`](crate::rbac::rules). The roots' status and Events need
    /// no declaration.
    pub fn writes<K: Resource<DynamicType = (), Scope: 'static>>(self, verbs: &[&str]) -> Self {
        self.with_rights(&ApiResource::erase::<K>(&()), is_namespaced::<K>(), verbs)
    }

    /// Declares the source and the verbs that [`Context::apply`] needs for children of kind `K`.
    /// That source holds metadata alone, so to read the children, also declare [`reads`](Self::reads).
    pub fn applies<K: Resource<DynamicType = (), Scope: 'static> + 'static>(self) -> Self {
        self.applies_to(Source::<Applied<K>>::all())
    }

    /// As [`applies`](Self::applies), for children that are watched as `source` says: in member
    /// clusters, under a selector, optionally, or of a kind that is known only at run time.
    pub fn applies_to<V: View<Of: 'static>>(self, source: Source<V>) -> Self {
        let AnySource { resource, namespaced, .. } = &source.any;
        self.reads(source.viewed_as::<Applied<V::Of>>()).with_rights(
            resource,
            *namespaced,
            &["create", "patch", "delete"],
        )
    }

    /// Names the controller in logs and metrics. The default is the root's kind in lower case.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Starts a key's passes at least this far apart, so that a storm of changes becomes a few
    /// passes. A change after a quiet spell is still handled at once.
    pub fn min_interval(mut self, interval: Duration) -> Self {
        self.min_interval = interval;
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

    fn with_rights(mut self, resource: &ApiResource, namespaced: bool, verbs: &[&str]) -> Self {
        // The write layer reads an object back to settle a doubt.
        let rights =
            verbs.iter().chain(&["get"]).map(|verb| Right::new(resource, namespaced, verb));
        self.writes.extend(rights);
        self
    }
}

impl Trigger {
    /// Asks for a pass that starts after this call, in each cluster where the key has a root.
    ///
    /// It does nothing for a key that has no root, or before the controller runs: every root gets
    /// a pass when it is first seen.
    pub fn wake(&self, key: &Key) {
        if let Some((hub, controller)) = self.0.get()
            && let Some(hub) = hub.upgrade()
        {
            hub.with(|engine| engine.trigger(*controller, key, Instant::now()));
        }
    }
}
