//! What can go wrong in the kit itself.

use std::{fmt, io, process::ExitStatus, time::Duration};

use trueup_judge::plain_line;

/// The result of a call into the kit.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the kit, a wait that ran out, or a race that has no verdict.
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
    /// A manifest, a schedule or a setting can't be used.
    #[error("{}: {}", plain_line(.place), plain_line(.reason))]
    #[non_exhaustive]
    Input {
        /// The file, with the line where there is one, or the setting.
        place: String,
        /// What is wrong.
        reason: String,
    },
    /// In a race, the operator didn't play its part: it ended, never connected, never wrote or never went quiet.
    #[error("the operator {reason}{}", .output.as_ref().map(|output| format!("\nThe end of its output:\n{output}")).unwrap_or_default())]
    #[non_exhaustive]
    Operator {
        /// What it did instead.
        reason: String,
        /// Its last lines, if it is a process.
        output: Option<String>,
    },
    /// A race's budget ran out before one fault had been tried.
    #[error("the budget of {budget:?} ran out before any fault had been tried")]
    #[non_exhaustive]
    Budget {
        /// How long the search was given.
        budget: Duration,
    },
    /// No fault struck, so the race shows nothing.
    #[error("no fault struck, so there is no verdict: {}", plain_line(.reason))]
    #[non_exhaustive]
    NoFault {
        /// Why not.
        reason: String,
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

impl Error {
    pub(crate) fn input(place: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self::Input { place: place.to_string(), reason: reason.to_string() }
    }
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
