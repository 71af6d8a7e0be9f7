use std::time::Duration;

use serde_json::{Value, json};
use trueup::why::Report;
use trueup_controllers::app::controller;
use trueup_testkit::Match;
use trueup_tests::{Operator, Rig, condition, pod, root};

use super::{app, config_map};
use crate::{LAG, writes};

async fn settled() -> (Rig, Operator) {
    let rig = Rig::new().await;
    let operator = rig.run(controller()).await;
    rig.create(app("shop")).await;
    until_reconciled(&rig, "True").await;
    operator.until_rest().await;
    (rig, operator)
}

async fn until_reconciled(rig: &Rig, status: &str) -> String {
    let answers = |app: &Value| {
        let reconciled = condition(app, "Reconciled");
        reconciled["status"] == status
            && reconciled["observedGeneration"] == app["metadata"]["generation"]
    };
    condition(&rig.until("App", "shop", answers).await, "Reconciled")["message"]
        .as_str()
        .unwrap()
        .to_owned()
}

async fn edit(rig: &Rig, change: impl FnOnce(&mut Vec<Value>)) {
    let mut resources = rig.get("App", "shop").await["spec"]["resources"].take();
    change(resources.as_array_mut().unwrap());
    rig.patch("App", "shop", json!({"spec": {"resources": resources}})).await;
}

#[tokio::test]
async fn each_child_is_written_once_under_lag() {
    let rig = Rig::new().await;
    let resources = ["pods", "services", "configmaps"];
    resources.iter().for_each(|resource| rig.proxy.delay_events(resource, LAG));
    let operator = rig.run(controller()).await;
    rig.create(app("shop")).await;
    let work = async {
        assert_eq!(until_reconciled(&rig, "True").await, "");
        rig.set_ready("Pod", "web", true).await;
        rig.until("App", "shop", |app| condition(app, "Ready")["status"] == "True").await
    };
    let app = rig.poking("App", "shop", Duration::from_millis(50), work).await;
    operator.until_rest().await;
    assert_eq!(
        resources.map(|resource| rig.proxy.count(Match::writes().resource(resource))),
        [1, 1, 1]
    );
    assert_eq!(app["status"]["resources"][2], json!({"kind": "Pod", "name": "web", "ready": true}));
}

#[tokio::test]
async fn drift_in_its_own_fields_is_repaired_and_other_fields_are_left() {
    let (rig, operator) = settled().await;
    let before = writes(&rig);
    rig.patch("ConfigMap", "settings", json!({"data": {"extra": "theirs"}})).await;
    operator.until_why("app", "shop", |report| report.absorbed_events > 0).await;
    assert_eq!(writes(&rig), before);

    for drift in [json!("b"), Value::Null] {
        rig.patch("ConfigMap", "settings", json!({"data": {"key": drift}})).await;
        rig.until("ConfigMap", "settings", |map| {
            map["data"] == json!({"key": "a", "extra": "theirs"})
        })
        .await;
    }
    rig.patch("Service", "web", json!({"spec": {"selector": {"app": "other"}}})).await;
    rig.until("Service", "web", |service| service["spec"]["selector"]["app"] == "web").await;
    rig.delete("Service", "web").await;
    rig.until("Service", "web", Value::is_object).await;
}

#[tokio::test]
async fn an_edit_updates_replaces_or_prunes_as_the_field_allows() {
    let (rig, _operator) = settled().await;
    let uid = async || rig.get("Pod", "web").await["metadata"]["uid"].take();
    let first = uid().await;
    edit(&rig, |resources| resources[2]["spec"]["containers"][0]["image"] = "busybox:2".into())
        .await;
    rig.until("Pod", "web", |pod| pod["spec"]["containers"][0]["image"] == "busybox:2").await;
    assert_eq!(uid().await, first);

    edit(&rig, |resources| resources[2]["spec"]["containers"][0]["command"] = json!(["true"]))
        .await;
    rig.until("Pod", "web", |pod| pod["spec"]["containers"][0]["command"][0] == "true").await;
    assert_ne!(uid().await, first);

    edit(&rig, |resources| *resources = vec![config_map("renamed", "a")]).await;
    until_reconciled(&rig, "True").await;
    assert_eq!(
        [rig.names("Pod").await, rig.names("Service").await, rig.names("ConfigMap").await],
        [&[][..], &[], &["renamed"]]
    );
}

