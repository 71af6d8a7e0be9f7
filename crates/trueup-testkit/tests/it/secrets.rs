//! The race engine shows no Secret's values.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use serde_json::{Value, json};
use trueup_testkit::{
    Access, Ledger,
    race::{FaultKind, Manifests, Operator, Race},
};

use crate::support::object;

fn race(operator: Operator, string_data: Value) -> Race {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "given"}, "stringData": string_data});
    Race::new(operator)
        .step(Manifests::of("secret", [secret]).unwrap())
        .without_nodes()
        .quiet_period(Duration::from_millis(500))
}

/// Makes a Secret, and copies it about. After an error it overwrites the Secret with other values.
async fn scatter(access: Access) -> trueup_testkit::Result<()> {
    let secrets = Api::<Secret>::default_namespaced(access.client());
    Ledger::start(secrets.clone()).await?.until_objects(|all| !all.is_empty()).await?;
    let made = |password: &str, pin: &str| {
        let metadata = json!({"name": "made", "annotations": {"copy": pin}, "labels": {"size": pin.len().to_string()}});
        object(json!({"metadata": metadata, "stringData": {"password": password, "pin": pin}}))
    };
    let mut password = "first-hunter2";
    if secrets.create(&Default::default(), &made(password, "q7")).await.is_err() {
        password = "second-hunter2";
        secrets.replace("made", &Default::default(), &made(password, "q77")).await.unwrap();
    }
    let url = format!("db://me:{password}@made");
    let map = object(json!({"metadata": {"name": "settings"}, "data": {"url": url}}));
    _ = Api::<ConfigMap>::default_namespaced(access.client())
        .create(&Default::default(), &map)
        .await;
    std::future::pending().await
}

#[tokio::test]
async fn a_finding_names_the_fields_that_differ_and_hides_their_values() {
    let race = race(Operator::task(scatter), json!({"password": "given-hunter2"}));
    let report = race.faults([FaultKind::LostReply]).run().await.unwrap();
    let finding = report.findings().next().unwrap();
    assert_eq!(
        Vec::from_iter(finding.differences()),
        [
            "configmaps: data.url ends as (hidden), not (hidden)",
            "secrets: data.password ends as (hidden), not (hidden)",
            "secrets: data.pin ends as (hidden), not (hidden)",
            "secrets: metadata.annotations.copy ends as (hidden), not (hidden)",
            "secrets: metadata.labels.size ends as 3, not 2",
        ]
    );
    for text in [report.to_string(), report.to_json(), report.to_html(), report.to_junit()] {
        assert!(!text.contains("hunter2") && !text.contains("Zmlyc3Qt"), "{text}");
    }
    // A replay applies the manifests again.
    assert!(finding.schedule().to_json().contains("given-hunter2"));
}

#[tokio::test]
async fn no_error_shows_a_value() {
    let chatty = Operator::command(["sh", "-c", "echo the password is hunter2, or aHVudGVyMg=="]);
    let error = race(chatty, json!({"password": "hunter2"})).run().await.unwrap_err().to_string();
    assert!(error.ends_with("the password is (hidden), or (hidden)"), "{error}");

    let mistyped = json!({"pin": 987, "nested": {"password": "hunter2"}});
    let error = race(Operator::task(scatter), mistyped).run().await.unwrap_err().to_string();
    assert!(error.contains("expected string"), "{error}");
    assert!(!error.contains("987") && !error.contains("hunter2"), "{error}");

    for value in ["*hunter2", "!!int hunter2", "\"hunter2", "hunter2: x", "@hunter2", "[hunter2"] {
        let text = format!("kind: Secret\nstringData:\n  password: {value}\n");
        let error = Manifests::parse("m.yaml", &text).unwrap_err().to_string();
        assert!(error.starts_with("m.yaml:") && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn the_values_of_ignored_secrets_are_hidden_too() {
    let operator = Operator::task(async |access| {
        let secret =
            object(json!({"metadata": {"name": "made"}, "stringData": {"password": "hunter2"}}));
        let secrets = Api::<Secret>::default_namespaced(access.client());
        secrets.create(&Default::default(), &secret).await.unwrap();
        Ledger::start(secrets).await.unwrap().until(|counts| counts.live == 2).await.unwrap();
        "can't log in with hunter2"
    });
    let error = race(operator, json!({})).ignore("secrets").run().await.unwrap_err().to_string();
    assert!(error.contains("can't log in with (hidden)"), "{error}");
}
