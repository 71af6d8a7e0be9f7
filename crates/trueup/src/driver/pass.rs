//! Starting one controller's passes, and seeing each to its end.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{Instrument, Span};

use super::{Part, Shared, metrics::PassMetrics, plan::Wiring};
use crate::{
    Action, Key,
    engine::{PassId, Record, Started},
    error::{describe, describe_panic},
    internals::{self, Safeguard},
    why,
};

/// How many of a pass's writes are on the wire at once. Each takes a connection of its own.
pub const CONNECTIONS: usize = 16;
const LOGGED_WRITES: usize = 32;
const LONGEST_RESULT: usize = 1024;

pub struct Pass {
    pub shared: Arc<Shared>,
    pub wiring: Arc<Wiring>,
    pub id: PassId,
    pub key: Key,
    pub root: Arc<Record>,
    pub root_part: Part,
    pub span: Span,
    pub writes: TaskTracker,
    pub connections: Semaphore,
    /// The first few writes, and the number of the rest.
    log: Mutex<(Vec<String>, usize)>,
}

pub enum Fault {
    Error(String),
    Panic(String),
    Timeout(Duration),
}

/// Runs passes until `stop`, and then waits for those that are running.
pub async fn dispatch(
    shared: Arc<Shared>,
    wiring: Arc<Wiring>,
    limit: Duration,
    stop: CancellationToken,
) {
    let metrics = Arc::new(shared.metrics.controller(&wiring));
    let mut passes = JoinSet::new();
    while !stop.is_cancelled() {
        while passes.try_join_next().is_some() {}
        let deadline = match shared.with(|engine| engine.start(wiring.id, Instant::now())) {
            Ok(started) => {
                passes.spawn(run(shared.clone(), wiring.clone(), metrics.clone(), started, limit));
                continue;
            }
            Err(deadline) => deadline,
        };
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            () = wiring.stir.notified() => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
    }
    while passes.join_next().await.is_some() {}
}

async fn run(
    shared: Arc<Shared>,
    wiring: Arc<Wiring>,
    metrics: Arc<PassMetrics>,
    started: Started,
    limit: Duration,
) {
    let Started { id, root, cache, causes: mut merged, waited, sighted } = started;
    let (began, wall, key) = (Instant::now(), internals::now(), root.key());
    shared.metrics.set_running(wiring.id, &key, Some(began));
    // Describing runs a view's `Serialize`, and nothing may keep the pass from finishing.
    let kept = AssertUnwindSafe(std::mem::take(&mut merged.kept));
    let causes = std::panic::catch_unwind(move || why::describe(&{ kept })).unwrap_or_default();
    let span = tracing::info_span!("pass", controller = wiring.name, %key, causes = summarize(&causes, merged.omitted));
    let root_part = wiring
        .roots
        .parts
        .iter()
        .find(|part| part.cache == cache)
        .expect("a root comes from a root source");
    let pass = Arc::new(Pass {
        shared: shared.clone(),
        wiring: wiring.clone(),
        id,
        key: key.clone(),
        root,
        root_part: root_part.clone(),
        span: span.clone(),
        writes: TaskTracker::new(),
        connections: Semaphore::new(CONNECTIONS),
        log: Mutex::default(),
    });

    shared.confirm(id, sighted).instrument(span.clone()).await;
    let outcome = pass.reconcile(limit).instrument(span.clone()).await;
    shared.with(|engine| engine.close(id));
    pass.writes.close();
    if matches!(outcome, Err(Fault::Panic(_) | Fault::Timeout(_))) {
        // Writes that are still waiting their turn were cancelled with the pass.
        pass.connections.close();
    }
    if Safeguard::AwaitWrites.is_on() {
        pass.writes.wait().await;
    }

    let result = match &outcome {
        Ok(Action { after: None, .. }) => "await change".to_owned(),
        Ok(Action { after: Some(Duration::ZERO), .. }) => "again".to_owned(),
        Ok(Action { after: Some(delay), .. }) => format!("requeue after {delay:?}"),
        Err(Fault::Error(error)) => format!("error: {error}"),
        Err(Fault::Panic(message)) => message.clone(),
        Err(Fault::Timeout(limit)) => format!("timed out after {limit:?}"),
    };
    match outcome {
        Ok(_) => tracing::debug!(parent: &span, result, "the pass succeeded"),
        Err(_) => tracing::warn!(parent: &span, result, "the pass failed: retrying with backoff"),
    }
    shared.metrics.set_running(wiring.id, &key, None);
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
    wiring.history.lock().add(key, record);
    if shared.with(|engine| engine.finish(id, outcome.ok(), Instant::now())) {
        tracing::warn!(parent: &span, "the key keeps waking itself, so its passes are being slowed down");
    }
}

impl Pass {
    pub fn log_write(&self, line: impl FnOnce() -> String) {
        let (lines, omitted) = &mut *self.log.lock();
        if lines.len() < LOGGED_WRITES { lines.push(line()) } else { *omitted += 1 }
    }

    async fn reconcile(self: &Arc<Self>, limit: Duration) -> Result<Action, Fault> {
        let reconcile = async {
            let result = timeout(limit, (self.wiring.reconcile)(self.clone())).await;
            result
                .map_err(|_| Fault::Timeout(limit))?
                .map_err(|error| Fault::Error(describe(&*error)))
        };
        match AssertUnwindSafe(reconcile).catch_unwind().await {
            Ok(result) => result,
            Err(panic) => Err(Fault::Panic(describe_panic(&*panic))),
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
