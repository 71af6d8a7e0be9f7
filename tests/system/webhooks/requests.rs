//! Requests that no API server would send, and handlers that give no answer.

use std::{
    sync::{Arc, RwLock},
    time::Duration,
};

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use serde_json::{Value, from_str, json};
use tokio::net::TcpStream;
use trueup_webhook::{Hook, Review, allow};

use super::{Installed, answer, config_map, marking};

const MUTATE: &str = "POST /mutate--v1-configmap";

fn review(object: Value) -> String {
    let kind = json!({"group": "", "version": "v1", "kind": object["kind"]});
    let request = json!({"uid": "7", "kind": kind, "operation": "CREATE", "object": object});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
        .to_string()
}

#[tokio::test]
async fn each_bad_request_is_told_why_and_harms_no_other() {
    let quick = || Hook::new(|_: Review<Secret>| allow()).timeout(Duration::from_secs(1));
    let installed = Installed::new(move || marking().validate(quick())).await;
    let (replica, good) = (installed.run().await, review(config_map("a")));
    for (line, body, status, part) in [
        (MUTATE, "", 400, "EOF"),
        (MUTATE, "{\"apiVersion\": 1", 400, "expected AdmissionReview in admission.k8s.io/v1"),
        (MUTATE, &"[".repeat(100_000), 400, "expected AdmissionReview"),
        (
            MUTATE,
            &good.replace("k8s.io/v1", "k8s.io/v1beta1"),
            400,
            "this is AdmissionReview in admission.k8s.io/v1beta1",
        ),
        (MUTATE, &good.replace("\"uid\"", "\"id\""), 400, "missing field `uid`"),
        (MUTATE, &good.replace("CREATE", "DELETE"), 200, "and not Delete"),
        (MUTATE, &good.replace("\"object\"", "\"other\""), 200, "the review has no object"),
        (MUTATE, &review(json!({"kind": "Pod"})), 200, "takes ConfigMap in v1, and not Pod in v1"),
        (
            MUTATE,
            &review(json!({"kind": "ConfigMap", "data": {"k": 1}})),
            200,
            "cannot read the object: data.k: invalid type",
        ),
        ("GET /mutate--v1-configmap", "", 405, "POST"),
        ("POST /convert", &good, 404, "no webhook has this path"),
    ] {
        let answer = installed.send(&replica, line, body).await;
        assert!(answer.0 == status && answer.1.contains(part), "{part}: {answer:?}");
        if status == 200 {
            let response = &from_str::<Value>(&answer.1).unwrap()["response"];
            assert_eq!(
                json!([response["uid"], response["allowed"], response["status"]["code"]]),
                json!(["7", false, 400])
            );
        }
    }
    let secret = review(json!({"kind": "Secret", "immutable": "hunter2"}));
    let (_, body) = installed.send(&replica, "POST /validate--v1-secret", &secret).await;
    assert!(
        body.contains("immutable: not what its type takes") && !body.contains("hunter2"),
        "{body}"
    );

    // It is refused by its length, before any of it comes.
    assert_eq!(answer(installed.begin(&replica, MUTATE, (8 << 20) + 1, "").await).await.0, 413);
    let large = review(json!({"kind": "ConfigMap", "data": {"k": "x".repeat(7 << 20)}}));
    assert!(installed.send(&replica, MUTATE, &large).await.1.contains("JSONPatch"));

    // More connections than the server keeps say nothing, or stop in the middle.
    let mut silent = Vec::new();
    for _ in 0..520 {
        silent.push(TcpStream::connect(replica.address).await.unwrap());
    }
    let slow = installed.begin(&replica, "POST /validate--v1-secret", 100, "{").await;
    installed.until_marking().await;
    assert_eq!(answer(slow).await.0, 408);
    let series =
        r#"controller_runtime_webhook_requests_total{code="400",webhook="/mutate--v1-configmap"}"#;
    assert_eq!(replica.metric(series).await, 5.0);
    assert_eq!(replica.metric(r#"controller_runtime_webhook_latency_seconds_count{webhook="/validate--v1-secret"}"#).await, 2.0);
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "it is what the handlers are stuck on")]
async fn a_handler_that_panics_or_is_stuck_fails_only_its_own_requests() {
    let gate = Arc::new(RwLock::new(()));
    let shut = gate.write().unwrap();
    let faulty = {
        let gate = gate.clone();
        move |review: Review<ConfigMap>| match &*review.new.name_any() {
            "panic" => panic!("on purpose"),
            "stuck" => drop(gate.read()),
            _ => {}
        }
    };
    let installed = Installed::new(move || {
        let hook = |labels: &str| Hook::new(faulty.clone()).matching(labels.parse().unwrap());
        marking()
            .validate(hook("strict"))
            .validate(hook("lax").ignoring_failure())
            .validate(hook("quick").timeout(Duration::from_secs(2)))
    })
    .await;
    let replica = installed.run().await;
    let labelled = |name: &str, label: &str| json!({"kind": "ConfigMap", "metadata": {"name": name, "labels": {label: ""}}});
    let says = |result: &Result<_, String>| {
        result.as_ref().is_err_and(|why| why.ends_with("the handler panicked"))
    };
    _ = trueup_testkit::eventually(
        || installed.try_create(labelled("panic", "strict"), false),
        says,
    )
    .await
    .unwrap();
    installed.create(labelled("panic", "lax")).await;
    assert_eq!(replica.metric("controller_runtime_webhook_panics_total").await, 2.0);

    let (stuck, quick) = (review(config_map("stuck")), "POST /validate--v1-configmap-3");
    let answers = join_all((0..70).map(|_| installed.send(&replica, quick, &stuck))).await;
    let count = |part: &str| answers.iter().filter(|(_, body)| body.contains(part)).count();
    assert_eq!([count("the handler took over 1.8s"), count("64 calls of this webhook")], [64, 6]);
    installed.create(labelled("fine", "strict")).await;

    drop(shut);
    assert!(installed.send(&replica, quick, &stuck).await.1.contains(r#""allowed":true"#));
    assert_eq!(replica.metric("controller_runtime_webhook_requests_in_flight").await, 0.0);
}
