//! Why a request has no reply, and why a list or a watch ended badly.

use std::{fmt, time::Duration};

use kube::core::Status;

use crate::{Error, text::describe};

/// Why there is no reply.
#[derive(Debug)]
pub enum Failure {
    /// The request never left.
    Unsent(Error),
    /// The server may have received it.
    Lost(String),
}

/// Why a list or a watch ended badly.
#[derive(Debug)]
pub enum Trouble {
    Answered {
        status: Box<Status>,
        retry_after: Option<Duration>,
    },
    Failed(Failure),
    Garbled(String),
    /// The store ended or started afresh while the request was under way.
    Outdated,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsent(Error::Request(error)) => f.write_str(&describe(error)),
            Self::Unsent(error) => error.fmt(f),
            Self::Lost(reason) => f.write_str(reason),
        }
    }
}

impl Trouble {
    pub fn garbled(error: impl ToString) -> Self {
        Self::Garbled(error.to_string())
    }

    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Answered { status, .. } => Some(status),
            _ => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }
}

impl From<Trouble> for Error {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Failed(Failure::Unsent(error)) => error,
            trouble => Self::transient("Failed", trouble.to_string()),
        }
    }
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answered { status, .. }
                if status.code == 404
                    && status.details.as_ref().is_none_or(|details| details.name.is_empty()) =>
            {
                f.write_str("the server has no such resource (404): is its CRD installed?")
            }
            Self::Answered { status, .. } => write!(f, "{} ({})", status.message, status.code),
            Self::Failed(failure) => failure.fmt(f),
            Self::Garbled(reason) => write!(f, "cannot decode the reply: {reason}"),
            Self::Outdated => f.write_str("the store has started afresh"),
        }
    }
}
