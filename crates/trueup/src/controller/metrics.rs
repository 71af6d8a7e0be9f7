//! The metrics of passes and queues, under controller-runtime's names.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tokio::time::Instant;

use super::failure::PassFailure;
use crate::{
    Action,
    engine::{ControllerId, PassId},
    hub::Hub,
    pass::Declaration,
};

pub type Labels = Vec<(&'static str, String)>;
pub type Counters = Family<Labels, Counter>;
type Histograms = Family<Labels, Histogram>;
type Gauges = Family<Labels, Gauge>;
type Seconds = Family<Labels, Gauge<f64, std::sync::atomic::AtomicU64>>;

/// controller-runtime's bounds for the time that a reconcile takes.
const PASS_BUCKETS: [f64; 40] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9,
    1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 15.0, 20.0,
    25.0, 30.0, 40.0, 50.0, 60.0,
];

const RESULTS: [&str; 4] = ["success", "requeue", "requeue_after", "error"];

/// controller-runtime's, for a key that something has woken and for one of the first list.
const PRIORITIES: [&str; 2] = ["0", "-100"];

/// When each running pass began.
type Began = Arc<Mutex<HashMap<PassId, Instant>>>;

/// What is counted as it happens. The rest is read from the engine on each scrape.
pub struct Metrics {
    results: Counters,
    errors: Counters,
    terminal_errors: Counters,
    panics: Counters,
    timeouts: Counters,
    retries: Counters,
    pass_time: Histograms,
    work_time: Histograms,
    queue_time: Histograms,
    running: Mutex<HashMap<ControllerId, Began>>,
}

/// The series of one controller.
pub struct PassMetrics {
    /// In the order of [`RESULTS`].
    results: [Counter; 4],
    errors: Counter,
    terminal_errors: Counter,
    panics: Counter,
    timeouts: Counter,
    retries: Counter,
    pass_time: Histogram,
    work_time: Histogram,
    queue_time: Histogram,
    running: Began,
}

pub fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.replace(['"', '\\', '\n'], "_"))).into()
}

fn controller_and_queue_labels(declaration: &Declaration) -> (Labels, Labels) {
    (
        labels([("controller", &declaration.name)]),
        labels([("controller", &declaration.name), ("name", &declaration.name)]),
    )
}

impl Default for Metrics {
    fn default() -> Self {
        let [results, errors, terminal_errors, panics, timeouts, retries] = Default::default();
        let decades = || {
            Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(1e-8, 10.0, 12)))
        };
        let pass_time = Histograms::new_with_constructor(|| Histogram::new(PASS_BUCKETS));
        let (work_time, queue_time, running) = (decades(), decades(), Mutex::default());
        Self {
            results,
            errors,
            terminal_errors,
            panics,
            timeouts,
            retries,
            pass_time,
            work_time,
            queue_time,
            running,
        }
    }
}

impl Metrics {
    /// Creates the controller's series, so that they show as zero before its first pass.
    pub fn add(&self, declaration: &Declaration) -> PassMetrics {
        let (controller, queue) = controller_and_queue_labels(declaration);
        let result = |result| {
            self.results.get_or_create_owned(&labels([
                ("controller", &declaration.name),
                ("result", result),
            ]))
        };
        PassMetrics {
            results: RESULTS.map(result),
            errors: self.errors.get_or_create_owned(&controller),
            terminal_errors: self.terminal_errors.get_or_create_owned(&controller),
            panics: self.panics.get_or_create_owned(&controller),
            timeouts: self.timeouts.get_or_create_owned(&controller),
            retries: self.retries.get_or_create_owned(&queue),
            pass_time: self.pass_time.get_or_create_owned(&controller),
            work_time: self.work_time.get_or_create_owned(&queue),
            queue_time: self.queue_time.get_or_create_owned(&queue),
            running: self.running.lock().entry(declaration.id).or_default().clone(),
        }
    }

    pub fn remove(&self, declaration: &Declaration) {
        let (controller, queue) = controller_and_queue_labels(declaration);
        for result in RESULTS {
            self.results.remove(&labels([("controller", &declaration.name), ("result", result)]));
        }
        for counters in [&self.errors, &self.terminal_errors, &self.panics, &self.timeouts] {
            counters.remove(&controller);
        }
        self.retries.remove(&queue);
        self.pass_time.remove(&controller);
        self.work_time.remove(&queue);
        self.queue_time.remove(&queue);
        self.running.lock().remove(&declaration.id);
    }

