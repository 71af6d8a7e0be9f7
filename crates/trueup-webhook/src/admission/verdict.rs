//! A handler's answer.

use trueup::text::describe;

use crate::error::BoxError;

/// Whether a request may go on, and what its sender is told. A handler may also return `()`, which
/// allows, or a `Result`, whose error is a failure of the webhook.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Verdict {
    /// Fields, and what is wrong with each.
    pub(super) denials: Vec<(String, String)>,
    pub(super) warnings: Vec<String>,
    /// A status code, and why there is no judgement.
    pub(super) failure: Option<(u16, String)>,
}

/// Lets the request go on.
pub fn allow() -> Verdict {
    Verdict::default()
}

/// Refuses the request as invalid. `field` is a path such as `spec.replicas`, or empty if no field is
/// to blame.
pub fn deny(field: impl Into<String>, message: impl Into<String>) -> Verdict {
    Verdict { denials: vec![(field.into(), message.into())], ..allow() }
}

impl Verdict {
    /// Adds a warning, which kubectl prints whether or not the request is allowed.
    pub fn warn(mut self, message: impl Into<String>) -> Self {
        self.warnings.push(message.into());
        self
    }

    /// Allows only if both do, and tells all that either says. Verdicts also `collect`.
    pub fn and(mut self, other: Self) -> Self {
        self.denials.extend(other.denials);
        self.warnings.extend(other.warnings);
        Self { failure: self.failure.or(other.failure), ..self }
    }

    /// Whether the request may go on.
    pub fn is_allowed(&self) -> bool {
        self.denials.is_empty() && self.failure.is_none()
    }

    pub(crate) fn failure(code: u16, why: impl Into<String>) -> Self {
        Self { failure: Some((code, why.into())), ..allow() }
    }
}

impl From<()> for Verdict {
    fn from((): ()) -> Self {
        allow()
    }
}

impl<V: Into<Self>, E: Into<BoxError>> From<Result<V, E>> for Verdict {
    fn from(result: Result<V, E>) -> Self {
        result.map_or_else(|error| Self::failure(500, describe(&*error.into())), Into::into)
    }
}

impl FromIterator<Self> for Verdict {
    fn from_iter<I: IntoIterator<Item = Self>>(verdicts: I) -> Self {
        verdicts.into_iter().fold(allow(), Self::and)
    }
}
