//! How a pass can end badly.

use std::{fmt, time::Duration};

use crate::{Action, types::error::LISTING};

pub enum PassFailure {
    /// `then` takes the place of a backoff.
    Error {
        reason: &'static str,
        message: String,
        then: Option<Action>,
    },
    Panic(String),
    Timeout(Duration),
    Abandoned,
}

/// A guest's failure, with what its own policy has decided.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Handled {
    pub message: String,
    pub then: Action,
}

impl PassFailure {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Error { reason, .. } => reason,
            Self::Panic(_) | Self::Timeout(_) | Self::Abandoned => "Failed",
        }
    }

    /// Whether it says anything about the root, and not only about the moment.
    pub fn is_news(&self) -> bool {
        !matches!(self, Self::Abandoned | Self::Error { reason: LISTING, .. })
    }
}

impl fmt::Display for PassFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error { message, .. } | Self::Panic(message) => f.write_str(message),
            Self::Timeout(limit) => write!(f, "timed out after {limit:?}"),
            Self::Abandoned => {
                f.write_str("cancelled, as the controller stopped or the Lease was lost")
            }
        }
    }
}
