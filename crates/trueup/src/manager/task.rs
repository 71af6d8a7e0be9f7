//! The user's own tasks, which start and stop with the manager.

use std::{
    fmt,
    panic::AssertUnwindSafe,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tracing::Instrument;

use super::Manager;
use crate::{
    ManagerError,
    types::error::{BoxError, describe_panic},
};

/// A future that completes when the manager begins to stop.
///
/// A task that has awaited it gets [`Settings::shutdown_timeout`](crate::Settings::shutdown_timeout)
/// to finish. Any other is cancelled at once.
#[must_use = "it does nothing unless it is awaited"]
pub struct Stop {
    stopping: Pin<Box<WaitForCancellationFutureOwned>>,
    is_heeded: Arc<AtomicBool>,
}

pub struct Task {
    name: String,
    /// It runs until all passes, writes and other tasks have ended.
    pub is_last: bool,
    /// The lock keeps [`Manager`] `Sync`, whatever the task holds.
    start: Mutex<Box<Start>>,
}

/// Makes a task for each time that the process leads.
pub type LeaderTask = Box<dyn Fn() -> Task + Send + Sync>;

type Start = dyn FnOnce(Stop) -> BoxFuture<'static, Result<(), BoxError>> + Send;

impl Manager {
    /// Runs a task on every replica, from the manager's start until its [`Stop`].
    ///
    /// A task may end early with `Ok`. Its error or panic stops the manager in good order, with a
    /// [`ManagerError::Task`].
    pub fn task<Fut>(mut self, name: &str, task: impl FnOnce(Stop) -> Fut + Send + 'static) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.tasks.push(Task::new(name, task));
        self
    }

    /// As [`task`](Self::task), from when this process leads. The task ends before the Lease is
    /// handed over. It is cancelled at once if the Lease is lost, and a clone of it starts when that
    /// is won again. Among shards, one replica leads.
    pub fn leader_task<Fut>(
        mut self,
        name: &str,
        task: impl FnOnce(Stop) -> Fut + Clone + Send + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let (name, task) = (name.to_owned(), Mutex::new(task));
        self.leader_tasks.push(Box::new(move || Task::new(&name, task.lock().clone())));
        self
    }

    /// As [`task`](Self::task), for what the passes' writes depend on: its [`Stop`] comes after them.
    #[doc(hidden)]
    pub fn last_task<Fut>(
        mut self,
        name: &str,
        task: impl FnOnce(Stop) -> Fut + Send + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.tasks.push(Task { is_last: true, ..Task::new(name, task) });
        self
    }
}

impl Task {
    fn new<Fut>(name: &str, task: impl FnOnce(Stop) -> Fut + Send + 'static) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let start = Box::new(|stop| async { task(stop).await }.boxed());
        Self { name: name.into(), is_last: false, start: Mutex::new(start) }
    }

    pub async fn run(self, stopping: CancellationToken) -> Result<(), ManagerError> {
        let (Self { name, start, .. }, is_heeded) = (self, Arc::<AtomicBool>::default());
        let stop = Stop {
            stopping: Box::pin(stopping.clone().cancelled_owned()),
            is_heeded: is_heeded.clone(),
        };
        let span = tracing::info_span!("task", name);
        let mut task =
            pin!(AssertUnwindSafe(start.into_inner()(stop)).catch_unwind().instrument(span));
        let ended = tokio::select! {
            biased;
            ended = &mut task => ended,
            () = stopping.cancelled() => match is_heeded.load(Ordering::Relaxed) {
                true => task.await,
                false => return Ok(()),
            },
        };
        let result = ended.unwrap_or_else(|panic| Err(describe_panic(&*panic).into()));
        result.map_err(|source| ManagerError::Task { name, source })
    }
}

impl Future for Stop {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.is_heeded.store(true, Ordering::Relaxed);
        self.stopping.as_mut().poll(cx)
    }
}

impl fmt::Debug for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stop").finish_non_exhaustive()
    }
}
