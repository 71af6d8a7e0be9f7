//! A pass, as the write layer sees it.

use std::sync::{Arc, atomic::AtomicU32};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use tracing::Span;

use super::WriteLimit;
use crate::{Error, Key, engine::PassId, hub::Hub};

/// How many of a pass's writes are on the wire at once. Each takes a connection of its own.
pub const CONNECTIONS: usize = 16;
const LOGGED_WRITES: usize = 32;

pub struct Writer {
    pub pass: PassId,
    pub key: Key,
    pub span: Span,
    /// Of how many of its writes a copy has gone unanswered.
    pub doubts: AtomicU32,
    pub(super) connections: Semaphore,
    pub(super) limit: Arc<WriteLimit>,
    /// This is the runtime's own end of the pass, which may write after the reconciler no longer can.
    is_epilogue: bool,
    writes: TaskTracker,
    /// The first few writes, and the number of the rest.
    log: Arc<Mutex<(Vec<String>, usize)>>,
}

impl Writer {
    pub fn new(pass: PassId, key: Key, span: Span, limit: Arc<WriteLimit>) -> Self {
        let (connections, writes, log) =
            (Semaphore::new(CONNECTIONS), TaskTracker::new(), Arc::default());
        let doubts = AtomicU32::new(0);
        Self { pass, key, span, doubts, connections, limit, is_epilogue: false, writes, log }
    }

    pub fn epilogue(&self) -> Self {
        let fresh = Self::new(self.pass, self.key.clone(), self.span.clone(), self.limit.clone());
        Self { is_epilogue: true, log: self.log.clone(), ..fresh }
    }

    /// Drops the writes that are still waiting their turn.
    pub fn cancel(&self) {
        self.connections.close();
    }

    /// Waits for the writes of a pass that the engine has closed.
    pub async fn drain(&self) {
        self.writes.close();
        self.writes.wait().await;
    }

    pub fn take_log(&self) -> (Vec<String>, usize) {
        std::mem::take(&mut self.log.lock())
    }

    /// Under the lock that closes the pass, so that it either waits for this write or refuses it.
    pub(super) fn admit(&self, hub: &Hub) -> Result<TaskTrackerToken, Error> {
        hub.with(|engine| {
            let open = if self.is_epilogue { Ok(()) } else { engine.check_open(self.pass) };
            open.map(|()| self.writes.token())
        })
    }

    pub(super) fn log(&self, line: impl FnOnce() -> String) {
        let (lines, omitted) = &mut *self.log.lock();
        if lines.len() < LOGGED_WRITES { lines.push(line()) } else { *omitted += 1 }
    }
}
