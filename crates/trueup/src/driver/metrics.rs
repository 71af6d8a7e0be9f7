//! Prometheus metrics, under controller-runtime's names where it has them.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tokio::time::Instant;

use super::{Shared, pass::Fault, plan::Declaration};
use crate::{
    Action, Key,
    engine::{Cache, ControllerId},
    object::Collection,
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

/// What is counted as it happens. The rest is read from the engine on each scrape.
pub struct Metrics {
    pub requests: Counters,
    pub doubts: Counters,
    pub relists: Counters,
    results: Counters,
    errors: Counters,
    panics: Counters,
    timeouts: Counters,
    retries: Counters,
    pass_time: Histograms,
    work_time: Histograms,
    queue_time: Histograms,
    /// When each running pass began.
    running: Mutex<HashMap<(ControllerId, Key), Instant>>,
}

/// The series of one controller.
pub struct PassMetrics {
    /// In the order of [`RESULTS`].
    results: [Counter; 4],
    errors: Counter,
    panics: Counter,
    timeouts: Counter,
    retries: Counter,
    pass_time: Histogram,
    work_time: Histogram,
    queue_time: Histogram,
}

pub fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.replace(['"', '\\', '\n'], "_"))).into()
}

pub fn source_labels(collection: &Collection) -> Labels {
    labels([
        ("group", &collection.resource.group),
        ("version", &collection.resource.version),
        ("resource", &collection.resource.plural),
        ("watched_namespace", collection.namespace.as_deref().unwrap_or_default()),
        ("selector", &collection.selector.to_string()),
    ])
}

fn controller_and_queue_labels(declaration: &Declaration) -> (Labels, Labels) {
    (
        labels([("controller", &declaration.name)]),
        labels([("controller", &declaration.name), ("name", &declaration.name)]),
    )
}

impl Default for Metrics {
    fn default() -> Self {
        let [requests, doubts, relists, results, errors, panics, timeouts, retries] =
            Default::default();
        let decades = || {
            Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(1e-8, 10.0, 12)))
        };
        let pass_time = Histograms::new_with_constructor(|| Histogram::new(PASS_BUCKETS));
        let (work_time, queue_time, running) = (decades(), decades(), Mutex::default());
        Self {
            requests,
            doubts,
            relists,
            results,
            errors,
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
    pub fn controller(&self, declaration: &Declaration) -> PassMetrics {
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
            panics: self.panics.get_or_create_owned(&controller),
            timeouts: self.timeouts.get_or_create_owned(&controller),
            retries: self.retries.get_or_create_owned(&queue),
            pass_time: self.pass_time.get_or_create_owned(&controller),
            work_time: self.work_time.get_or_create_owned(&queue),
            queue_time: self.queue_time.get_or_create_owned(&queue),
        }
    }

    /// Notes that a pass has begun, or with `None` that it has ended.
    pub fn set_running(&self, controller: ControllerId, key: &Key, began: Option<Instant>) {
        let (mut running, pass) = (self.running.lock(), (controller, key.clone()));
        match began {
            Some(began) => running.insert(pass, began),
            None => running.remove(&pass),
        };
    }
}

impl PassMetrics {
    pub fn observe(&self, waited: Duration, took: Duration, outcome: &Result<Action, Fault>) {
        self.queue_time.observe(waited.as_secs_f64());
        self.pass_time.observe(took.as_secs_f64());
        self.work_time.observe(took.as_secs_f64());
        let [success, requeue, requeue_after, error] = &self.results;
        match outcome {
            Ok(Action { after: None, .. }) => success.inc(),
            Ok(Action { after: Some(Duration::ZERO), .. }) => requeue.inc(),
            Ok(_) => requeue_after.inc(),
            Err(_) => error.inc(),
        };
        self.retries.inc_by((!matches!(outcome, Ok(Action { after: None, .. }))).into());
        self.errors.inc_by(outcome.is_err().into());
        self.panics.inc_by(matches!(outcome, Err(Fault::Panic(_))).into());
        self.timeouts.inc_by(matches!(outcome, Err(Fault::Timeout(_))).into());
    }
}

