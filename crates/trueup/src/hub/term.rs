use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::Fence;

/// One hold of the Lease, which covers the writes to every cluster. With no election, one run.
#[derive(Default)]
pub struct Term {
    pub fence: Fence,
    pub writes: TaskTracker,
    /// When a write last ended in doubt.
    pub last_doubt: Mutex<Option<Instant>>,
    /// Why a standby can't see the Lease.
    pub obstacle: Mutex<Option<String>>,
}
