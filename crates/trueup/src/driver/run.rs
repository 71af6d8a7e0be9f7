//! A manager's life: check, listen, win the lease, watch and reconcile, stop.

use std::{pin::pin, sync::Arc, time::Duration};

use http::StatusCode;
use serde::Deserialize;
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Plan, Shared,
    lease::Candidate,
    pass::dispatch,
    serve::{self, Port},
    transport,
    watch::Watch,
};
use crate::{Controller, ManagerError, Settings};

const GREETING_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn run(
    shared: Arc<Shared>,
    settings: Settings,
    controllers: Vec<Controller>,
    stop: impl Future<Output = ()>,
) -> Result<(), ManagerError> {
    let _fence = StopOnDrop(&shared);
    let plan = Plan::new(settings, &controllers).map_err(ManagerError::Settings)?;
    let plan = shared.plan.get_or_init(|| plan);
    shared.with(|engine| plan.install(engine));
    for (id, controller) in controllers.into_iter().enumerate() {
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
    let mut candidate = plan
        .settings
        .leader_election
        .clone()
        .map(|election| Candidate::new(shared.clone(), election));
    let start = async {
        // A write that began before the stores existed is in none of them, so lists must follow it.
        shared.writes.close();
        shared.writes.wait().await;
        shared.writes.reopen();
        greet(&shared).await?;
        if let Some(candidate) = &mut candidate {
            candidate.acquire().await;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        () = &mut stop => return Ok(()),
        started = start => started?,
    }

    let hold = async {
        match &mut candidate {
            Some(candidate) => candidate.hold().await,
            None => std::future::pending().await,
        }
    };
    let quiet = tokio::select! {
        biased;
        reason = hold => return Err(ManagerError::LeaseLost(reason)),
        quiet = lead(&shared, plan, &mut background, stop) => quiet?,
    };
    shared.fence.stop();
    if let Some((candidate, election)) =
        candidate.as_mut().zip(plan.settings.leader_election.as_ref())
    {
        // Keeping the lease gives a write in doubt that long to land before the successor lists.
        if quiet && shared.last_doubt.lock().is_none_or(|at| at.elapsed() > election.lease_duration)
        {
            candidate.release().await;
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
    background: &mut JoinSet<()>,
    stop: impl Future<Output = ()>,
) -> Result<bool, ManagerError> {
    for (cache, spec) in plan.specs.iter().enumerate() {
        background.spawn(
            Watch::new(shared.clone(), cache, spec.clone(), plan.settings.watch_timeout).run(),
        );
    }
    let (stopping, mut controllers) = (CancellationToken::new(), JoinSet::new());
    for wiring in &plan.wirings {
        tracing::info!(controller = wiring.name, "starting");
        controllers.spawn(dispatch(
            shared.clone(),
            wiring.clone(),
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
        shared.writes.close();
        shared.writes.wait().await;
    };
    if timeout(plan.settings.shutdown_timeout, drain).await.is_err() {
        tracing::warn!("passes were still running at the deadline, and are cancelled");
    }
    shared.fence.stop();
    Ok(shared.writes.is_empty())
}

/// Fails early on a wrong address or credentials, and learns whether protobuf is safe to use.
async fn greet(shared: &Shared) -> Result<(), ManagerError> {
    #[derive(Deserialize)]
    struct ServerVersion {
        minor: String,
    }

    let unreachable = |reason: String| ManagerError::Unreachable {
        server: shared.transport.server.clone(),
        reason,
    };
    let fetch = async {
        shared
            .transport
            .fetch(&transport::get("/version", "application/json")?, GREETING_TIMEOUT, None)
            .await
    };
    let reply = fetch.await.map_err(|failure| unreachable(failure.to_string()))?;
    if reply.status() == StatusCode::UNAUTHORIZED {
        return Err(unreachable("it doesn't accept the credentials (401)".into()));
    }
    let version = serde_json::from_slice::<ServerVersion>(reply.body()).ok();
    let minor = version.and_then(|version| version.minor.trim_end_matches('+').parse::<u32>().ok());
    _ = shared.protobuf.set(minor.is_some_and(|minor| minor <= trueup_protobuf::KUBERNETES_MINOR));
    Ok(())
}

/// Writes run in tasks that outlive the manager, so however it ends, they must start nothing more.
struct StopOnDrop<'a>(&'a Shared);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.fence.stop();
    }
}
