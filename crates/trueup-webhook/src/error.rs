use std::fmt;

use trueup::{ManagerError, text::describe};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What can go wrong in declaring webhooks, and in the helpers around them.
///
/// Its `Debug` form is the message with its causes, so `main` can return it.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The declarations or the settings contradict themselves.
    #[error("invalid webhooks: {0}")]
    Invalid(String),
    /// The installation or its controllers do.
    #[error(transparent)]
    Installation(#[from] ManagerError),
    /// A handler asked for a store that [`Webhooks::reads`](crate::Webhooks::reads) didn't declare.
    #[error("no store of {0} is declared: add it with `Webhooks::reads`")]
    UndeclaredStore(&'static str),
    /// Stored objects were not all moved. What was moved stays so, and another call goes on.
    #[error("cannot migrate {crd}: {reason}")]
    #[non_exhaustive]
    Migration {
        /// The CRD's name.
        crd: String,
        /// What stood in the way.
        reason: String,
    },
    /// An object didn't come back from another version as it was.
    #[error("{0}")]
    RoundTrip(String),
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe(self))
    }
}
