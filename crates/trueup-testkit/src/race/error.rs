//! Why a search couldn't reach a verdict.

use std::{fmt, time::Duration};

use trueup_judge::plain_line;

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// A search that couldn't run. `Debug` prints the same readable text as `Display`.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A manifest, a schedule or a setting can't be used.
    #[error("{}: {}", plain_line(.place), plain_line(.reason))]
    #[non_exhaustive]
    Input {
        /// The file, with the line where there is one, or the setting.
        place: String,
        /// What is wrong.
        reason: String,
    },
    /// The operator didn't play its part: it ended, never connected, never wrote or never went quiet.
    #[error("the operator {reason}{}", .output.as_ref().map(|output| format!("\nThe end of its output:\n{output}")).unwrap_or_default())]
    #[non_exhaustive]
    Operator {
        /// What it did instead.
        reason: String,
        /// Its last lines, if it is a process.
        output: Option<String>,
    },
    /// The budget ran out before one fault had been tried.
    #[error("the budget of {budget:?} ran out before any fault had been tried")]
    #[non_exhaustive]
    Budget {
        /// How long the search was given.
        budget: Duration,
    },
    /// No fault struck, so the search shows nothing.
    #[error("no fault struck, so there is no verdict: {}", plain_line(.reason))]
    #[non_exhaustive]
    NoFault {
        /// Why not.
        reason: String,
    },
    /// The control plane failed.
    #[error(transparent)]
    Kit(#[from] crate::Error),
}

impl Error {
    pub(super) fn input(place: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self::Input { place: place.to_string(), reason: reason.to_string() }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
