//! The faults that the simulator and `trueup race` inject.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Trouble, Upheaval};

/// A kind of trouble that every operator meets sooner or later.
///
/// The simulator injects those of `Sim::FAULTS`, and a race those of `Race::FAULTS` and the
/// [`UPHEAVALS`](Self::UPHEAVALS). Each refuses any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Fault {
    /// Events are late.
    Lag,
    /// A watch is cut off.
    CutWatch,
    /// A page of a list has one item, though its `limit` allows more.
    ShortPage,
    /// A request never arrives, and its connection is cut.
    LostRequest,
    /// A request is handled, and its reply is lost.
    LostReply,
    /// A request is handled, and its reply is late.
    SlowReply,
    /// A request is answered 504, and is handled later.
    LateCommit,
    /// A watch misses events and expires, so that its client must list again.
    Relist,
    /// The operator is killed, and is started again.
    Restart,
    /// The leader is cut off from its Lease. It strikes only with leader election.
    LostLease,
    /// Someone annotates the test's custom resources, or with none, all of its objects. That wakes
    /// their controllers.
    Nudge,
    /// The next step comes while the operator is still at work on the last one.
    Hurry,
    /// The operator reconnects, and is then restarted, to a server that is behind: reads that allow
    /// staleness are answered from before something was deleted and made again.
    StaleServer,
    /// Two steps land before the operator sees the first.
    MissedState,
    /// After a step, its custom resources and their children are restored from a backup.
    Restore,
    /// They are moved as by `clusterctl move`.
    Move,
    /// They are replaced as by `kubectl replace`.
    Replace,
    /// They are deleted with `--cascade=orphan`.
    Orphan,
}

impl Fault {
    /// The faults that ask whether the operator survives what tools do to its objects: see [`Upheaval`].
    pub const UPHEAVALS: &[Self] = &[Self::Restore, Self::Move, Self::Replace, Self::Orphan];

    #[doc(hidden)]
    pub fn trouble(self) -> Trouble {
        match self {
            Self::LostReply | Self::LateCommit => Trouble::Doubt,
            Self::Restart | Self::LostLease => Trouble::Restart,
            Self::StaleServer => Trouble::Rewind,
            Self::MissedState => Trouble::Gap,
            _ if self.upheaval().is_some() => Trouble::Upheaval,
            _ => Trouble::Staleness,
        }
    }

    /// What is done to the objects, if this is one of the [`UPHEAVALS`](Self::UPHEAVALS).
    pub fn upheaval(self) -> Option<Upheaval> {
        match self {
            Self::Restore => Some(Upheaval::Restore),
            Self::Move => Some(Upheaval::Move),
            Self::Replace => Some(Upheaval::Replace),
            Self::Orphan => Some(Upheaval::Orphan),
            _ => None,
        }
    }

    /// Whether a race aims it at one of the operator's writes. The others strike between steps.
    pub fn strikes_a_write(self) -> bool {
        matches!(
            self,
            Self::Lag | Self::LostReply | Self::LateCommit | Self::Relist | Self::Restart
        )
    }
}

/// As on the command line, such as `lost-reply`.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}
