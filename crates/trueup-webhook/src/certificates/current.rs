//! What a source of certificates tells the server.

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::sync::watch;
use trueup::prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};

pub struct Current {
    /// `None` until there is one.
    pub tls: watch::Sender<Option<Arc<ServerConfig>>>,
    /// Why the API server may not trust it yet. Once `None`, it stays so.
    pub obstacle: Mutex<Option<String>>,
    reads: Counter,
    errors: Counter,
    pub(super) expiry: Gauge,
}

impl Current {
    pub fn new(metrics: &mut Registry) -> Self {
        let (tls, reads, errors, expiry) = Default::default();
        let current = Self {
            tls,
            obstacle: Mutex::new(Some("no certificate yet".into())),
            reads,
            errors,
            expiry,
        };
        metrics.register(
            "certwatcher_read_certificate",
            "Certificates that were taken into use",
            current.reads.clone(),
        );
        metrics.register(
            "certwatcher_read_certificate_errors",
            "Failures to read or renew the certificate",
            current.errors.clone(),
        );
        metrics.register(
            "trueup_webhook_certificate_expiration_timestamp_seconds",
            "When the certificate that the operator made expires",
            current.expiry.clone(),
        );
        current
    }

    pub(super) fn serve(&self, tls: Arc<ServerConfig>) {
        self.tls.send_replace(Some(tls));
        self.reads.inc();
    }

    pub(super) fn failed(&self, why: &str) {
        tracing::warn!(why, "cannot look after the webhooks' certificate");
        self.errors.inc();
        if let Some(obstacle) = &mut *self.obstacle.lock() {
            *obstacle = why.into();
        }
    }
}
