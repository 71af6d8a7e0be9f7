//! The server's metrics, under controller-runtime's names.

use http::StatusCode;
use tokio::time::Instant;
use trueup::prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

/// Prometheus's defaults, in seconds.
const BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    requests: Family<Labels, Counter>,
    in_flight: Family<Labels, Gauge>,
    latency: Family<Labels, Histogram, fn() -> Histogram>,
    pub admission_panics: Counter,
    pub conversion_panics: Counter,
}

/// A request that is in flight until this is dropped.
pub struct Flight<'a> {
    metrics: &'a Metrics,
    labels: Labels,
    began: Instant,
}

impl Metrics {
    pub fn new<'a>(registry: &mut Registry, paths: impl Iterator<Item = &'a String>) -> Self {
        let (requests, in_flight, admission_panics, conversion_panics) = Default::default();
        let latency = Family::new_with_constructor((|| Histogram::new(BUCKETS)) as fn() -> _);
        let metrics = Self { requests, in_flight, latency, admission_panics, conversion_panics };
        let registry = registry.sub_registry_with_prefix("controller_runtime");
        registry.register("webhook_requests", "Requests, by HTTP status", metrics.requests.clone());
        registry.register(
            "webhook_requests_in_flight",
            "Requests that are being served",
            metrics.in_flight.clone(),
        );
        registry.register(
            "webhook_latency_seconds",
            "How long requests took",
            metrics.latency.clone(),
        );
        registry.register(
            "webhook_panics",
            "Panics of admission handlers",
            metrics.admission_panics.clone(),
        );
        registry.register(
            "conversion_webhook_panics",
            "Panics of conversions",
            metrics.conversion_panics.clone(),
        );
        // A rate needs the zero before the first count.
        for path in paths {
            [StatusCode::OK, StatusCode::INTERNAL_SERVER_ERROR]
                .into_iter()
                .for_each(|code| _ = metrics.requests(path, code));
        }
        metrics
    }

    pub fn begin(&self, path: &str) -> Flight<'_> {
        let labels = vec![("webhook", path.to_owned())];
        self.in_flight.get_or_create(&labels).inc();
        Flight { metrics: self, labels, began: Instant::now() }
    }

    pub fn requests(&self, path: &str, code: StatusCode) -> Counter {
        self.requests
            .get_or_create_owned(&vec![("code", code.as_str().into()), ("webhook", path.into())])
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.metrics.in_flight.get_or_create(&self.labels).dec();
        self.metrics
            .latency
            .get_or_create(&self.labels)
            .observe(self.began.elapsed().as_secs_f64());
    }
}
