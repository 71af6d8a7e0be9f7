use std::{fmt, net::SocketAddr};

use super::error::BoxError;
use crate::text::describe;

/// Why a manager could not start, or had to stop.
///
/// Its `Debug` form is the message with its causes, so `main` can return it.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum ManagerError {
    /// No usable kubeconfig or in-cluster configuration was found.
    #[error("cannot configure access to the cluster")]
    Config(#[source] BoxError),
    /// The settings or the controllers contradict themselves.
    #[error("invalid settings: {0}")]
    Settings(String),
    /// The address or the credentials are wrong, or the API server stayed away for five minutes at the start.
    #[error("cannot reach the API server at {server}: {reason}")]
    #[non_exhaustive]
    Unreachable {
        /// The server's address.
        server: String,
        /// What happened instead.
        reason: String,
    },
    /// A port for metrics or health could not be opened.
    #[error("cannot listen on {address}")]
    #[non_exhaustive]
    Listen {
        /// The address that was asked for.
        address: SocketAddr,
        /// The system's error.
        source: std::io::Error,
    },
    /// A watch or a queue died, which takes a bug here or a view whose `PartialEq` panics.
    #[error("the runtime failed: {0}")]
    Crashed(String),
    /// A task that was given to the manager returned an error or panicked.
    #[error("the task {name:?} failed")]
    #[non_exhaustive]
    Task {
        /// The task's name.
        name: String,
        /// Its error.
        source: BoxError,
    },
    /// The manager has stopped, so its [`Handle`](crate::Handle) can add nothing to it.
    #[error("the manager has stopped")]
    Stopped,
}

impl fmt::Debug for ManagerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe(self))
    }
}