    pub fn register(&self, registry: &mut Registry, hub: &Hub, controllers: &[Arc<Declaration>]) {
        let [limit, active, depth, leftovers]: [Gauges; 4] = Default::default();
        let [unfinished, longest]: [Seconds; 2] = Default::default();
        let adds = Counters::default();
        for declaration in controllers {
            let (controller, queue) = controller_and_queue_labels(declaration);
            let running = self.running.lock().get(&declaration.id).cloned().unwrap_or_default();
            let ages: Vec<Duration> = running.lock().values().map(Instant::elapsed).collect();
            let counts = hub.with(|engine| {
                engine
                    .queue(declaration.id)
                    .map(|queue| (queue.depths(), queue.running(), queue.adds()))
            });
            let (waiting, running, added) = counts.unwrap_or_default();
            limit.get_or_create(&controller).set(declaration.pacing.concurrency as i64);
            active.get_or_create(&controller).set(running as i64);
            unfinished.get_or_create(&queue).set(ages.iter().sum::<Duration>().as_secs_f64());
            longest
                .get_or_create(&queue)
                .set(ages.into_iter().max().unwrap_or_default().as_secs_f64());
            for (priority, waiting) in PRIORITIES.into_iter().zip(waiting) {
                let lane = [queue.clone(), labels([("priority", priority)])].concat();
                depth.get_or_create(&lane).set(waiting as i64);
            }
            adds.get_or_create(&queue).inc_by(added);
            leftovers.get_or_create(&controller).set(declaration.leftovers.get());
        }

        registry.register(
            "trueup_leftover_children",
            "Children that no pass names any more",
            leftovers,
        );
        let runtime = registry.sub_registry_with_prefix("controller_runtime");
        runtime.register("reconcile", "Passes, by result", self.results.clone());
        runtime.register("reconcile_errors", "Passes that failed", self.errors.clone());
        runtime.register(
            "terminal_reconcile_errors",
            "Passes that failed in a way that no retry mends",
            self.terminal_errors.clone(),
        );
        runtime.register("reconcile_panics", "Passes that panicked", self.panics.clone());
        runtime.register("reconcile_timeouts", "Passes that timed out", self.timeouts.clone());
        runtime.register("reconcile_time_seconds", "The length of a pass", self.pass_time.clone());
        runtime.register(
            "max_concurrent_reconciles",
            "The most passes that may run at once",
            limit,
        );
        runtime.register("active_workers", "Passes that are running", active);
        let queue = registry.sub_registry_with_prefix("workqueue");
        queue.register("depth", "Keys that are ready to run", depth);
        queue.register("adds", "Times that a key became ready", adds);
        queue.register("retries", "Passes that failed or asked for another", self.retries.clone());
        queue.register(
            "queue_duration_seconds",
            "How long a ready key waited",
            self.queue_time.clone(),
        );
        queue.register("work_duration_seconds", "The length of a pass", self.work_time.clone());
        queue.register("unfinished_work_seconds", "The summed age of running passes", unfinished);
        queue.register(
            "longest_running_processor_seconds",
            "The age of the oldest running pass",
            longest,
        );
    }
}

impl PassMetrics {
    pub fn began(&self, pass: PassId, at: Instant) {
        self.running.lock().insert(pass, at);
    }

    pub fn ended(
        &self,
        pass: PassId,
        waited: Duration,
        took: Duration,
        action: Option<Action>,
        fault: Option<&PassFailure>,
    ) {
        self.running.lock().remove(&pass);
        self.queue_time.observe(waited.as_secs_f64());
        self.pass_time.observe(took.as_secs_f64());
        self.work_time.observe(took.as_secs_f64());
        let [success, requeue, requeue_after, error] = &self.results;
        let is_terminal = action.is_some_and(|action| action.firm);
        let has_failed = fault.is_some() || is_terminal;
        match action.filter(|_| !has_failed).map(|action| action.after) {
            Some(None) => success.inc(),
            Some(Some(Duration::ZERO)) => requeue.inc(),
            Some(_) => requeue_after.inc(),
            None => error.inc(),
        };
        self.retries
            .inc_by(action.is_none_or(|action| action.after.is_some() && !is_terminal).into());
        self.errors.inc_by(has_failed.into());
        self.terminal_errors.inc_by(is_terminal.into());
        self.panics.inc_by(matches!(fault, Some(PassFailure::Panic(_))).into());
        self.timeouts.inc_by(matches!(fault, Some(PassFailure::Timeout(_))).into());
    }
}
