//! Keeping a member that doesn't answer from holding anything up. Home is waited for.

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use super::failure::Failure;
use crate::Error;

/// How long a pass may wait for a member while it holds a worker.
const PATIENCE: Duration = Duration::from_millis(250);
const REMOVED: &str = "it was removed";

/// Whether a member is known to be down.
pub struct Outage {
    member: String,
    reason: watch::Sender<Option<String>>,
    /// A request has failed or is slow, so the member should be checked now.
    pub suspected: Notify,
    /// A request has outlasted [`PATIENCE`], and none has ended since.
    silent: AtomicBool,
}

impl Outage {
    pub fn new(member: &str) -> Self {
        Self {
            member: member.into(),
            reason: watch::Sender::new(None),
            suspected: Notify::new(),
            silent: AtomicBool::new(false),
        }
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

    /// Awaits a request, and calls `give_up` if it is slow. A silent member gets no patience, or a
    /// stream of passes that each waited for it would hold every worker between them.
    pub async fn wait_for<T>(&self, request: impl Future<Output = T>, give_up: impl FnOnce()) -> T {
        let mut request = pin!(request);
        if !self.silent.load(Relaxed) {
            let result = timeout(PATIENCE, &mut request).await;
            self.silent.store(result.is_err(), Relaxed);
            if let Ok(result) = result {
                return result;
            }
            self.suspected.notify_one();
        }
        give_up();
        let result = request.await;
        self.silent.store(false, Relaxed);
        result
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_member_gets_no_patience_until_it_answers() {
        let outage = &Outage::new("edge");
        let held_for = |start: u32, length: u32| async move {
            sleep(PATIENCE * start).await;
            let (began, mut held) = (Instant::now(), None);
            outage.wait_for(sleep(PATIENCE * length), || held = Some(began.elapsed())).await;
            held
        };
        assert_eq!(
            tokio::join!(held_for(0, 4), held_for(2, 3), held_for(6, 2), held_for(9, 0)),
            (Some(PATIENCE), Some(Duration::ZERO), Some(PATIENCE), None)
        );
    }
}
