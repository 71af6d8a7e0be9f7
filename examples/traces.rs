//! Exports each pass as an OpenTelemetry trace, with a child span for each write.
//!
//! `OTEL_EXPORTER_OTLP_ENDPOINT` names the collector, as with any OpenTelemetry program.

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};
use trueup::Manager;

/// The runtime's spans are plain `tracing` spans, so any subscriber will do.
pub fn export_with(exporter: SpanExporter) -> SdkTracerProvider {
    let provider = SdkTracerProvider::builder()
        .with_resource(Resource::builder().with_service_name("podset").build())
        .with_batch_exporter(exporter)
        .build();
    tracing_subscriber::registry()
        .with(Targets::new().with_target("trueup", Level::INFO))
        .with(tracing_subscriber::fmt::layer())
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("trueup")))
        .init();
    provider
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let provider = export_with(SpanExporter::builder().with_http().build()?);
    let manager = Manager::infer().await?.controller(trueup_controllers::pod_set::controller());
    let result = manager.run().await;
    provider.shutdown()?;
    Ok(result?)
}
