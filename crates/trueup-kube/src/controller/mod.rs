//! kube-runtime's `Controller`. Each method means what it means there.

mod action;
mod run;
mod triggers;

use std::{fmt::Debug, hash::Hash, time::Duration};

use futures::{
    FutureExt, Stream, StreamExt,
    future::BoxFuture,
    stream::{BoxStream, SelectAll},
};
pub use kube::runtime::controller::{
    Action, Error, ReconcileReason, ReconcileRequest, RunnerError, trigger_owners, trigger_self,
    trigger_with,
};
use kube::{
    Api, Client, Resource,
    runtime::{
        WatchStreamExt,
        reflector::{ObjectRef, Store, store::Writer},
    },
};
use serde::de::DeserializeOwned;
use std::sync::Arc;
use trueup::{
    ManagerError, Settings,
    guest::{self, Watched},
    rbac,
};

use self::triggers::Request;
use crate::watcher::{self, events, watched};

/// How often, and how many at once, reconciles may run.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Config {
    debounce: Duration,
    concurrency: u16,
}

impl Config {
    /// Waits until an object has had no trigger for this long, before it is reconciled.
    pub fn debounce(self, debounce: Duration) -> Self {
        Self { debounce, ..self }
    }

    /// Runs up to this many reconciles at once. Zero, the default, is no limit.
    pub fn concurrency(self, concurrency: u16) -> Self {
        Self { concurrency, ..self }
    }
}

/// Reconciles the objects of kind `K` whenever they, or the objects that it is told about, change.
#[must_use]
pub struct Controller<K: Resource<DynamicType: Eq + Hash> + 'static> {
    client: Client,
    dyntype: K::DynamicType,
    store: Store<K>,
    triggers: SelectAll<BoxStream<'static, watcher::Result<Request<K>>>>,
    /// Unknown if the roots come from a stream.
    roots: Option<Watched>,
    /// What else it watches, with `None` for a stream.
    others: Vec<Option<Watched>>,
    /// With the one that has its roots.
    streams_of_own_kind: usize,
    declarations: Vec<Box<dyn Fn(trueup::Controller) -> trueup::Controller + Send + Sync>>,
    config: Config,
    graceful_shutdowns: Vec<BoxFuture<'static, ()>>,
    forced_shutdowns: Vec<BoxFuture<'static, ()>>,
}

