//! Leader election, on a thread of its own, so that no busy reconciler or store can cost the Lease.

mod candidate;

use std::sync::Arc;

use tokio::{runtime, sync::oneshot};
use tracing::instrument::WithSubscriber;

use self::candidate::Candidate;
use crate::{LeaderElection, ManagerError, cluster::connect, sync::Registry};

/// A Lease that is being renewed. Dropping this leaves it to run out.
pub struct Campaign {
    release: oneshot::Sender<()>,
    ended: oneshot::Receiver<ManagerError>,
}

impl Campaign {
    /// Waits as a standby, and returns once this process leads.
    ///
    /// A client's connections belong to the runtime that made it, so the thread makes its own from
    /// `config`. With none, the Lease is kept on the caller's runtime.
    pub async fn win(
        registry: &Arc<Registry>,
        settings: LeaderElection,
        config: Option<kube::Config>,
    ) -> Result<Self, ManagerError> {
        let ((won, leading), (release, released)) = (oneshot::channel(), oneshot::channel());
        let ((end, ended), apart) = (oneshot::channel(), config.is_some());
        let registry = registry.clone();
        let life = async move {
            if let Err(error) = campaign(registry, settings, config, won, released).await {
                _ = end.send(error);
            }
        };
        let life = life.with_current_subscriber();
        if apart {
            let spawn = || {
                let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
                std::thread::Builder::new()
                    .name("lease".into())
                    .spawn(move || runtime.block_on(life))
            };
            spawn().map_err(|error| ManagerError::Crashed(error.to_string()))?;
        } else {
            tokio::spawn(life);
        }
        let mut campaign = Self { release, ended };
        if leading.await.is_ok() { Ok(campaign) } else { Err(campaign.lost().await) }
    }

    /// Completes when the Lease is lost.
    pub async fn lost(&mut self) -> ManagerError {
        let crashed = |_| ManagerError::Crashed("the Lease's thread ended".into());
        (&mut self.ended).await.unwrap_or_else(crashed)
    }

    /// Lets a standby take over at once.
    pub async fn release(self) {
        _ = self.release.send(());
        _ = self.ended.await;
    }
}

async fn campaign(
    registry: Arc<Registry>,
    settings: LeaderElection,
    config: Option<kube::Config>,
    won: oneshot::Sender<()>,
    released: oneshot::Receiver<()>,
) -> Result<(), ManagerError> {
    let transport = match config {
        Some(config) => {
            registry.home.transport.through(connect::client(config).map_err(ManagerError::Config)?)
        }
        None => registry.home.transport.clone(),
    };
    let mut candidate = Candidate::new(&registry, transport, settings);
    let lead = async {
        candidate.acquire().await;
        _ = won.send(());
        candidate.hold().await
    };
    let released = tokio::select! {
        biased;
        released = released => released,
        reason = lead => return Err(ManagerError::LeaseLost(reason)),
    };
    if released.is_ok() {
        candidate.release().await;
    }
    Ok(())
}
