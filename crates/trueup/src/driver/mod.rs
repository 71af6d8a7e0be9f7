//! The Tokio layer: it does the IO, and feeds the engine.

mod fence;
mod fights;
mod lease;
mod list;
mod metrics;
mod page;
mod pass;
mod plan;
mod refresh;
mod run;
mod serve;
mod transport;
mod watch;
mod write;

use std::sync::{OnceLock, atomic::AtomicBool};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::TaskTracker;

use self::{fence::Fence, list::Trouble, metrics::Metrics, plan::Plan, transport::Transport};
pub use self::{
    fights::Fights,
    list::collection_path,
    pass::Pass,
    plan::{Binding, Declaration, StoreView},
    run::run,
    write::{Advisory, Repeatable, client},
};
use crate::{
    context::RecentEvents,
    engine::{CacheId, Engine, Store},
    object::Raw,
};

/// All that the tasks of one manager share.
pub struct Shared {
    engine: Mutex<Engine>,
    /// Set when the manager starts to run.
    plan: OnceLock<Plan>,
    /// The field manager of writes that name none.
    pub program: String,
    pub transport: Transport,
    pub fence: Fence,
    pub events: RecentEvents,
    metrics: Metrics,
    /// Whether the server is old enough for the protobuf tables to know all of its fields.
    protobuf: AtomicBool,
    rewound: Notify,
    writes: TaskTracker,
    /// The writes that began before the stores existed. It is closed once they do.
    early_writes: TaskTracker,
    /// When a write last ended in doubt.
    last_doubt: Mutex<Option<Instant>>,
    /// Why a standby can't see the Lease.
    lease_obstacle: Mutex<Option<String>>,
}

impl Shared {
    pub fn new(client: kube::Client, server: &http::Uri, program: String) -> Self {
        let metrics = Metrics::default();
        Self {
            engine: Mutex::default(),
            plan: OnceLock::new(),
            program,
            transport: Transport::new(client, server, metrics.requests.clone()),
            fence: Fence::default(),
            events: RecentEvents::default(),
            metrics,
            protobuf: AtomicBool::new(false),
            rewound: Notify::new(),
            writes: TaskTracker::new(),
            early_writes: TaskTracker::new(),
            last_doubt: Mutex::default(),
            lease_obstacle: Mutex::default(),
        }
    }

    /// Runs one step of the engine, and rouses the controllers for which it made work.
    pub fn with<T>(&self, step: impl FnOnce(&mut Engine) -> T) -> T {
        let mut engine = self.engine.lock();
        let result = step(&mut engine);
        if let Some(plan) = self.plan.get() {
            engine.take_roused().for_each(|id| plan.declarations[id].has_work.notify_one());
        }
        result
    }

    /// Gives a store what the server said in answer to a request made in `epoch`.
    fn feed(
        &self,
        cache: CacheId,
        epoch: u64,
        raw: Option<Raw>,
        input: impl FnOnce(&mut Store),
    ) -> Result<(), Trouble> {
        let fed = self.with(|engine| {
            (engine.epoch == epoch).then(|| engine.feed(cache, raw, Instant::now(), input))
        });
        fed.ok_or(Trouble::Rewound)
    }

    /// Starts all stores afresh, unless that has happened since `epoch`.
    fn rewind(&self, epoch: u64) {
        if self.with(|engine| (engine.epoch == epoch).then(|| engine.rewind())).is_some() {
            tracing::warn!(
                "the server's versions went backwards, as after an etcd restore: rebuilding all stores"
            );
            self.rewound.notify_waiters();
        }
    }
}
