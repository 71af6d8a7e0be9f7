//! Hooks for the simulation and the benchmark. Without the `internals` feature they compile to nothing.

#[cfg(feature = "internals")]
mod bench;
#[cfg(feature = "internals")]
mod probe;

use jiff::Timestamp;

#[cfg(feature = "internals")]
pub use self::{bench::time_per_flip, probe::Probe};

/// A mechanism that the simulation switches off, to show that its checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// Write replies enter the store.
    RecordReplies,
    /// The store refuses an input that is older than what it holds.
    RefuseOlder,
    /// A deletion without a version hides the uid.
    HideDeleted,
    /// A write without a reply is in doubt rather than failed.
    Doubts,
    /// A generated name or a slot that is in doubt goes to the key's next create.
    ReuseNames,
    /// A pass ends only after its writes have returned.
    AwaitWrites,
    /// A change during a pass wakes its key.
    WakeRunning,
    /// A change that no view shows wakes nobody.
    Absorb,
    /// A leader starts no write after its deadline.
    Deadline,
    /// Replicas get slot names.
    SlotNames,
}

#[cfg(feature = "internals")]
thread_local! {
    static OFF: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) };
    static EPOCH: std::cell::Cell<Option<(tokio::time::Instant, Timestamp)>> =
        const { std::cell::Cell::new(None) };
}

/// Makes this thread's wall clock follow Tokio's from `start`, and switches one safeguard off.
#[cfg(feature = "internals")]
pub fn simulate(start: Timestamp, off: Option<Safeguard>) {
    EPOCH.set(Some((tokio::time::Instant::now(), start)));
    OFF.set(off);
}

/// The wall clock.
pub fn now() -> Timestamp {
    #[cfg(feature = "internals")]
    if let Some((instant, start)) = EPOCH.get() {
        return start + instant.elapsed();
    }
    Timestamp::now()
}

impl Safeguard {
    #[cfg(feature = "internals")]
    pub(crate) fn is_on(self) -> bool {
        OFF.get() != Some(self)
    }

    #[cfg(not(feature = "internals"))]
    pub(crate) const fn is_on(self) -> bool {
        true
    }
}
