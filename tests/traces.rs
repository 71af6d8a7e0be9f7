//! The example that exports traces, with a collector on loopback.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use trueup::{Manager, http::Response};
use trueup_tests::{Operator, Rig, root};

#[expect(dead_code, reason = "the test is the program's main")]
#[path = "../examples/traces.rs"]
mod traces;

#[tokio::test(flavor = "multi_thread")]
async fn a_pass_is_a_trace_with_its_causes_and_a_span_for_each_write() {
    let endpoint = trueup_tests::Endpoint::unused();
    let url = format!("http://{}/v1/traces", endpoint.metrics());
    let provider = |protocol: &str, disabled: &str| {
        traces::provider(|name| match name {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT" => Some(url.clone()),
            "OTEL_EXPORTER_OTLP_PROTOCOL" => Some(protocol.into()),
            "OTEL_SDK_DISABLED" => Some(disabled.into()),
            "OTEL_SERVICE_NAME" => Some("shop".into()),
            _ => None,
        })
    };
    assert!(provider("grpc", "").is_err() && provider("grpc", "TRUE").is_ok());
    let provider = provider("http/json", "false").unwrap();
    traces::export_to(&provider);

    let (rig, spans) = (Rig::new().await, Arc::new(Mutex::new(Vec::<Value>::new())));
    let mut settings = rig.settings();
    (settings.metrics_address, settings.health_address) =
        (Some(endpoint.metrics()), Some(endpoint.health()));
    let collected = spans.clone();
    let operator = Operator::build(rig.proxy.config(), settings, |manager: Manager| {
        manager.controller(trueup_controllers::pod_set::controller()).route(
            "/v1/traces",
            move |request| {
                let body: Value = serde_json::from_slice(request.body()).unwrap();
                let name = json!({"key": "service.name", "value": {"stringValue": "shop"}});
                assert!(
                    body["resourceSpans"][0]["resource"]["attributes"]
                        .as_array()
                        .unwrap()
                        .contains(&name)
                );
                let batch = body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap();
                collected.lock().unwrap().extend_from_slice(batch);
                async { Response::new("{}") }
            },
        )
    });
    operator.until_ready().await;
    rig.create(root("PodSet", "web", json!({"replicas": 2}))).await;
    rig.until_status("PodSet", "web", json!({"replicas": 2})).await;
    operator.until_rest().await;

    // A span is exported once it has closed, which is just after the pass has ended.
    let flush = || async {
        tokio::task::block_in_place(|| provider.force_flush()).unwrap();
        spans.lock().unwrap().clone()
    };
    let has_pass = |spans: &Vec<Value>| spans.iter().any(|span| span["name"] == "pass");
    let spans = trueup_testkit::eventually(flush, has_pass).await.unwrap();
    let pass = spans.iter().find(|span| span["name"] == "pass").unwrap();
    assert_eq!(attribute(pass, "key"), format!("{}/web", rig.namespace));
    assert!(attribute(pass, "causes").contains("web"), "{pass}");
    let writes = spans.iter().filter(|span| span["parentSpanId"] == pass["spanId"]);
    let verbs =
        Vec::from_iter(writes.filter_map(|span| attribute(span, "request").split(' ').next()));
    assert_eq!(verbs, ["create", "create", "patch"]);
}

fn attribute<'a>(span: &'a Value, key: &str) -> &'a str {
    let found = span["attributes"].as_array().unwrap().iter().find(|found| found["key"] == key);
    found.unwrap()["value"]["stringValue"].as_str().unwrap()
}
