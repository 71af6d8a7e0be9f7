//! The faults.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use trueup_judge::{Trouble, Upheaval};

use super::error::Error;

/// A kind of trouble that every operator meets sooner or later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FaultKind {
    /// A resource's events are held once the operator writes to it. Its roots are nudged with an
    /// annotation, and the first events are then let through one by one.
    Lag,
    /// A write is stored, its reply is lost, and its event is late.
    LostReply,
    /// A write is answered 504, and is stored after the operator has gone quiet.
    LateCommit,
    /// A resource's watches expire just after a write to it, whose event is never sent.
    Relist,
    /// The operator is killed after a write is stored and before it hears so, and is started again.
    Restart,
    /// The operator reconnects, and is then restarted, to a server that is behind: reads that allow
    /// staleness are answered from before something was deleted and made again.
    StaleServer,
    /// Two steps land before the operator sees the first.
    MissedState,
    /// After a step, its custom resources and their children are restored from a backup: see [`Upheaval`].
    Restore,
    /// They are moved as by `clusterctl move`.
    Move,
    /// They are replaced as by `kubectl replace`.
    Replace,
    /// They are deleted with `--cascade=orphan`.
    Orphan,
}

impl FaultKind {
    /// Every fault of timing. A search tries these unless it is told otherwise.
    pub const ALL: &[Self] = &[
        Self::Lag,
        Self::LostReply,
        Self::LateCommit,
        Self::Relist,
        Self::Restart,
        Self::StaleServer,
        Self::MissedState,
    ];

    /// The faults that ask whether the operator survives what tools do to its objects.
    pub const UPHEAVALS: &[Self] = &[Self::Restore, Self::Move, Self::Replace, Self::Orphan];

    fn name(self) -> &'static str {
        match self {
            Self::Lag => "lag",
            Self::LostReply => "lost-reply",
            Self::LateCommit => "late-commit",
            Self::Relist => "relist",
            Self::Restart => "restart",
            Self::StaleServer => "stale-server",
            Self::MissedState => "missed-state",
            Self::Restore => "restore",
            Self::Move => "move",
            Self::Replace => "replace",
            Self::Orphan => "orphan",
        }
    }

    pub(super) fn trouble(self) -> Trouble {
        match self {
            Self::Lag | Self::Relist => Trouble::Staleness,
            Self::LostReply | Self::LateCommit => Trouble::Doubt,
            Self::Restart => Trouble::Restart,
            Self::StaleServer => Trouble::Rewind,
            Self::MissedState => Trouble::Gap,
            Self::Restore | Self::Move | Self::Replace | Self::Orphan => Trouble::Upheaval,
        }
    }

    pub(super) fn upheaval(self) -> Option<Upheaval> {
        match self {
            Self::Restore => Some(Upheaval::Restore),
            Self::Move => Some(Upheaval::Move),
            Self::Replace => Some(Upheaval::Replace),
            Self::Orphan => Some(Upheaval::Orphan),
            _ => None,
        }
    }

    /// The others strike between steps.
    pub(super) fn strikes_a_write(self) -> bool {
        !matches!(self, Self::StaleServer | Self::MissedState) && self.upheaval().is_none()
    }

    pub(super) fn affects_watches(self) -> bool {
        matches!(self, Self::Lag | Self::Relist)
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for FaultKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let all = || Self::ALL.iter().chain(Self::UPHEAVALS);
        all().copied().find(|fault| fault.name() == name.trim()).ok_or_else(|| {
            let names: Vec<_> = all().map(|fault| fault.name()).collect();
            Error::input(name, format_args!("no such fault; choose among {}", names.join(", ")))
        })
    }
}
