//! Starting and stopping: the manager, its handle, its Lease, its flags and its installation.

#[cfg(feature = "args")]
pub mod args;
mod chart;
mod greeting;
mod handle;
mod install;
mod lease;
pub mod rbac;
mod run;
mod serving;
mod store;
mod task;

use std::{fmt, sync::Arc};

use fastrand::Rng;
use jiff::Timestamp;
use kube::{Client, Config, client::Body};
use tokio::signal;

pub use self::{
    handle::Handle,
    install::Installation,
    store::{Change, Changes, Store},
    task::Stop,
};
use self::{
    store::Stores,
    task::{LeaderTask, Task},
};
use crate::{
    Controller, LeaderElection, ManagerError, Settings,
    cluster::{self, Author, connect},
    controller::Controllers,
    hub::Hub,
    observe::Additions,
    pass::Current,
    sync::{Access, Registry},
};

/// Marks a request that a manager's client answers itself, with a [`Handle`] as an extension.
#[derive(Clone)]
pub(crate) struct AskForHandle;

/// Runs controllers on shared watches and stores.
#[must_use]
pub struct Manager {
    pub(crate) controllers: Arc<Controllers>,
    declared: Vec<Controller>,
    config: Option<Config>,
    tasks: Vec<Task>,
    leader_tasks: Vec<LeaderTask>,
    stores: Stores,
    additions: Additions,
}

impl Manager {
    /// Finds the cluster as kubectl does: `KUBECONFIG`, `~/.kube/config`, then in-cluster.
    pub async fn infer() -> Result<Self, ManagerError> {
        Self::connect(connect::infer().map_err(ManagerError::Config)?)
    }

    /// Uses this cluster. Call it inside a Tokio runtime.
    ///
    /// Credentials that come from a file or a plugin are renewed when they expire or are refused.
    pub fn new(mut config: Config) -> Result<Self, ManagerError> {
        connect::proxy::reconsider(&mut config);
        Self::connect(config)
    }

    /// As [`new`](Self::new), for a configuration whose proxy was chosen by kubectl's rules.
    pub(crate) fn connect(mut config: Config) -> Result<Self, ManagerError> {
        let path = std::env::current_exe().unwrap_or_default();
        let is_named = config.headers.iter().any(|(name, _)| name == http::header::USER_AGENT);
        let program =
            connect::identify(&mut config, path.file_stem().and_then(|name| name.to_str()));
        let client = connect::client(config.clone()).map_err(ManagerError::Config)?;
        let hub = Hub::new(&program, Box::new(Timestamp::now), Rng::new());
        let manager = Self::on(hub, Access { client, server: config.cluster_url.clone() });
        *manager.controllers.program.lock() = is_named.then_some(program);
        Ok(Self { config: Some(config), ..manager })
    }

    /// Names the program. Its controllers mark their children and their status fields with this and
    /// their own names, so that no other program deletes those. Keep it from one version to the next.
    ///
    /// The default is the product in the configuration's `User-Agent` if it has one, and otherwise
    /// the name of the crate that has the reconciler.
    pub fn name(self, name: impl Into<String>) -> Self {
        *self.controllers.program.lock() = Some(name.into());
        self
    }

    /// Sets how the manager runs. Call it before using [`client`](Self::client), which an election
    /// binds only from then on.
    pub fn settings(self, mut settings: Settings) -> Self {
        let Registry { hub, term, .. } = &*self.controllers.registry;
        if settings.shard_by.is_some() {
            let name =
                hub.program.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            settings.leader_election.get_or_insert_with(|| LeaderElection::new(name));
        }
        term.fence.configure(settings.leader_election.is_some());
        hub.configure(settings);
        self
    }

    /// Adds a controller.
    pub fn controller(mut self, controller: Controller) -> Self {
        self.declared.push(controller);
        self
    }

    /// A client for code outside passes. Its writes show in every read once they return, and are
    /// refused while this process doesn't lead. They wake keys like anyone else's.
    /// Among shards, one replica leads.
    pub fn client(&self) -> Client {
        let (Registry { home, term, .. }, handle) = (&*self.controllers.registry, self.handle());
        let (home, term, namespace) =
            (home.clone(), term.clone(), home.transport.default_namespace());
        let send = move |request: http::Request<Body>| {
            let (home, term, handle) = (home.clone(), term.clone(), handle.clone());
            async move {
                if request.extensions().get::<AskForHandle>().is_some() {
                    return Ok(http::Response::builder().extension(handle).body(Body::empty())?);
                }
                let author = Current::author(&term).unwrap_or(Author::Leader);
                cluster::handle(home, term, author, request).await
            }
        };
        Client::new(tower::service_fn(send), namespace)
    }

    /// A client that writes whether or not this process leads, as a webhook's handler may have to. Its
    /// writes show in reads only when the watch brings them.
    pub fn unfenced_client(&self) -> Client {
        self.controllers.registry.home.transport.client.clone()
    }

    /// Starts and stops controllers, and adds and removes member clusters, now or while this runs.
    pub fn handle(&self) -> Handle {
        Handle(Arc::downgrade(&self.controllers))
    }

    /// Runs until SIGTERM or Ctrl-C, then stops as [`run_until`](Self::run_until) does.
    pub async fn run(self) -> Result<(), ManagerError> {
        let signal = stop_signal().map_err(|error| ManagerError::Crashed(error.to_string()))?;
        self.run_until(signal).await
    }

    /// Runs until `stop` completes. Then no pass starts, running passes and tasks get
    /// [`Settings::shutdown_timeout`] to finish, and the lease is handed over.
    ///
    /// Dropping the future cancels all passes at once, and leaves the lease to run out.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), ManagerError> {
        run::run(self, stop).await
    }

    pub(crate) fn on(hub: Hub, home: Access) -> Self {
        let controllers = Arc::new(Controllers::new(Registry::new(hub, home)));
        let (declared, config, tasks, leader_tasks, stores, additions) = Default::default();
        Self { controllers, declared, config, tasks, leader_tasks, stores, additions }
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut manager = f.debug_struct("Manager");
        manager.field("settings", &self.controllers.registry.hub.settings());
        manager.field("controllers", &self.declared).finish_non_exhaustive()
    }
}

#[cfg(unix)]
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal::unix::signal(signal::unix::SignalKind::terminate())?;
    let mut interrupt = signal::unix::signal(signal::unix::SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { _ = signal::ctrl_c().await })
}
