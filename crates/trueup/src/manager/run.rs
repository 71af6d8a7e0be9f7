//! A manager's life: check, listen, win the lease, watch and reconcile, stop.

use std::{pin::pin, sync::Arc};

use http::StatusCode;
use tokio::{
    task::{JoinError, JoinSet},
    time::timeout,
};

use super::{Manager, lease::Campaign};
use crate::{
    ManagerError,
    cluster::Cluster,
    controller::Controllers,
    observe::{self, Port},
};

/// The manager's own tasks.
#[derive(Default)]
struct Tasks {
    ports: JoinSet<()>,
    controllers: JoinSet<()>,
}

pub async fn run(manager: Manager, stop: impl Future<Output = ()>) -> Result<(), ManagerError> {
    let Manager { controllers, declared, config } = manager;
    let (_fence, registry) = (StopOnDrop(&controllers), &controllers.registry);
    let settings = registry.hub.settings();
    settings.check().map_err(ManagerError::Settings)?;
    declared.into_iter().try_for_each(|controller| controllers.add(controller).map(drop))?;
    let mut tasks = Tasks::default();
    controllers.launch(&mut tasks.controllers);
    for (address, port) in
        [(settings.metrics_address, Port::Metrics), (settings.health_address, Port::Health)]
    {
        if let Some(address) = address {
            tasks.ports.spawn(observe::serve(
                controllers.clone(),
                observe::bind(address).await?,
                port,
            ));
        }
    }

    let mut stop = pin!(stop);
    let start = async {
        greet(&registry.home).await?;
        match settings.leader_election.clone() {
            Some(election) => Campaign::win(registry, election, config).await.map(Some),
            None => Ok(None),
        }
    };
    let mut campaign = tokio::select! {
        biased;
        () = &mut stop => return Ok(()),
        error = tasks.supervise(&controllers) => return Err(crashed(error)),
        started = start => started?,
    };

    let lost = async {
        match &mut campaign {
            Some(campaign) => campaign.lost().await,
            None => std::future::pending().await,
        }
    };
    let quiet = tokio::select! {
        biased;
        error = lost => return Err(error),
        error = registry.run() => return Err(crashed(error)),
        quiet = lead(&controllers, &mut tasks, stop) => quiet?,
    };
    if let Some((campaign, election)) = campaign.zip(settings.leader_election.as_ref()) {
        // Keeping the lease gives a write in doubt that long to land before the successor lists.
        let last_doubt = *registry.term.last_doubt.lock();
        if quiet && last_doubt.is_none_or(|at| at.elapsed() > election.lease_duration) {
            campaign.release().await;
        } else {
            tracing::warn!("a write may still land, so the lease is left to run out");
        }
    }
    Ok(())
}

/// Reconciles until `stop`. Returns whether all passes and writes then ended in time.
async fn lead(
    controllers: &Arc<Controllers>,
    tasks: &mut Tasks,
    stop: impl Future<Output = ()>,
) -> Result<bool, ManagerError> {
    tracing::info!("starting");
    tokio::select! {
        biased;
        error = tasks.supervise(controllers) => return Err(crashed(error)),
        () = stop => {}
    }

    tracing::info!("stopping");
    controllers.stopping.cancel();
    let (hub, term) = (&controllers.registry.hub, &controllers.registry.term);
    let drain = async {
        while tasks.controllers.join_next().await.is_some() {}
        // The manager's client may be writing without a pause.
        term.fence.stop();
        term.writes.close();
        term.writes.wait().await;
    };
    let drained = timeout(hub.settings().shutdown_timeout, drain).await.is_ok();
    if !drained {
        tracing::warn!("passes were still running at the deadline, and are cancelled");
    }
    term.fence.stop();
    Ok(drained || term.writes.is_empty())
}

impl Tasks {
    /// Launches the controllers that are added, until a task panics.
    async fn supervise(&mut self, controllers: &Arc<Controllers>) -> JoinError {
        loop {
            controllers.launch(&mut self.controllers);
            let ended = tokio::select! {
                biased;
                Some(ended) = self.ports.join_next() => ended,
                Some(ended) = self.controllers.join_next() => ended,
                () = controllers.added.notified() => Ok(()),
            };
            if let Err(error) = ended {
                return error;
            }
        }
    }
}

fn crashed(error: JoinError) -> ManagerError {
    ManagerError::Crashed(error.to_string())
}

/// Fails early on a wrong address or credentials, and learns whether protobuf is safe to use.
async fn greet(home: &Cluster) -> Result<(), ManagerError> {
    let unreachable = |reason: String| ManagerError::Unreachable {
        server: home.transport.server.clone(),
        reason,
    };
    match home
        .check_version(&home.transport)
        .await
        .map_err(|failure| unreachable(failure.to_string()))?
    {
        StatusCode::UNAUTHORIZED => {
            Err(unreachable("it doesn't accept the credentials (401)".into()))
        }
        _ => Ok(()),
    }
}

/// Writes run in tasks that outlive the manager, so however it ends, they must start nothing more.
struct StopOnDrop<'a>(&'a Controllers);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.registry.term.fence.stop();
        self.0.stopping.cancel();
    }
}
