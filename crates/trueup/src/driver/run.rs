//! A manager's life: check, listen, win the lease, watch and reconcile, stop.

use std::{pin::pin, sync::Arc};

use http::StatusCode;
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Plan, Shared,
    lease::Campaign,
    pass::dispatch,
    serve::{self, Port},
    watch::Watch,
};
use crate::{Controller, ManagerError, Settings};

pub async fn run(
    shared: Arc<Shared>,
    settings: Settings,
    controllers: Vec<Controller>,
    config: Option<kube::Config>,
    stop: impl Future<Output = ()>,
) -> Result<(), ManagerError> {
    let _fence = StopOnDrop(&shared);
    let plan = Plan::new(settings, &controllers).map_err(ManagerError::Settings)?;
    let plan = shared.plan.get_or_init(|| plan);
    shared.with(|engine| plan.install(engine));
    shared.early_writes.close();
    for (id, controller) in controllers.iter().enumerate() {
        _ = controller.trigger.0.set((Arc::downgrade(&shared), id));
    }

    let mut background = JoinSet::new();
    for (address, port) in [
        (plan.settings.metrics_address, Port::Metrics),
        (plan.settings.health_address, Port::Health),
    ] {
        if let Some(address) = address {
            background.spawn(serve::serve(shared.clone(), serve::bind(address).await?, port));
        }
    }

    let mut stop = pin!(stop);
    let start = async {
        // A write that began before the stores existed is in none of them, so lists must follow it.
        shared.early_writes.wait().await;
        greet(&shared).await?;
        match plan.settings.leader_election.clone() {
            Some(election) => Campaign::win(shared.clone(), election, config).await.map(Some),
            None => Ok(None),
        }
    };
    let mut campaign = tokio::select! {
        biased;
        () = &mut stop => return Ok(()),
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
        quiet = lead(&shared, plan, controllers, &mut background, stop) => quiet?,
    };
    if let Some((campaign, election)) = campaign.zip(plan.settings.leader_election.as_ref()) {
        // Keeping the lease gives a write in doubt that long to land before the successor lists.
        if quiet && shared.last_doubt.lock().is_none_or(|at| at.elapsed() > election.lease_duration)
        {
            campaign.release().await;
        } else {
            tracing::warn!("a write may still land, so the lease is left to run out");
        }
    }
    Ok(())
}

/// Watches and reconciles until `stop`. Returns whether all passes and writes then ended in time.
async fn lead(
    shared: &Arc<Shared>,
    plan: &Plan,
    declared: Vec<Controller>,
    background: &mut JoinSet<()>,
    stop: impl Future<Output = ()>,
) -> Result<bool, ManagerError> {
    for (cache, collection) in plan.collections.iter().enumerate() {
        background.spawn(
            Watch::new(shared.clone(), cache, collection.clone(), plan.settings.watch_timeout)
                .run(),
        );
    }
    let (stopping, mut controllers) = (CancellationToken::new(), JoinSet::new());
    // A reconciler may hold the manager's client, so `Shared` must not hold the reconciler.
    for (declaration, declared) in plan.declarations.iter().zip(declared) {
        tracing::info!(controller = declaration.name, "starting");
        controllers.spawn(dispatch(
            shared.clone(),
            declaration.clone(),
            declared.code,
            plan.settings.pass_timeout,
            stopping.clone(),
        ));
    }
    tokio::select! {
        biased;
        Some(Err(error)) = background.join_next() => return Err(ManagerError::Crashed(error.to_string())),
        Some(Err(error)) = controllers.join_next() => return Err(ManagerError::Crashed(error.to_string())),
        () = stop => {}
    }

    tracing::info!("stopping");
    stopping.cancel();
    let drain = async {
        while controllers.join_next().await.is_some() {}
        // The manager's client may be writing without a pause.
        shared.fence.stop();
        shared.writes.close();
        shared.writes.wait().await;
    };
    let drained = timeout(plan.settings.shutdown_timeout, drain).await.is_ok();
    if !drained {
        tracing::warn!("passes were still running at the deadline, and are cancelled");
    }
    shared.fence.stop();
    Ok(drained || shared.writes.is_empty())
}

/// Fails early on a wrong address or credentials, and learns whether protobuf is safe to use.
async fn greet(shared: &Shared) -> Result<(), ManagerError> {
    let unreachable = |reason: String| ManagerError::Unreachable {
        server: shared.transport.server.clone(),
        reason,
    };
    match shared.check_version().await.map_err(|failure| unreachable(failure.to_string()))? {
        StatusCode::UNAUTHORIZED => {
            Err(unreachable("it doesn't accept the credentials (401)".into()))
        }
        _ => Ok(()),
    }
}

/// Writes run in tasks that outlive the manager, so however it ends, they must start nothing more.
struct StopOnDrop<'a>(&'a Shared);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.fence.stop();
    }
}
