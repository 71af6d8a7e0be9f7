//! What can go wrong in the kit itself.

use std::{fmt, io, process::ExitStatus, time::Duration};

/// The result of a call into the kit.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the kit, or a wait that ran out.
///
/// `Debug` prints the same readable text as `Display`, since that is what `unwrap` shows.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The control plane's programs are neither on this machine nor within reach.
    #[error(
        "{reason}\nSet KUBEBUILDER_ASSETS to a folder that holds etcd, kube-apiserver and kubectl \
         (and kube-controller-manager and kube-scheduler, if you use them)."
    )]
    #[non_exhaustive]
    Assets {
        /// Why they couldn't be had.
        reason: String,
    },
    /// A program ended while it was needed.
    #[error("{program} ended early ({status}). The end of its output:\n{output}")]
    #[non_exhaustive]
    Exited {
        /// The program's file name.
        program: String,
        /// How it ended.
        status: ExitStatus,
        /// Its last lines.
        output: String,
    },
    /// A condition didn't come true in time.
    #[error("gave up after {waited:.1?} waiting for {what}; last seen: {last}")]
    #[non_exhaustive]
    Timeout {
        /// What was awaited.
        what: String,
        /// For how long.
        waited: Duration,
        /// The last value seen.
        last: String,
    },
    /// The API server refused a request of the kit's, or didn't answer it.
    #[error("couldn't {step}: {cause}")]
    #[non_exhaustive]
    Api {
        /// What the kit was doing.
        step: String,
        /// The client's error.
        cause: Box<kube::Error>,
    },
    /// The operating system refused something.
    #[error("couldn't {step}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What the kit was doing.
        step: String,
        /// The system's error.
        cause: io::Error,
    },
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Names the step that a foreign error interrupted.
pub(crate) trait During<T> {
    fn during(self, step: impl fmt::Display) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, step: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::Io { step: step.to_string(), cause })
    }
}

impl<T> During<T> for kube::Result<T> {
    fn during(self, step: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::Api { step: step.to_string(), cause: Box::new(cause) })
    }
}
