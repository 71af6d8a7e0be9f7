//! A manager's life: check, listen, win the Lease, watch and reconcile, and stop or stand again.

use std::{
    ops::ControlFlow::{Break, Continue},
    pin::pin,
    sync::Arc,
};

use kube::Config;
use tokio::{
    sync::Notify,
    task::{JoinError, JoinSet},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{
    LeaderTask, Manager, Task,
    greeting::greet,
    lease::{Campaign, step_down},
};
use crate::{
    ManagerError,
    controller::Controllers,
    observe::{self, Endpoints, Port},
};

type Ending = Result<(), ManagerError>;

/// All that a running manager has spawned, but its watches.
struct Tasks {
    set: Arc<Controllers>,
    ports: JoinSet<()>,
    controllers: JoinSet<()>,
    users: JoinSet<Ending>,
    leaders: JoinSet<Ending>,
    /// Those that outlast the rest, and what stops them.
    last: JoinSet<Ending>,
    drained: CancellationToken,
}

pub async fn run(manager: Manager, stop: impl Future<Output = ()>) -> Ending {
    let Manager { controllers: set, declared, config, tasks: own, leader_tasks, stores, additions } =
        manager;
    let (ports, controllers, users, leaders, last, drained) = Default::default();
    let mut tasks = Tasks { set: set.clone(), ports, controllers, users, leaders, last, drained };
    let (registry, settings) = (&set.registry, set.registry.hub.settings());
    settings.check().and_then(|()| additions.check()).map_err(ManagerError::Settings)?;
    if settings.leader_election.is_some() {
        registry.hub.with(|engine| engine.stand_by(settings.shard_by, settings.has_warm_standby()));
    }
    declared.into_iter().try_for_each(|controller| set.add(controller).map(drop))?;
    set.launch(&mut tasks.controllers);
    set.begun.cancel();
    stores.open().map_err(ManagerError::Settings)?;
    *registry.term.obstacle.lock() = Some("waiting for the API server".into());
    let endpoints = Arc::new(Endpoints { controllers: set.clone(), additions });
    for (address, port) in
        [(settings.metrics_address, Port::Metrics), (settings.health_address, Port::Health)]
    {
        if let Some(address) = address {
            tasks.ports.spawn(observe::serve(
                endpoints.clone(),
                observe::listen(address).await?,
                port,
            ));
        }
    }

    let greeted = Notify::new();
    let watch = async {
        greet(registry).await?;
        greeted.notify_one();
        Err(crashed(registry.run().await))
    };
    own.into_iter().for_each(|task| tasks.spawn(task));
    tokio::select! {
        biased;
        ending = tasks.work(&leader_tasks, config, greeted.notified(), stop) => ending,
        ending = watch => ending,
    }
}

impl Tasks {
    /// Stands by and works, as often as the Lease is lost, and stops.
    async fn work(
        &mut self,
        leader_tasks: &[LeaderTask],
        config: Option<Config>,
        greeted: impl Future<Output = ()>,
        stop: impl Future<Output = ()>,
    ) -> Ending {
        let (registry, mut stop) = (self.set.registry.clone(), pin!(stop));
        let election = registry.hub.settings().leader_election.clone();
        let mut greeted = Some(greeted);
        loop {
            let win = async {
                match greeted.take() {
                    Some(greeted) => greeted.await,
                    None => step_down(&registry).await,
                }
                match election.clone() {
                    Some(election) => {
                        Campaign::win(&registry, election, config.clone()).await.map(Some)
                    }
                    None => Ok(None),
                }
            };
            let won = tokio::select! {
                biased;
                ending = self.supervise(&mut stop) => Break(ending?),
                won = win => Continue(won?),
            };
            let mut campaign = match won {
                Continue(campaign) => campaign,
                Break(ending) => return self.stop(ending).await.0,
            };

            tracing::info!("starting");
            let lost = async {
                let Some(campaign) = &mut campaign else {
                    registry.term.leads.send_replace(true);
                    return std::future::pending().await;
                };
                campaign.serve(&registry).await
            };
            let ending = tokio::select! {
                biased;
                reason = lost => {
                    tracing::warn!(reason = reason?, "lost the lease: standing by");
                    self.leaders = JoinSet::new();
                    continue;
                }
                ending = self.lead(leader_tasks, &mut stop) => ending?,
            };
            let (ending, quiet) = self.stop(ending).await;
            if let Some((campaign, election)) = campaign.zip(election) {
                // Keeping the lease gives a write in doubt that long to land before the successor lists.
                let last_doubt = *registry.term.last_doubt.lock();
                if quiet && last_doubt.is_none_or(|at| at.elapsed() > election.lease_duration) {
                    campaign.release().await;
                } else {
                    tracing::warn!("a write may still land, so the lease is left to run out");
                }
            }
            return ending;
        }
    }

    /// As [`supervise`](Self::supervise), and starts the leader's tasks once this process leads.
    async fn lead(
        &mut self,
        tasks: &[LeaderTask],
        stop: impl Future<Output = ()>,
    ) -> Result<Ending, ManagerError> {
        let (mut leads, mut stop) = (self.set.registry.term.leads.subscribe(), pin!(stop));
        tokio::select! {
            biased;
            _ = leads.wait_for(|leads| *leads) => {}
            ending = self.supervise(&mut stop) => return ending,
        }
        for task in tasks {
            self.leaders.spawn(task().run(self.set.stopping.clone()));
        }
        self.supervise(stop).await
    }

    fn spawn(&mut self, task: Task) {
        match task.is_last {
            true => self.last.spawn(task.run(self.drained.clone())),
            false => self.users.spawn(task.run(self.set.stopping.clone())),
        };
    }

    /// Launches the controllers that are added, until `stop` or the failure of a user's task, and
    /// returns what the manager is to end with. It fails if one of the runtime's own tasks panics.
    async fn supervise(&mut self, stop: impl Future<Output = ()>) -> Result<Ending, ManagerError> {
        let mut stop = pin!(stop);
        loop {
            if let Some(failure) = self.set.failure.lock().take() {
                return Ok(Err(failure));
            }
            self.set.launch(&mut self.controllers);
            tokio::select! {
                biased;
                Some(ended) = self.ports.join_next() => ended.map_err(crashed)?,
                Some(ended) = self.controllers.join_next() => ended.map_err(crashed)?,
                Some(ended) = self.users.join_next() => if let failure @ Err(_) = ended.map_err(crashed)? {
                    return Ok(failure);
                },
                Some(ended) = self.leaders.join_next() => if let failure @ Err(_) = ended.map_err(crashed)? {
                    return Ok(failure);
                },
                Some(ended) = self.last.join_next() => if let failure @ Err(_) = ended.map_err(crashed)? {
                    return Ok(failure);
                },
                () = &mut stop => return Ok(self.set.failure.lock().take().map_or(Ok(()), Err)),
                () = self.set.added.notified() => {}
            }
        }
    }

    /// Returns the first failure, and whether all writes ended in time.
    async fn stop(&mut self, mut ending: Ending) -> (Ending, bool) {
        tracing::info!("stopping");
        self.set.stopping.cancel();
        let (hub, term) = (&self.set.registry.hub, &self.set.registry.term);
        let drain = async {
            tokio::select! {
                biased;
                () = term.fence.expired() => self.leaders = JoinSet::new(),
                () = join(&mut self.leaders, &mut ending) => {}
            }
            join(&mut self.users, &mut ending).await;
            while self.controllers.join_next().await.is_some() {}
            // The manager's client may be writing without a pause.
            term.fence.stop();
            term.writes.close();
            term.writes.wait().await;
            self.drained.cancel();
            join(&mut self.last, &mut ending).await;
        };
        let drained = timeout(hub.settings().shutdown_timeout, drain).await.is_ok();
        if !drained {
            tracing::warn!("passes or tasks were still running at the deadline, and are cancelled");
            self.users.abort_all();
            self.leaders.abort_all();
        }
        term.fence.stop();
        (ending, drained || term.writes.is_empty())
    }
}

/// Writes run in tasks that outlive the manager, so however it ends, they must start nothing more.
impl Drop for Tasks {
    fn drop(&mut self) {
        self.set.registry.term.fence.stop();
        self.set.stopping.cancel();
    }
}

/// Waits for all of them, and keeps the first failure.
async fn join(tasks: &mut JoinSet<Ending>, ending: &mut Ending) {
    while let Some(ended) = tasks.join_next().await {
        if ending.is_ok() {
            *ending = ended.map_err(crashed).flatten();
        }
    }
}

fn crashed(error: JoinError) -> ManagerError {
    ManagerError::Crashed(error.to_string())
}
