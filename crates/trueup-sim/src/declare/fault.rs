use trueup_judge::Trouble;

/// A kind of trouble that every operator meets sooner or later. Those that `trueup race` has too
/// have the same names there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Fault {
    /// An event is late by up to 3 s, and so are those behind it.
    Lag,
    /// A watch is cut off.
    CutWatch,
    /// A watch misses events and expires, so that its client must list again.
    Relist,
    /// A page of a list has one item, though its `limit` allows more.
    ShortPage,
    /// A request never arrives, and its connection is cut.
    LostRequest,
    /// A request is handled, and its reply is lost.
    LostReply,
    /// A request is handled, and its reply is late by up to 3 s.
    SlowReply,
    /// A request is answered 504, and is handled up to 3 s later.
    LateCommit,
    /// The operator is killed at a write, before or after it is stored, or at rest. It is started
    /// again 4 s later.
    Restart,
    /// The leader is cut off from its Lease. It strikes only with leader election.
    LostLease,
    /// Someone annotates the custom resources that the test has applied, or with none, all of its
    /// objects. That wakes their controllers.
    Nudge,
    /// The next `apply` or `delete` comes while the operator is still at work on the last step.
    /// It strikes once in a run at most.
    Hurry,
}

impl Fault {
    /// Every fault.
    pub const ALL: &[Self] = &[
        Self::Lag,
        Self::CutWatch,
        Self::Relist,
        Self::ShortPage,
        Self::LostRequest,
        Self::LostReply,
        Self::SlowReply,
        Self::LateCommit,
        Self::Restart,
        Self::LostLease,
        Self::Nudge,
        Self::Hurry,
    ];

    pub(crate) fn trouble(self) -> Trouble {
        match self {
            Self::LostReply | Self::LateCommit => Trouble::Doubt,
            Self::Restart | Self::LostLease => Trouble::Restart,
            _ => Trouble::Staleness,
        }
    }
}