#[tokio::test]
async fn a_bad_manifest_is_a_condition_and_costs_neither_the_old_object_nor_a_retry_loop() {
    let (rig, operator) = settled().await;
    let pod = rig.get("Pod", "web").await;
    let good = app("shop")["spec"]["resources"][2].take();
    for (pointer, field, value, complaint) in [
        ("/spec", "restartPolicy", "Sometimes", "Unsupported value"),
        ("/spec", "restartPolicyy", "Never", "field not declared in schema"),
        ("/metadata", "namespace", "kube-system", "must be in its owner's namespace"),
    ] {
        let mut bad = good.clone();
        bad.pointer_mut(pointer).unwrap()[field] = value.into();
        edit(&rig, |resources| resources[2] = bad).await;
        let message = until_reconciled(&rig, "False").await;
        assert!(message.contains(complaint), "{message}");
    }
    operator.until_idle().await;
    assert_eq!(operator.metric("controller_runtime_reconcile_errors_total").await, 3.0);
    assert_eq!(rig.get("Pod", "web").await, pod);
}

#[tokio::test]
async fn an_object_that_it_does_not_own_is_never_touched_even_before_the_watch_shows_it() {
    let rig = Rig::new().await;
    let _operator = rig.run(controller()).await;
    rig.proxy.hold_events("configmaps");
    let theirs = rig.create(config_map("settings", "theirs")).await;
    rig.create(root(
        "App",
        "shop",
        json!({"resources": [config_map("settings", "a"), config_map("other", "a")]}),
    ))
    .await;
    let message = until_reconciled(&rig, "False").await;
    assert_eq!(message, r#"ConfigMap "settings" already exists, and doesn't belong to this App"#);
    assert_eq!(rig.get("ConfigMap", "settings").await, theirs);
    assert!(rig.get("ConfigMap", "other").await.is_object());

    rig.proxy.release_events("configmaps");
    rig.delete("ConfigMap", "settings").await;
    until_reconciled(&rig, "True").await;
}

#[tokio::test]
async fn a_failed_pod_is_not_ready_and_is_replaced_but_one_that_succeeded_stays() {
    let (rig, operator) = settled().await;
    let ready = json!([{"type": "Ready", "status": "True"}]);
    for _ in 0..2 {
        let old = rig.get("Pod", "web").await["metadata"]["uid"].take();
        rig.set_status("Pod", "web", json!({"phase": "Failed", "conditions": ready})).await;
        rig.until("Pod", "web", |pod| pod.is_object() && pod["metadata"]["uid"] != old).await;
    }
    rig.set_ready("Pod", "web", true).await;
    rig.until("App", "shop", |app| condition(app, "Ready")["status"] == "True").await;
    rig.set_status("Pod", "web", json!({"phase": "Succeeded"})).await;
    rig.until("App", "shop", |app| condition(app, "Ready")["status"] == "False").await;
    operator.until_rest().await;
    assert_eq!(rig.proxy.count(Match::delete("pods")), 2);
}

#[tokio::test]
async fn a_quantity_that_does_not_parse_is_a_refusal_in_the_servers_words() {
    let (rig, operator) = settled().await;
    edit(&rig, |resources| {
        resources[2]["metadata"]["name"] = "other".into();
        resources[2]["spec"]["containers"][0]["resources"]["requests"]["memory"] = "512MB".into();
    })
    .await;
    let message = until_reconciled(&rig, "False").await;
    assert!(message.contains("quantities must match"), "{message}");
    operator.until_idle().await;
    assert_eq!(condition(&rig.get("App", "shop").await, "Reconciled")["reason"], "Refused");
    assert!(rig.proxy.count(Match::patch("pods").name("other")) <= 2);
}

#[tokio::test]
async fn why_shows_drift_as_a_field_and_who_changed_it() {
    let (rig, operator) = settled().await;
    rig.patch("ConfigMap", "settings", json!({"data": {"key": "b"}})).await;
    let drift = |report: &Report| {
        let mut causes = report.passes.iter().flat_map(|pass| &pass.causes);
        causes.find(|cause| cause.reason == "changed" && !cause.own_write).cloned()
    };
    let report = operator.until_why("app", "shop", |report| drift(report).is_some()).await;
    let cause = drift(&report).unwrap();
    assert_eq!(cause.fields, ["data.key"]);
    assert_eq!(cause.manager.as_deref(), Some("tester"));
}

#[tokio::test]
async fn a_list_too_long_for_the_digest_is_made_once_and_outlasts_an_edit_beside_it() {
    let (rig, mut web) = (Rig::new().await, pod("web", json!({})));
    let env = Value::from_iter((0..1000).map(|n| json!({"name": format!("V{n}"), "value": "x"})));
    web["spec"]["containers"][0]["env"] = env.clone();
    let operator = rig.run(controller()).await;
    rig.create(root("App", "shop", json!({"resources": [web]}))).await;
    until_reconciled(&rig, "True").await;
    edit(&rig, |resources| resources[0]["spec"]["containers"][0]["image"] = "busybox:2".into())
        .await;
    until_reconciled(&rig, "True").await;
    operator.poke(&rig, "App", "shop").await;

    let container = &rig.get("Pod", "web").await["spec"]["containers"][0];
    assert!(container["env"] == env && container["image"] == "busybox:2");
    assert_eq!(rig.proxy.count(Match::writes().resource("pods")), 2);
}
