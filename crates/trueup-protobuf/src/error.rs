use std::borrow::Cow;
use std::fmt;

use serde::de::{self, Expected, Unexpected};

/// The input is not Kubernetes protobuf, or doesn't fit the type. Retrying doesn't help.
///
/// The text names the field and never quotes a value, which could be a Secret's.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    reason: Cow<'static, str>,
    /// Innermost field first.
    path: Vec<&'static str>,
}

impl Error {
    #[cold]
    pub(crate) fn new(reason: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details { reason: reason.into(), path: Vec::new() }))
    }

    #[cold]
    pub(crate) fn malformed(reason: &str) -> Self {
        Self::new(format!("malformed protobuf: {reason}"))
    }

    #[cold]
    pub(crate) fn within(mut self, field: Option<&'static str>) -> Self {
        self.0.path.extend(field);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, field) in self.0.path.iter().enumerate().rev() {
            write!(f, "{field}{}", if depth == 0 { ": " } else { "." })?;
        }
        f.write_str(&self.0.reason)
    }
}

impl std::error::Error for Error {}

/// Serde's own messages quote the input, and a type's may, so none of them is kept.
impl de::Error for Error {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::new("the type refused the value")
    }

    fn invalid_type(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::new(format!("invalid type, expected {expected}"))
    }

    fn invalid_value(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::new(format!("invalid value, expected {expected}"))
    }

    fn invalid_length(length: usize, expected: &dyn Expected) -> Self {
        Self::new(format!("invalid length {length}, expected {expected}"))
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::new(format!("unknown variant, expected one of {expected:?}"))
    }

    fn unknown_field(_: &str, expected: &'static [&'static str]) -> Self {
        Self::new(format!("unknown field, expected one of {expected:?}"))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format!("missing field `{field}`"))
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::new(format!("duplicate field `{field}`"))
    }
}