impl<K> Controller<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
    K::DynamicType: Eq + Hash + Clone + Debug + Send + Sync + Unpin,
{
    /// Reconciles the objects of `api`, whose client must be a [manager's](crate::Manager::client).
    pub fn new(api: Api<K>, config: watcher::Config) -> Self
    where
        K::DynamicType: Default,
    {
        Self::new_with(api, config, Default::default())
    }

    /// As [`new`](Self::new), for a dynamic kind.
    pub fn new_with(api: Api<K>, config: watcher::Config, dyntype: K::DynamicType) -> Self {
        let (roots, writer) =
            (watched(&api, &config, Some(&dyntype)), Writer::new(dyntype.clone()));
        let (client, store) = (api.into_client(), writer.as_reader());
        let objects = events(roots.clone(), client.clone()).reflect(writer).applied_objects();
        Self { roots: Some(roots), ..Self::for_stream_with(&client, objects, store, dyntype) }
    }

    /// Reconciles the objects of a stream that begins with a [`watcher`](crate::watcher()), and that
    /// fills `store`. Unlike kube-runtime's, it takes the manager's client.
    pub fn for_stream(
        client: &Client,
        objects: impl Stream<Item = watcher::Result<K>> + Send + 'static,
        store: Store<K>,
    ) -> Self
    where
        K::DynamicType: Default,
    {
        Self::for_stream_with(client, objects, store, Default::default())
    }

    /// As [`for_stream`](Self::for_stream), for a dynamic kind.
    pub fn for_stream_with(
        client: &Client,
        objects: impl Stream<Item = watcher::Result<K>> + Send + 'static,
        store: Store<K>,
        dyntype: K::DynamicType,
    ) -> Self {
        Self::bare(client, store, dyntype).triggered_by_roots(objects)
    }

    /// As [`for_stream`](Self::for_stream), for a subscriber of a shared reflector.
    pub fn for_shared_stream(
        client: &Client,
        objects: impl Stream<Item = Arc<K>> + Send + 'static,
        store: Store<K>,
    ) -> Self
    where
        K::DynamicType: Default,
    {
        Self::for_shared_stream_with(client, objects, store, Default::default())
    }

    /// As [`for_shared_stream`](Self::for_shared_stream), for a dynamic kind.
    pub fn for_shared_stream_with(
        client: &Client,
        objects: impl Stream<Item = Arc<K>> + Send + 'static,
        store: Store<K>,
        dyntype: K::DynamicType,
    ) -> Self {
        Self::bare(client, store, dyntype).triggered_by_roots(objects.map(Ok))
    }

    /// Sets its concurrency and its debounce.
    pub fn with_config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// The store of the objects that it reconciles.
    pub fn store(&self) -> Store<K> {
        self.store.clone()
    }

    /// Reconciles every object whenever the stream has an item.
    pub fn reconcile_all_on(self, trigger: impl Stream<Item = ()> + Send + 'static) -> Self {
        let (store, dyntype) = (self.store(), self.dyntype.clone());
        let all = move |()| {
            let roots = store.state().into_iter();
            futures::stream::iter(Vec::from_iter(
                roots.map(|root| ObjectRef::from_obj_with(&*root, dyntype.clone())),
            ))
        };
        self.reconcile_on(trigger.flat_map(all))
    }

    /// Reconciles each object that the stream names.
    pub fn reconcile_on(
        mut self,
        trigger: impl Stream<Item = ObjectRef<K>> + Send + 'static,
    ) -> Self {
        self.triggers.push(trigger.map(|root| Ok(Request { root, changed: None })).boxed());
        self
    }

    /// Once `trigger` completes, starts no more reconciles, and ends when those that are running have.
    pub fn graceful_shutdown_on(
        mut self,
        trigger: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.graceful_shutdowns.push(trigger.boxed());
        self
    }

    /// Shuts down gracefully at SIGTERM or Ctrl-C, and at once at a second signal.
    pub fn shutdown_on_signal(mut self) -> Self {
        let (first, has_come) = tokio::sync::oneshot::channel::<()>();
        let second = async {
            guest::stop_signal().await;
            tracing::info!("stopping: a second signal cancels the reconciles that are running");
            drop(first);
            guest::stop_signal().await;
        };
        self.forced_shutdowns.push(second.boxed());
        self.graceful_shutdown_on(has_come.map(drop))
    }

    /// Adds to the trueup controller beneath this one: its name, the sources and children that the
    /// reconciler uses through [`context`](crate::context), and the writes for [`rules`](Self::rules).
    ///
    /// ```no_run
    /// # use k8s_openapi::api::{apps::v1::Deployment, core::v1::{ConfigMap, Secret}};
    /// # use trueup::Source;
    /// # fn example(controller: trueup_kube::Controller<ConfigMap>) {
    /// let controller = controller.declare(|it| it.reads(Source::<Secret>::on_demand()).applies::<Deployment>());
    /// # }
    /// ```
    pub fn declare(
        mut self,
        add: impl Fn(trueup::Controller) -> trueup::Controller + Send + Sync + 'static,
    ) -> Self {
        self.declarations.push(Box::new(add));
        self
    }

    /// The RBAC rules for what it watches, its objects' status, Events, and what it [declares](Self::declare).
    /// Declare its other writes with [`trueup::Controller::writes`].
    ///
    /// It fails if the controller was given a stream, since that doesn't say what it watches.
    pub fn rules(&self, settings: &Settings) -> Result<rbac::Rules, ManagerError> {
        let source = |watched: &Option<Watched>| {
            let unknown =
                || ManagerError::Settings("a stream doesn't say which rights it needs".into());
            watched.as_ref().ok_or_else(unknown)?.source()
        };
        let idle = |_| std::future::pending().boxed();
        let mut controller = guest::controller::<K>(source(&self.roots)?, Default::default(), idle);
        for other in &self.others {
            controller = controller.reads(source(other)?);
        }
        rbac::rules(&[self.declarations.iter().fold(controller, |it, add| add(it))], settings)
    }

    fn bare(client: &Client, store: Store<K>, dyntype: K::DynamicType) -> Self {
        let (triggers, roots, others, declarations, config, graceful_shutdowns, forced_shutdowns) =
            Default::default();
        Self {
            client: client.clone(),
            dyntype,
            store,
            triggers,
            roots,
            others,
            streams_of_own_kind: 0,
            declarations,
            config,
            graceful_shutdowns,
            forced_shutdowns,
        }
    }
}

impl<K: Resource<DynamicType: Eq + Hash> + 'static> Debug for Controller<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut controller = f.debug_struct("Controller");
        controller
            .field("kind", &K::kind(&self.dyntype))
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
