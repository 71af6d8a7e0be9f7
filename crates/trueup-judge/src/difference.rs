//! How a run can be worse than the baseline.

use std::fmt;

use crate::Group;

/// One way in which a run is worse than the baseline.
#[derive(Clone, Debug)]
pub enum Difference {
    Surplus { group: Group, measure: Measure, found: usize, expected: usize },
    EndState { subject: String, what: String, found: String, expected: String },
    NeverQuiet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Created,
    Deleted,
    Peak,
}

impl Difference {
    pub fn is_surplus(&self) -> bool {
        matches!(self, Self::Surplus { .. })
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Surplus { group, measure, found, expected } => {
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
            Self::NeverQuiet => f.write_str("the operator never goes quiet"),
        }
    }
}
