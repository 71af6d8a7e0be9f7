//! How a run can be worse than the baseline.

use std::fmt;

use crate::Group;

/// In place of a field, where it is the number of objects that differs.
pub(crate) const COUNT: &str = "the count";

/// One way in which a run is worse than the baseline.
#[derive(Clone, Debug)]
pub enum Difference {
    Surplus {
        group: Group,
        measure: Measure,
        found: usize,
        expected: usize,
    },
    EndState {
        subject: String,
        what: String,
        found: String,
        expected: String,
    },
    /// The operator made or deleted fewer objects than it does with no fault.
    Undone {
        group: Group,
        measure: Measure,
        found: usize,
        expected: usize,
    },
    /// A random value, which is written once with no fault, was replaced.
    Rewritten {
        subject: String,
        what: String,
    },
    NeverQuiet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Created,
    Deleted,
    Peak,
}

impl Difference {
    pub fn is_surplus(&self) -> bool {
        matches!(self, Self::Surplus { .. })
    }

    /// The object or the group that differs.
    pub fn subject(&self) -> String {
        match self {
            Self::Surplus { group, .. } | Self::Undone { group, .. } => group.to_string(),
            Self::EndState { subject, .. } | Self::Rewritten { subject, .. } => subject.clone(),
            Self::NeverQuiet => "the operator".into(),
        }
    }

    /// The field that differs, if it is one.
    pub fn field(&self) -> Option<&str> {
        match self {
            Self::EndState { what, .. } | Self::Rewritten { what, .. } if what != COUNT => {
                Some(what)
            }
            _ => None,
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Surplus { group, measure, found, expected }
            | Self::Undone { group, measure, found, expected } => {
                let how = match measure {
                    Measure::Created => "created",
                    Measure::Deleted => "deleted",
                    Measure::Peak => "alive at once",
                };
                write!(f, "{group}: {found} {how}, not {expected}")
            }
            Self::EndState { subject, what, found, expected } => {
                write!(f, "{subject}: {what} ends as {found}, not {expected}")
            }
            Self::Rewritten { subject, what } => {
                write!(f, "{subject}: {what} is replaced by a new random value")
            }
            Self::NeverQuiet => f.write_str("the operator never goes quiet"),
        }
    }
}
