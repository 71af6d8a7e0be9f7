//! Holding the Lease, alone or as a shard. That runs on a thread of its own and never takes the
//! engine's lock to renew, so that no busy reconciler or store can cost the Lease.

mod candidate;
mod seat;
mod shard;
mod shared;

use std::{sync::Arc, time::Duration};

use tokio::{
    runtime,
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};
use tracing::instrument::WithSubscriber;

use self::{candidate::Candidate, seat::Seat, shard::Shard};
use crate::{
    LeaderElection, ManagerError,
    cluster::{Trouble, connect},
    engine::Orders,
    sync::Registry,
    types::buckets::{Buckets, FIRST},
};

/// How often the buckets that are being given up are looked at.
const SETTLING: Duration = Duration::from_millis(250);

/// A Lease that is being renewed. Dropping this leaves it to run out.
pub struct Campaign {
    lease_duration: Duration,
    orders: mpsc::UnboundedReceiver<Orders>,
    freed: mpsc::UnboundedSender<Buckets>,
    release: oneshot::Sender<()>,
    /// How the Lease was lost, or why it can't be held at all.
    ended: oneshot::Receiver<Result<String, ManagerError>>,
}

/// The Lease thread's end of a [`Campaign`].
struct Link {
    orders: mpsc::UnboundedSender<Orders>,
    freed: mpsc::UnboundedReceiver<Buckets>,
}

/// A way to hold the Lease.
trait Role {
    /// Waits as a standby, and returns once this process may write.
    async fn acquire(&mut self);

    /// Renews until another holds the Lease, and says how that came.
    async fn hold(&mut self, link: Link) -> String;

    /// Runs when the hold is lost, and nothing else may be written.
    async fn mourn(&mut self) {}

    /// Lets others take over at once.
    async fn release(&mut self) -> Result<(), Trouble>;
}

impl Campaign {
    /// Waits as a standby, and returns once this process leads or is one of the shards.
    ///
    /// A client's connections belong to the runtime that made it, so the thread makes its own from
    /// `config`. With none, the Lease is kept on the caller's runtime.
    pub async fn win(
        registry: &Arc<Registry>,
        settings: LeaderElection,
        config: Option<kube::Config>,
    ) -> Result<Self, ManagerError> {
        let ((won, leading), (release, released)) = (oneshot::channel(), oneshot::channel());
        let ((order, orders), (freed, free)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let ((end, ended), apart) = (oneshot::channel(), config.is_some());
        let (registry, lease_duration) = (registry.clone(), settings.lease_duration);
        let life = async move {
            let home = &registry.home.transport;
            let transport = match config.map(connect::client).transpose() {
                Ok(client) => client.map_or_else(|| home.clone(), |client| home.through(client)),
                Err(error) => return drop(end.send(Err(ManagerError::Config(error)))),
            };
            let seat = Arc::new(Seat::new(&registry, transport, settings));
            let link = Link { orders: order, freed: free };
            let lost = match registry.hub.settings().shard_by {
                Some(by) => play(Shard::new(seat.clone(), by), &seat, link, won, released).await,
                None => play(Candidate::new(seat.clone()), &seat, link, won, released).await,
            };
            _ = lost.map(|reason| end.send(Ok(reason)));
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
        match leading.await {
            Ok(()) => Ok(Self { lease_duration, orders, freed, release, ended }),
            Err(gone) => {
                Err(ended.await.ok().and_then(Result::err).unwrap_or_else(|| crashed(gone)))
            }
        }
    }

    /// Has the engine take and give buckets as the Lease says, and says how that was lost.
    pub async fn serve(
        &mut self,
        Registry { hub, term, .. }: &Registry,
    ) -> Result<String, ManagerError> {
        loop {
            let is_giving = hub.with(|engine| engine.held.is_giving());
            tokio::select! {
                biased;
                ended = &mut self.ended => return ended.map_err(crashed)?,
                Some(Orders { take, give }) = self.orders.recv() => {
                    tracing::debug!(taken = take.len(), given = give.len(), "the share changes");
                    if !take.is_empty() {
                        hub.with(|engine| engine.take(&take));
                    }
                    if !give.is_empty() {
                        hub.with(|engine| engine.give(&give));
                    }
                    if take.contains(&FIRST) {
                        term.leads.send_replace(true);
                    }
                }
                () = sleep(SETTLING), if is_giving => {}
            }
            let freed = hub.with(|engine| engine.let_go(self.lease_duration, Instant::now()));
            if !freed.is_empty() {
                _ = self.freed.send(freed);
            }
        }
    }

    /// Lets others take over at once.
    pub async fn release(self) {
        _ = self.release.send(());
        _ = self.ended.await;
    }
}

/// Makes a process whose hold has lapsed a standby again. The lapse has cancelled its passes, and
/// nothing of theirs may be left by the time that the fence opens again.
pub async fn step_down(Registry { hub, term, .. }: &Registry) {
    term.leads.send_replace(false);
    hub.with(|engine| engine.give(&engine.held.all()));
    while hub.with(|engine| {
        engine.let_go(Duration::ZERO, Instant::now());
        engine.held.is_giving() || !term.writes.is_empty()
    }) {
        sleep(SETTLING).await;
    }
    term.fence.stand_by();
}

/// Runs until the campaign is released or dropped, or says how the Lease was lost.
async fn play(
    mut role: impl Role,
    Seat { term, settings, .. }: &Seat,
    link: Link,
    won: oneshot::Sender<()>,
    released: oneshot::Receiver<()>,
) -> Option<String> {
    let lead = async {
        tracing::info!(lease = settings.name, "waiting for the lease");
        role.acquire().await;
        _ = won.send(());
        let reason = tokio::select! {
            biased;
            () = term.fence.expired() => {
                let error = term.obstacle.lock().take().unwrap_or("the process was suspended".into());
                format!("no renewal succeeded within {:?}: {error}", settings.renew_deadline)
            }
            reason = role.hold(link) => reason,
        };
        term.fence.lapse();
        role.mourn().await;
        reason
    };
    tokio::select! {
        biased;
        released = released => released.ok()?,
        reason = lead => return Some(reason),
    };
    match timeout(settings.retry_period * 2, role.release()).await {
        Ok(Ok(())) => tracing::info!(lease = settings.name, "released the lease"),
        Ok(Err(error)) => tracing::warn!(%error, "cannot release the lease"),
        Err(_) => tracing::warn!("cannot release the lease: the server doesn't answer"),
    }
    None
}

fn crashed(_: oneshot::error::RecvError) -> ManagerError {
    ManagerError::Crashed("the Lease's thread ended".into())
}
