//! Waiting for conditions.

use std::{fmt::Debug, panic::Location, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::{Error, Result};

/// Long, since a wait that succeeds doesn't use it and shared CI machines stall.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Calls `probe` until `holds` accepts its value, and returns that value.
///
/// After a minute it gives up with an [`Error::Timeout`] that shows the last value.
///
/// ```no_run
/// # async fn test(pods: kube::Api<k8s_openapi::api::core::v1::Pod>) -> trueup_testkit::Result<()> {
/// use trueup_testkit::eventually;
///
/// eventually(|| pods.get_opt("web-0"), |pod| matches!(pod, Ok(None))).await?;
/// # Ok(())
/// # }
/// ```
#[track_caller]
pub fn eventually<T: Debug, F: Future<Output = T>>(
    probe: impl FnMut() -> F,
    holds: impl FnMut(&T) -> bool,
) -> impl Future<Output = Result<T>> {
    eventually_within(PATIENCE, probe, holds)
}

/// [`eventually`], with a time limit of your own.
#[track_caller]
pub fn eventually_within<T: Debug, F: Future<Output = T>>(
    limit: Duration,
    mut probe: impl FnMut() -> F,
    mut holds: impl FnMut(&T) -> bool,
) -> impl Future<Output = Result<T>> {
    let caller = Location::caller();
    async move {
        let deadline = Instant::now() + limit;
        let mut pause = Duration::from_millis(5);
        let mut last = None;
        while let Ok(value) = timeout_at(deadline, probe()).await {
            if holds(&value) {
                return Ok(value);
            }
            last = Some(value);
            if Instant::now() >= deadline {
                break;
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(100));
        }
        let last = last
            .map_or("nothing, as the probe never returned".into(), |value| format!("{value:?}"));
        Err(Error::Timeout { what: format!("the condition at {caller}"), waited: limit, last })
    }
}

/// Waits until `check` gives `Ok`. Its `Err` is what was seen instead.
pub(crate) async fn until<S, T, Seen: Debug>(
    state: &watch::Sender<S>,
    what: impl FnOnce() -> String,
    mut check: impl FnMut(&S) -> Result<T, Seen>,
) -> Result<T> {
    let mut changes = state.subscribe();
    let mut result = check(&changes.borrow_and_update());
    let _ = timeout(PATIENCE, async {
        while result.is_err() && changes.changed().await.is_ok() {
            result = check(&changes.borrow_and_update());
        }
    })
    .await;
    result.map_err(|last| Error::Timeout {
        what: what(),
        waited: PATIENCE,
        last: format!("{last:?}"),
    })
}
