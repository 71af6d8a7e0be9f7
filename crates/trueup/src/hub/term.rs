use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::Fence;
use crate::engine::Table;

/// One hold of the Lease, which covers the writes to every cluster. With no election, one run.
#[derive(Default)]
pub struct Term {
    pub fence: Fence,
    pub writes: TaskTracker,
    /// When a write last ended, of which some copy went unanswered.
    pub last_doubt: Mutex<Option<Instant>>,
    /// Why a standby can't see the Lease.
    pub obstacle: Mutex<Option<String>>,
    /// Set once the process holds the first bucket, which it then keeps to its end.
    pub has_led: CancellationToken,
    /// Who holds what among shards, as the Lease last showed it.
    pub table: Mutex<Table>,
}
