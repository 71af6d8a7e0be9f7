//! Keeping a member that doesn't answer from holding anything up. Home is waited for.

use std::{pin::pin, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use super::{Cluster, transport::Failure};
use crate::{Error, engine::PassId};

/// How long a pass may wait for a member while it holds a worker.
const PATIENCE: Duration = Duration::from_millis(250);
const REMOVED: &str = "it was removed";

/// Whether a member is known to be down.
pub struct Outage {
    member: String,
    reason: watch::Sender<Option<String>>,
    /// A request has failed or is slow, so the member should be checked now.
    pub suspected: Notify,
}

impl Outage {
    pub fn new(member: &str) -> Self {
        Self { member: member.into(), reason: watch::Sender::new(None), suspected: Notify::new() }
    }

    /// Begins an outage, which ends every request that is under way, or with `None` ends one.
    pub fn set(&self, reason: Option<String>) {
        self.reason.send_modify(|current| {
            if current.as_deref() != Some(REMOVED) {
                *current = reason;
            }
        });
    }

    /// Begins an outage that nothing ends.
    pub fn remove_member(&self) {
        self.set(Some(REMOVED.into()));
    }

    pub async fn cut_short<T, E: From<Failure>>(
        &self,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let mut reasons = self.reason.subscribe();
        let error = |reason: Option<&str>| {
            Error::cluster_unavailable(&self.member, reason.unwrap_or_default())
        };
        if let reason @ Some(_) = reasons.borrow().as_deref() {
            return Err(Failure::Unsent(error(reason)).into());
        }
        let begun = async { reasons.wait_for(Option::is_some).await.ok()?.clone() };
        tokio::select! {
            biased;
            result = request => result,
            reason = begun => Err(Failure::Lost(error(reason.as_deref()).to_string()).into()),
        }
    }
}

impl Cluster {
    /// Awaits a pass's request. If a member is slow with it, the pass gives up its worker.
    pub async fn wait_for<T>(&self, pass: Option<PassId>, request: impl Future<Output = T>) -> T {
        let mut request = pin!(request);
        if let Some(outage) = &self.transport.outage {
            if let Ok(result) = timeout(PATIENCE, &mut request).await {
                return result;
            }
            outage.suspected.notify_one();
            if let Some(pass) = pass {
                self.hub.with(|engine| engine.stall(pass));
            }
        }
        request.await
    }
}
