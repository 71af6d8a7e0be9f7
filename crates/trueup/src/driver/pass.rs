//! Starting one controller's passes, and seeing each to its end.

use std::{
    fmt,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{Instrument, Span};

use super::{Fights, Shared, StoreView, metrics::PassMetrics, plan::Declaration};
use crate::{
    Action, Error, Key, context,
    controller::Code,
    engine::{Cause, Change, Memory, PassId, Started},
    internals,
    object::Record,
    types::error::{describe, describe_panic},
    why,
};

/// How many of a pass's writes are on the wire at once. Each takes a connection of its own.
pub const CONNECTIONS: usize = 16;
const LOGGED_WRITES: usize = 32;
const LONGEST_RESULT: usize = 1024;

pub struct Pass {
    pub shared: Arc<Shared>,
    pub declaration: Arc<Declaration>,
    pub id: PassId,
    pub key: Key,
    pub root: Arc<Record>,
    pub root_store: StoreView,
    pub memory: Arc<Memory>,
    /// The root was there when the process started, so an earlier one may have worked on it.
    pub inherited: bool,
    /// This is the runtime's own end of the pass, which may write after the reconciler no longer can.
    pub is_epilogue: bool,
    /// The reconciler has said what the root's status is to be.
    pub has_set_status: AtomicBool,
    pub span: Span,
    pub writes: TaskTracker,
    pub connections: Semaphore,
    /// The first few writes, and the number of the rest.
    log: Arc<Mutex<(Vec<String>, usize)>>,
}

pub enum Fault {
    Error { reason: &'static str, message: String },
    Panic(String),
    Timeout(Duration),
}

/// Runs passes until `stop`, and then waits for those that are running.
pub async fn dispatch(
    shared: Arc<Shared>,
    declaration: Arc<Declaration>,
    code: Code,
    limit: Duration,
    stop: CancellationToken,
) {
    let metrics = Arc::new(shared.metrics.controller(&declaration));
    let mut passes = JoinSet::new();
    while !stop.is_cancelled() {
        while passes.try_join_next().is_some() {}
        let (started, departed) = shared.with(|engine| {
            (engine.start(declaration.id, Instant::now()), engine.take_departed(declaration.id))
        });
        for (key, memory) in departed {
            let release = context::release(shared.clone(), declaration.clone(), key, memory);
            passes.spawn(stop.clone().run_until_cancelled_owned(release).map(drop));
        }
        let deadline = match started {
            Ok(started) => {
                let (shared, declaration, metrics) =
                    (shared.clone(), declaration.clone(), metrics.clone());
                passes.spawn(run(shared, declaration, code.clone(), metrics, started, limit));
                continue;
            }
            Err(deadline) => deadline,
        };
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            () = declaration.has_work.notified() => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
    }
    while passes.join_next().await.is_some() {}
}

async fn run(
    shared: Arc<Shared>,
    declaration: Arc<Declaration>,
    code: Code,
    metrics: Arc<PassMetrics>,
    started: Started,
    limit: Duration,
) {
    let Started { id, root, cache, causes: mut merged, waited, sighted, memory, inherited } =
        started;
    let (began, wall, key) = (Instant::now(), internals::now(), root.key());
    shared.metrics.set_running(declaration.id, &key, Some(began));
    // Describing runs a view's `Serialize`, and nothing may keep the pass from finishing.
    let causes = std::panic::catch_unwind(AssertUnwindSafe(|| why::describe(&merged.kept)));
    let causes = causes.unwrap_or_default();
    let theirs = Vec::from_iter(merged.kept.drain(..).filter_map(|cause| match cause {
        Cause::Change { change, own: false } => Some(change),
        _ => None,
    }));
    let span = tracing::info_span!("pass", controller = declaration.name, %key, causes = summarize(&causes, merged.omitted));
    let root_store = declaration
        .roots
        .parts
        .iter()
        .find(|part| part.cache == cache)
        .expect("a root comes from a root source");
    let pass = Arc::new(Pass {
        shared: shared.clone(),
        declaration: declaration.clone(),
        id,
        key: key.clone(),
        root,
        root_store: root_store.clone(),
        memory,
        inherited,
        is_epilogue: false,
        has_set_status: AtomicBool::new(false),
        span: span.clone(),
        writes: TaskTracker::new(),
        connections: Semaphore::new(CONNECTIONS),
        log: Arc::default(),
    });

    shared.confirm(id, sighted).instrument(span.clone()).await;
    let outcome = pass.reconcile(&code, limit).instrument(span.clone()).await;
    let outcome = shared.with(|engine| {
        engine.close(id);
        outcome.map(|action| engine.with_wake_up(id, action))
    });
    pass.writes.close();
    if matches!(outcome, Err(Fault::Panic(_) | Fault::Timeout(_))) {
        // Writes that are still waiting their turn were cancelled with the pass.
        pass.connections.close();
    }
    pass.writes.wait().await;
    pass.wind_up(&code, outcome.as_ref().err(), theirs).instrument(span.clone()).await;

    let result = match &outcome {
        Ok(Action { after: None, .. }) => "await change".to_owned(),
        Ok(Action { after: Some(Duration::ZERO), .. }) => "again".to_owned(),
        Ok(Action { after: Some(delay), .. }) => format!("requeue after {delay:?}"),
        Err(fault @ Fault::Error { .. }) => format!("error: {fault}"),
        Err(fault) => fault.to_string(),
    };
    match outcome {
        Ok(_) => tracing::debug!(parent: &span, result, "the pass succeeded"),
        Err(_) => tracing::warn!(parent: &span, result, "the pass failed: retrying with backoff"),
    }
    shared.metrics.set_running(declaration.id, &key, None);
    metrics.observe(waited, began.elapsed(), &outcome);
    let (writes, omitted_writes) = std::mem::take(&mut *pass.log.lock());
    let result = result[..result.floor_char_boundary(LONGEST_RESULT)].to_owned();
    let (duration_seconds, omitted_causes) = (began.elapsed().as_secs_f64(), merged.omitted);
    let record = why::Pass {
        started: wall,
        duration_seconds,
        causes,
        omitted_causes,
        writes,
        omitted_writes,
        result,
    };
    declaration.history.lock().add(key, record);
    if shared.with(|engine| engine.finish(id, outcome.ok(), Instant::now())) {
        tracing::warn!(parent: &span, "the key keeps waking itself, so its passes are being slowed down");
    }
}

impl Pass {
    pub fn log_write(&self, line: impl FnOnce() -> String) {
        let (lines, omitted) = &mut *self.log.lock();
        if lines.len() < LOGGED_WRITES { lines.push(line()) } else { *omitted += 1 }
    }

    async fn reconcile(self: &Arc<Self>, code: &Code, limit: Duration) -> Result<Action, Fault> {
        let reconcile = async {
            let result = timeout(limit, (code.reconcile)(self.clone())).await;
            result.map_err(|_| Fault::Timeout(limit))?.map_err(|error| Fault::Error {
                reason: error.downcast_ref().map_or("Failed", Error::reason),
                message: describe(&*error),
            })
        };
        match AssertUnwindSafe(reconcile).catch_unwind().await {
            Ok(result) => result,
            Err(panic) => Err(Fault::Panic(describe_panic(&*panic))),
        }
    }

    /// Tells the cluster what the reconciler didn't: how the pass ended, and any fight that it is in.
    async fn wind_up(&self, code: &Code, fault: Option<&Fault>, theirs: Vec<Arc<Change>>) {
        let wind_up = async {
            let ours = self.shared.with(|engine| engine.own_changes(self.id));
            if let Some(fight) = Fights::after_pass(&self.memory, &theirs, &ours, Instant::now()) {
                tracing::warn!(%fight, "the key is in a fight");
                self.shared.with(|engine| engine.rest(self.id, fight.rest));
                self.epilogue().event("Warning", "Fighting", &fight.to_string()).await;
            }
            if !self.has_set_status.load(Ordering::Relaxed) {
                let failure = fault.map(|fault| (fault.reason(), fault.to_string()));
                (code.report)(self.epilogue(), failure).await;
            }
        };
        // Both run a view's `Serialize`.
        _ = AssertUnwindSafe(wind_up).catch_unwind().await;
    }

    fn epilogue(&self) -> Arc<Self> {
        Arc::new(Self {
            shared: self.shared.clone(),
            declaration: self.declaration.clone(),
            key: self.key.clone(),
            root: self.root.clone(),
            root_store: self.root_store.clone(),
            memory: self.memory.clone(),
            is_epilogue: true,
            has_set_status: AtomicBool::new(false),
            span: self.span.clone(),
            writes: TaskTracker::new(),
            connections: Semaphore::new(1),
            log: self.log.clone(),
            ..*self
        })
    }
}

impl Fault {
    fn reason(&self) -> &'static str {
        match self {
            Self::Error { reason, .. } => reason,
            Self::Panic(_) | Self::Timeout(_) => "Failed",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error { message, .. } | Self::Panic(message) => f.write_str(message),
            Self::Timeout(limit) => write!(f, "timed out after {limit:?}"),
        }
    }
}

/// The first few causes, for the span.
fn summarize(causes: &[why::Cause], omitted: usize) -> String {
    let mut shown: Vec<String> = causes.iter().take(3).map(ToString::to_string).collect();
    let rest = causes.len() - shown.len() + omitted;
    shown.extend((rest > 0).then(|| format!("and {rest} more")));
    shown.join("; ")
}
