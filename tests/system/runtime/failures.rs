//! A pass that never gets as far as its status is reported there all the same.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use trueup::{Action, Context, Controller, Error, Lifecycle};
use trueup_testkit::{Fault, Match};
use trueup_tests::{Rig, condition};

use super::{
    rivals::types,
    website::{self, Status, Website, add_theirs, website},
};

/// As in the tutorial. A website with no replicas has no status to set.
fn controller() -> Controller {
    let reconcile = async |site: Arc<Website>, cx: Context<Website>| {
        let cleanup = async { Ok::<_, Error>(()) };
        if cx.finalizer("example.com/dns", cleanup).await? == Lifecycle::Terminating {
            return Ok(Action::await_change());
        }
        let data = json!({"replicas": site.spec.replicas.to_string()});
        cx.apply::<ConfigMap>([json!({"metadata": {"name": cx.key().name()}, "data": data})])
            .await?;
        if site.spec.replicas == 0 {
            return Ok(Action::await_change());
        }
        let status = Status { running: site.spec.replicas.into(), ..Status::default() };
        let ready = cx.condition("Ready", true, "Serving", "");
        cx.conclude(Ok(Action::await_change()), status, [ready]).await
    };
    Controller::new(reconcile).applies::<ConfigMap>()
}

async fn until_reconciled(rig: &Rig, status: &str, reason: &str) -> Value {
    rig.until("Website", "web", |site| {
        let reconciled = condition(site, "Reconciled");
        [&reconciled["status"], &reconciled["reason"]] == [status, reason]
            && reconciled["observedGeneration"] == site["metadata"]["generation"]
    })
    .await
}

async fn set_replicas(rig: &Rig, replicas: usize) {
    rig.patch("Website", "web", json!({"spec": {"replicas": replicas}})).await;
}

#[tokio::test]
async fn an_early_failure_of_the_very_first_pass_is_reported_and_then_cleared() {
    for replicas in [0, 1] {
        let rig = website::rig().await;
        let refusal = rig.proxy.inject(Match::patch("configmaps"), Fault::Status(403));
        let operator = rig.run(controller()).await;
        rig.create(website("web", replicas)).await;
        let site = until_reconciled(&rig, "False", "Refused").await;
        assert_eq!(condition(&site, "Reconciled")["message"], rig.until_event("Refused").await);
        operator.until_why("website", "web", |report| report.passes.len() > 3).await;
        assert_eq!(rig.proxy.count(Match::patch("websites/status")), 1);

        refusal.remove();
        let site = until_reconciled(&rig, "True", "Succeeded").await;
        assert_eq!(site["status"]["running"], json!((replicas > 0).then_some(replicas)));
    }
}

#[tokio::test]
async fn an_early_failure_leaves_the_rest_of_the_status_also_after_a_restart() {
    for restarts in [false, true] {
        let rig = website::rig().await;
        let mut operator = rig.run(controller()).await;
        rig.create(website("web", 1)).await;
        until_reconciled(&rig, "True", "Succeeded").await;
        add_theirs(&rig, "web").await;
        let refusal = rig.proxy.inject(Match::patch("configmaps"), Fault::Status(403));
        if restarts {
            operator.stop().await;
            set_replicas(&rig, 2).await;
            operator = rig.run(controller()).await;
        }
        set_replicas(&rig, 2).await;
        let site = until_reconciled(&rig, "False", "Refused").await;
        assert_eq!(types(&site), ["Ready", "Reconciled", "Theirs"]);
        assert_eq!([&site["status"]["running"], &site["status"]["visits"]], [1, 9]);

        refusal.remove();
        let site = until_reconciled(&rig, "True", "Succeeded").await;
        assert_eq!([&site["status"]["running"], &site["status"]["visits"]], [2, 9]);
        operator.stop().await;
    }
}

#[tokio::test]
async fn a_root_that_stops_decoding_says_so_and_says_why_its_finalizer_is_stuck() {
    let rig = website::rig().await;
    let _operator = rig.run(controller()).await;
    rig.create(website("web", 1)).await;
    until_reconciled(&rig, "True", "Succeeded").await;

    set_replicas(&rig, 1000).await;
    let site = until_reconciled(&rig, "False", "Unreadable").await;
    let message = rig.until_event("Unreadable").await;
    assert!(message.starts_with("cannot read Website ") && message.contains("u8"), "{message}");
    assert_eq!(condition(&site, "Reconciled")["message"], message);
    set_replicas(&rig, 2).await;
    until_reconciled(&rig, "True", "Succeeded").await;

    set_replicas(&rig, 1000).await;
    rig.delete("Website", "web").await;
    // The pass for the edit may report first, and knows nothing of the deletion.
    rig.until("Website", "web", |site| {
        let message = condition(site, "Reconciled")["message"].as_str().unwrap();
        message.ends_with("its finalizers can't be run until that is mended")
    })
    .await;
    set_replicas(&rig, 2).await;
    rig.until("Website", "web", Value::is_null).await;
}

#[tokio::test]
async fn a_root_that_never_decoded_gets_an_event_and_a_condition_once_any_pass_has_concluded() {
    let rig = website::rig().await;
    rig.create(website("web", 1000)).await;
    let operator = rig.run(controller()).await;
    assert!(rig.until_event("Unreadable").await.contains("spec.replicas"));
    // Nothing shows yet that this controller writes a status, so it leaves that alone.
    operator.until_why("website", "web", |report| !report.passes.is_empty()).await;
    assert_eq!(rig.get("Website", "web").await["status"], Value::Null);

    rig.create(website("other", 1)).await;
    rig.until_status("Website", "other", json!({"running": 1})).await;
    until_reconciled(&rig, "False", "Unreadable").await;
    set_replicas(&rig, 1).await;
    until_reconciled(&rig, "True", "Succeeded").await;
}
