//! Finding out whether a member is up.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    cluster::{Cluster, transport},
    engine::Link,
};

/// How often a member is checked when no request gives cause to.
const HEARTBEAT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

pub async fn run(cluster: Arc<Cluster>) {
    let Some(outage) = &cluster.transport.outage else { return };
    let (name, mut failures) = (cluster.id.member(), 0_u32);
    loop {
        // A connection that was kept open may be dead though the server isn't.
        let trouble = match check(&cluster).await {
            Some((_, true)) if failures == 0 => check(&cluster).await,
            trouble => trouble,
        };
        let reason = trouble.map(|(reason, _)| reason);
        match &reason {
            Some(error) if failures == 0 => {
                tracing::warn!(cluster = name, error, "the cluster is down")
            }
            None if failures > 0 => tracing::info!(cluster = name, "the cluster is up"),
            _ => {}
        }
        // Requests may go before the passes that make them are woken.
        outage.set(reason.clone());
        failures = if reason.is_some() { failures.saturating_add(1) } else { 0 };
        let link = reason.map_or(Link::Up, Link::Down);
        cluster.hub.with(|engine| engine.set_link(&cluster.id, link, Instant::now()));
        sleep(cluster.hub.backoff(failures, FIRST_RETRY, LONGEST_RETRY)).await;
        if failures == 0 {
            _ = timeout(HEARTBEAT, outage.suspected.notified()).await;
        }
    }
}

/// What is wrong, if anything, and whether that was found out at once.
async fn check(cluster: &Cluster) -> Option<(String, bool)> {
    match timeout(TIMEOUT, cluster.check_version(&cluster.transport.despite_outage())).await {
        Ok(Ok(StatusCode::UNAUTHORIZED)) => {
            Some(("it doesn't accept the credentials (401)".into(), true))
        }
        Ok(Ok(status)) => status.is_server_error().then(|| (format!("it answers {status}"), true)),
        Ok(Err(failure)) => Some((failure.to_string(), true)),
        Err(_) => Some((transport::timed_out(TIMEOUT).to_string(), false)),
    }
}
