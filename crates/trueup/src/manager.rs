use std::sync::Arc;

use http::{HeaderValue, header::USER_AGENT};
use kube::{Client, Config};
use tokio::signal;

use crate::{
    Controller, ManagerError, Settings, connect,
    driver::{self, Shared},
};

/// Runs controllers on shared watches and stores.
#[must_use]
pub struct Manager {
    pub(crate) shared: Arc<Shared>,
    settings: Settings,
    controllers: Vec<Controller>,
    config: Option<Config>,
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
        if config.headers.iter().all(|(name, _)| name != USER_AGENT) {
            config.headers.extend(user_agent().map(|agent| (USER_AGENT, agent)));
        }
        let agent = config.headers.iter().find(|(name, _)| name == USER_AGENT);
        let agent = agent.and_then(|(_, agent)| agent.to_str().ok()).unwrap_or_default();
        let program = agent.split('/').next().unwrap_or_default();
        let manager = Self::on(client(config.clone())?, &config.cluster_url, program);
        Ok(Self { config: Some(config), ..manager })
    }

    /// Sets how the manager runs. Call it before using [`client`](Self::client), which an election
    /// binds only from then on.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.shared.fence.configure(settings.leader_election.is_some());
        self.settings = settings;
        self
    }

    /// Adds a controller.
    pub fn controller(mut self, controller: Controller) -> Self {
        self.controllers.push(controller);
        self
    }

    /// A client for code outside passes. Its writes show in every read once they return, and are
    /// refused while this process doesn't lead. They wake keys like anyone else's.
    pub fn client(&self) -> Client {
        driver::client(self.shared.clone(), None)
    }

    /// Runs until SIGTERM or Ctrl-C, then stops as [`run_until`](Self::run_until) does.
    pub async fn run(self) -> Result<(), ManagerError> {
        let signal = stop_signal().map_err(|error| ManagerError::Crashed(error.to_string()))?;
        self.run_until(signal).await
    }

    /// Runs until `stop` completes. Then no pass starts, running ones get
    /// [`Settings::shutdown_timeout`] to finish, and the lease is handed over.
    ///
    /// Dropping the future cancels all passes at once, and leaves the lease to run out.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), ManagerError> {
        driver::run(self.shared, self.settings, self.controllers, self.config, stop).await
    }

    pub(crate) fn on(client: Client, server: &http::Uri, program: &str) -> Self {
        Self {
            shared: Arc::new(Shared::new(client, server, program.into())),
            settings: Settings::default(),
            controllers: Vec::new(),
            config: None,
        }
    }
}

pub(crate) fn client(config: Config) -> Result<Client, ManagerError> {
    connect::client(config).map_err(ManagerError::Config)
}

/// The server takes what comes before the slash as the field manager of this process's writes.
fn user_agent() -> Option<HeaderValue> {
    let program = std::env::current_exe().ok()?.file_stem()?.to_str()?.to_owned();
    format!("{program}/trueup-{}", env!("CARGO_PKG_VERSION")).try_into().ok()
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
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
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { _ = signal::ctrl_c().await })
}