impl Shared {
    /// All metrics, in the OpenMetrics text format.
    pub(super) fn scrape(&self) -> String {
        let mut registry = Registry::default();
        let Metrics { requests, doubts, relists, .. } = &self.metrics;
        registry.register("rest_client_requests", "Requests to the API server", requests.clone());
        for outcome in ["settled", "unsettled"] {
            doubts.get_or_create(&labels([("outcome", outcome)])).inc_by(0);
        }
        registry.register("trueup_doubts", "Writes that lost a reply", doubts.clone());
        registry.register("trueup_relists", "Lists after a source's first", relists.clone());
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        registry.register(
            "trueup_tasks",
            "Live tasks of the Tokio runtime",
            ConstGauge::new(tasks as i64),
        );
        self.scrape_stores(&mut registry);
        self.scrape_controllers(&mut registry);
        if let Some(election) =
            self.plan.get().and_then(|plan| plan.settings.leader_election.as_ref())
        {
            let leading = Gauges::default();
            leading
                .get_or_create(&labels([("name", &election.name)]))
                .set(self.fence.is_open().into());
            registry.register(
                "leader_election_master_status",
                "Whether this process leads",
                leading,
            );
        }
        let mut text = String::new();
        _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }

    fn scrape_stores(&self, registry: &mut Registry) {
        let absorbed = Counters::default();
        self.with(|engine| {
            let mut gauge = |name: &str, help: &str, value: fn(&Cache) -> usize| {
                let family = Gauges::default();
                for cache in &engine.caches {
                    family
                        .get_or_create(&source_labels(&cache.store.collection))
                        .set(value(cache) as i64);
                }
                registry.register(name, help, family);
            };
            gauge("trueup_store_objects", "Objects in a store", |cache| cache.store.objects());
            gauge("trueup_unconfirmed_writes", "Writes that the watch has yet to show", |cache| {
                cache.store.unconfirmed()
            });
            gauge("trueup_standing_reads", "Distinct recorded reads and tallies", |cache| {
                cache.readers.questions()
            });
            for cache in &engine.caches {
                absorbed
                    .get_or_create(&source_labels(&cache.store.collection))
                    .inc_by(cache.absorbed);
            }
        });
        registry.register("trueup_absorbed_events", "Changes that woke no key", absorbed);
    }

    fn scrape_controllers(&self, registry: &mut Registry) {
        let metrics = &self.metrics;
        let [limit, active, depth]: [Gauges; 3] = Default::default();
        let [unfinished, longest]: [Seconds; 2] = Default::default();
        let adds = Counters::default();
        for declaration in self.plan.get().into_iter().flat_map(|plan| &plan.declarations) {
            metrics.controller(declaration);
            let (controller, queue) = controller_and_queue_labels(declaration);
            let age = |((id, _), began): (&(ControllerId, Key), &Instant)| {
                (*id == declaration.id).then(|| began.elapsed())
            };
            let ages: Vec<Duration> = metrics.running.lock().iter().filter_map(age).collect();
            let counts = self.with(|engine| {
                engine
                    .queue(declaration.id)
                    .map(|queue| (queue.depth(), queue.running(), queue.adds()))
            });
            let (waiting, running, added) = counts.unwrap_or_default();
            limit.get_or_create(&controller).set(declaration.pacing.concurrency as i64);
            active.get_or_create(&controller).set(running as i64);
            unfinished.get_or_create(&queue).set(ages.iter().sum::<Duration>().as_secs_f64());
            longest
                .get_or_create(&queue)
                .set(ages.into_iter().max().unwrap_or_default().as_secs_f64());
            depth.get_or_create(&queue).set(waiting as i64);
            adds.get_or_create(&queue).inc_by(added);
        }

        let runtime = registry.sub_registry_with_prefix("controller_runtime");
        runtime.register("reconcile", "Passes, by result", metrics.results.clone());
        runtime.register("reconcile_errors", "Passes that failed", metrics.errors.clone());
        runtime.register("reconcile_panics", "Passes that panicked", metrics.panics.clone());
        runtime.register("reconcile_timeouts", "Passes that timed out", metrics.timeouts.clone());
        runtime.register(
            "reconcile_time_seconds",
            "The length of a pass",
            metrics.pass_time.clone(),
        );
        runtime.register(
            "max_concurrent_reconciles",
            "The most passes that may run at once",
            limit,
        );
        runtime.register("active_workers", "Passes that are running", active);
        let queue = registry.sub_registry_with_prefix("workqueue");
        queue.register("depth", "Keys that are ready to run", depth);
        queue.register("adds", "Times that a key became ready", adds);
        queue.register(
            "retries",
            "Passes that failed or asked for another",
            metrics.retries.clone(),
        );
        queue.register(
            "queue_duration_seconds",
            "How long a ready key waited",
            metrics.queue_time.clone(),
        );
        queue.register("work_duration_seconds", "The length of a pass", metrics.work_time.clone());
        queue.register("unfinished_work_seconds", "The summed age of running passes", unfinished);
        queue.register(
            "longest_running_processor_seconds",
            "The age of the oldest running pass",
            longest,
        );
    }
}
