//! Exports each pass as an OpenTelemetry trace, with a child span for each write.
//!
//! It follows OpenTelemetry's variables, such as `OTEL_EXPORTER_OTLP_ENDPOINT`, and speaks HTTP.

use std::error::Error;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};
use trueup::Manager;

/// `variable` reads the environment. The SDK itself follows the variables that aren't named here.
pub fn provider(
    variable: impl Fn(&str) -> Option<String>,
) -> Result<SdkTracerProvider, Box<dyn Error>> {
    let variable = |name| variable(name).filter(|value| !value.is_empty());
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(SdkTracerProvider::default());
    }
    let protocol =
        variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL").or(variable("OTEL_EXPORTER_OTLP_PROTOCOL"));
    let exporter = SpanExporter::builder().with_http().with_protocol(match protocol.as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some(other) => {
            return Err(format!("{other:?} isn't built in: use http/protobuf or http/json").into());
        }
    });
    let exporter = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        .into_iter()
        .fold(exporter, |it, url| it.with_endpoint(url));
    let has_name =
        variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
    let resource = match variable("OTEL_SERVICE_NAME") {
        None if has_name => Resource::builder(),
        name => Resource::builder().with_service_name(name.unwrap_or("podset".into())),
    };
    Ok(SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(exporter.build()?)
        .build())
}

/// The runtime's spans are plain `tracing` spans, so any subscriber will do.
pub fn export_to(provider: &SdkTracerProvider) {
    tracing_subscriber::registry()
        .with(Targets::new().with_target("trueup", Level::INFO))
        .with(tracing_subscriber::fmt::layer())
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("trueup")))
        .init();
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let provider = provider(|name| std::env::var(name).ok())?;
    export_to(&provider);
    let manager = Manager::infer().await?.controller(trueup_controllers::pod_set::controller());
    let result = manager.run().await;
    provider.shutdown()?;
    Ok(result?)
}
