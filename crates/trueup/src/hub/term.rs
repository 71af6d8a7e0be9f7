use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tokio_util::task::TaskTracker;

use super::Fence;
use crate::engine::Table;

/// The process's present hold of the Lease, if any, which covers the writes to every cluster.
#[derive(Default)]
pub struct Term {
    pub fence: Fence,
    pub writes: TaskTracker,
    /// When a write last ended, of which some copy went unanswered.
    pub last_doubt: Mutex<Option<Instant>>,
    /// Why a standby can't see the Lease.
    pub obstacle: Mutex<Option<String>>,
    /// Whether the process holds the first bucket, which it then keeps until it loses the Lease.
    pub leads: watch::Sender<bool>,
    /// Who holds what among shards, as the Lease last showed it.
    pub table: Mutex<Table>,
}
