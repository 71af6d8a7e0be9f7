//! The first request: telling a server that is away from a wrong address or wrong credentials.

use std::{error::Error as _, io, time::Duration};

use http::StatusCode;
use tokio::time::{Instant, sleep};

use crate::{ManagerError, cluster::Failure, sync::Registry};

/// A server that is away for longer is more likely a wrong address.
const PATIENCE: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(4);

/// Returns once the server answers, and has said whether protobuf is safe to use.
pub async fn greet(Registry { hub, term, home, .. }: &Registry) -> Result<(), ManagerError> {
    let (began, transport) = (Instant::now(), &home.transport);
    for failures in 1.. {
        let (reason, may_pass) = match home.check_version(transport).await {
            Ok(StatusCode::UNAUTHORIZED) => {
                ("it doesn't accept the credentials (401)".into(), false)
            }
            Ok(StatusCode::NOT_FOUND) => ("it has no /version (404)".into(), false),
            Ok(status) if status.is_server_error() => (format!("it answers {status}"), true),
            Ok(_) => break,
            Err(failure) => (failure.to_string(), is_outage(&failure, transport.is_encrypted)),
        };
        let error = ManagerError::Unreachable { server: transport.server.clone(), reason };
        if !may_pass || began.elapsed() > PATIENCE {
            return Err(error);
        }
        tracing::warn!(%error, "waiting for the API server");
        *term.obstacle.lock() = Some(error.to_string());
        sleep(hub.backoff(failures, FIRST_RETRY, LONGEST_RETRY)).await;
    }
    let has_election = hub.settings().leader_election.is_some();
    *term.obstacle.lock() = has_election.then(|| "waiting to read the Lease".into());
    Ok(())
}

/// An unknown host and a wrong certificate are no outage. Nor is a closed port without TLS: no API
/// server listens on such a port, so it is that of a proxy which nobody has started.
fn is_outage(failure: &Failure, is_encrypted: bool) -> bool {
    use io::ErrorKind::*;

    let Failure::Unsent(error) = failure else { return true };
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.filter_map(|cause| cause.downcast_ref()).any(|cause| match innermost(cause).kind() {
        ConnectionRefused => is_encrypted,
        ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof => true,
        HostUnreachable | NetworkUnreachable | TimedOut => true,
        _ => false,
    })
}

/// `source` skips an error that an `io::Error` wraps.
fn innermost(error: &io::Error) -> &io::Error {
    error.get_ref().and_then(|inner| inner.downcast_ref()).map_or(error, innermost)
}
