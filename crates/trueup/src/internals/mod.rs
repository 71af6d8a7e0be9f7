//! Hooks for the simulation and the benchmark. Without the `internals` feature they compile to nothing.

#[cfg(feature = "internals")]
mod bench;
#[cfg(feature = "internals")]
mod probe;

use jiff::Timestamp;

#[cfg(feature = "internals")]
pub use self::{bench::time_per_flip, probe::Probe};

#[cfg(feature = "internals")]
thread_local! {
    static EPOCH: std::cell::Cell<Option<(tokio::time::Instant, Timestamp)>> =
        const { std::cell::Cell::new(None) };
}

/// Makes this thread's wall clock follow Tokio's from `start`.
#[cfg(feature = "internals")]
pub fn simulate(start: Timestamp) {
    EPOCH.set(Some((tokio::time::Instant::now(), start)));
}

/// The wall clock.
pub fn now() -> Timestamp {
    #[cfg(feature = "internals")]
    if let Some((instant, start)) = EPOCH.get() {
        return start + instant.elapsed();
    }
    Timestamp::now()
}
