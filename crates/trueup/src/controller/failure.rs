//! How a pass can end badly.

use std::{fmt, time::Duration};

use crate::types::error::LISTING;

pub enum PassFailure {
    Error { reason: &'static str, message: String, is_permanent: bool },
    Panic(String),
    Timeout(Duration),
    Abandoned,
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
