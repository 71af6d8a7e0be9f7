//! A status with several writers, on a CRD that doesn't record whose each condition is.

use std::{sync::Arc, time::Duration};

use kube::{CustomResourceExt, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trueup::{Action, Context, Controller, Error};
use trueup_testkit::{Fault, Match};
use trueup_tests::{Operator, Rig, condition, root};

use super::{
    rivals::{program, types, until_peace},
    website::{self, Website, add_theirs, website},
};

/// Sets a status field to `value`, and a condition named after it, unless the root has a label
/// `no-{field}`. It fails early while the root has a label `fail-{field}`.
fn setter(field: &'static str, value: i64) -> Controller {
    Controller::new(move |site: Arc<Website>, cx: Context<Website>| async move {
        let has = |word: &str| site.labels().contains_key(&format!("{word}-{field}"));
        if has("fail") {
            return Err(Error::permanent("Told", "told to fail"));
        }
        let set = (!has("no")).then(|| cx.condition(&field.to_uppercase(), true, "Set", ""));
        let status = json!({field: set.is_some().then_some(value)});
        cx.conclude(Ok(Action::await_change()), status, set).await
    })
}

fn setters() -> [Controller; 2] {
    [setter("running", 1).name("one"), setter("certificates", 2).name("two")]
}

fn fields(site: &Value) -> Value {
    json!(["running", "certificates", "visits"].map(|field| &site["status"][field]))
}

async fn each_keeps_the_others_share(rig: &Rig, controllers: [(&Operator, &str); 2]) {
    let after = async |labels: Value| {
        rig.patch("Website", "web", json!({"metadata": {"labels": labels}})).await;
        until_peace(rig, "Website", controllers).await;
        rig.get("Website", "web").await
    };
    rig.create(website("web", 1)).await;
    let site = after(json!({})).await;
    assert_eq!(fields(&site), json!([1, 2, null]));
    assert_eq!(rig.proxy.count(Match::writes().when(|write| write.status == Some(200))), 2);

    add_theirs(rig, "web").await;
    let site = after(json!({"fail-running": "yes"})).await;
    assert_eq!(types(&site), ["CERTIFICATES", "RUNNING", "Reconciled", "Theirs"]);
    assert_eq!(fields(&site), json!([1, 2, 9]));
    assert_eq!(condition(&site, "Reconciled")["reason"], "Told");

    let site = after(json!({"fail-running": null, "no-certificates": "yes"})).await;
    assert_eq!(types(&site), ["RUNNING", "Reconciled", "Theirs"]);
    assert_eq!(fields(&site), json!([1, null, 9]));
    assert_eq!(condition(&site, "Reconciled")["status"], "True");

    let site = after(json!({"no-certificates": null, "no-running": "yes"})).await;
    assert_eq!(types(&site), ["CERTIFICATES", "Reconciled", "Theirs"]);
    assert_eq!(fields(&site), json!([null, 2, 9]));
    assert!(rig.list("Event").await.iter().all(|event| event["reason"] != "Fighting"));
}

#[tokio::test]
async fn two_controllers_of_one_manager_keep_each_others_fields_and_conditions() {
    let rig = website::rig().await;
    let operator = rig.run_with(setters(), |_| {}).await;
    each_keeps_the_others_share(&rig, [(&operator, "one"), (&operator, "two")]).await;
}

#[tokio::test]
async fn two_programs_keep_each_others_fields_and_conditions() {
    let rig = website::rig().await;
    let one = program(&rig, "one", setter("running", 1)).await;
    let two = program(&rig, "two", setter("certificates", 2)).await;
    each_keeps_the_others_share(&rig, [(&one, "website"), (&two, "website")]).await;
}

#[tokio::test]
async fn a_restart_rewrites_no_shared_status() {
    let rig = website::rig().await;
    rig.create(website("web", 1)).await;
    let first = rig.run_with(setters(), |_| {}).await;
    until_peace(&rig, "Website", [(&first, "one"), (&first, "two")]).await;
    add_theirs(&rig, "web").await;
    rig.patch("Website", "web", json!({"spec": {"replicas": 2}})).await;
    until_peace(&rig, "Website", [(&first, "one"), (&first, "two")]).await;
    first.stop().await;

    let sites = rig.ledger("Website").await;
    let status = rig.get("Website", "web").await["status"].take();
    let second = rig.run_with(setters(), |_| {}).await;
    until_peace(&rig, "Website", [(&second, "one"), (&second, "two")]).await;
    sites.sync().await.unwrap();
    assert!(sites.history().iter().all(|entry| entry.object.data["status"] == status));
    assert_eq!(types(&json!({"status": status})).len(), 4);
}

#[tokio::test]
async fn set_status_keeps_others_fields_and_conditions_and_removes_its_own() {
    let rig = website::rig().await;
    rig.create(website("web", 3)).await;
    rig.set_status("Website", "web", json!({"conditions": []})).await;
    add_theirs(&rig, "web").await;
    let copy = Controller::new(async |site: Arc<Website>, cx: Context<Website>| {
        let conditions = [cx.condition("Big", true, "Big", "")];
        let mut status = json!({"running": site.spec.replicas});
        if site.spec.replicas > 2 {
            (status["certificates"], status["conditions"]) = (1.into(), json!(conditions));
        }
        cx.set_status(status).await?;
        Ok::<_, Error>(Action::await_change())
    });
    let _operator = rig.run(copy).await;
    let site = rig.until("Website", "web", |site| site["status"]["running"] == 3).await;
    assert_eq!((fields(&site), types(&site)), (json!([3, 1, 9]), vec!["Big", "Theirs"]));
    rig.patch("Website", "web", json!({"spec": {"replicas": 2}})).await;
    let site = rig.until("Website", "web", |site| site["status"]["running"] == 2).await;
    assert_eq!((fields(&site), types(&site)), (json!([2, null, 9]), vec!["Theirs"]));
}

#[tokio::test]
async fn a_fight_over_a_status_field_is_slowed_and_reported() {
    let rig = website::rig().await;
    let _operator = rig.run(setter("running", 1)).await;
    rig.create(website("web", 1)).await;
    for _ in 0..7 {
        rig.until("Website", "web", |site| site["status"]["running"] == 1).await;
        rig.set_status("Website", "web", json!({"running": 5})).await;
    }
    rig.until("Website", "web", |site| site["status"]["running"] == 1).await;
    let message = rig.until_event("Fighting").await;
    assert!(message.starts_with("tester keeps changing status.running of Website "), "{message}");
    let writes = rig.proxy.requests(Match::patch("websites/status"));
    let [.., before, last] = &writes[..] else { panic!("there should be a write for each round") };
    assert!(last.at - before.at >= Duration::from_secs(1));
}

#[tokio::test]
async fn two_programs_that_want_different_values_are_slowed_and_reported() {
    let rig = website::rig().await;
    let _one = program(&rig, "one", setter("running", 1)).await;
    let _two = program(&rig, "two", setter("running", 2)).await;
    rig.create(website("web", 1)).await;
    let message = rig.until_event("Fighting").await;
    assert!(message.contains("/website keeps changing status.running of Website "), "{message}");

    let stored = || Match::patch("websites/status").when(|write| write.server_status == Some(200));
    rig.proxy.until_forwarded(stored(), 17).await.unwrap();
    let writes = rig.proxy.requests(stored());
    assert!(writes[16].at - writes[0].at >= Duration::from_secs(3));
}

#[tokio::test]
async fn a_fix_that_first_shows_in_the_reply_to_a_status_write_wakes_the_key() {
    let reconcile = async |site: Arc<Website>, cx: Context<Website>| {
        let fits = (site.spec.replicas < 10).then(Action::await_change);
        let outcome = fits.ok_or_else(|| Error::permanent("TooMany", "too many replicas"));
        if cx.key().name() == "concluded" {
            return cx.conclude(outcome, json!({}), []).await;
        }
        cx.set_status(json!({"running": site.spec.replicas})).await.and(outcome)
    };
    for name in ["concluded", "set"] {
        let rig = website::rig().await;
        rig.create(website(name, 99)).await;
        rig.proxy.hold_events("websites");
        let write = rig.proxy.inject(Match::patch("websites/status").first(1), Fault::HoldRequest);
        let operator = rig.run(Controller::new(reconcile)).await;
        write.until_hits(1).await.unwrap();
        rig.patch("Website", name, json!({"spec": {"replicas": 1}})).await;
        write.remove();

        let report = operator.until_why("website", name, |report| report.passes.len() > 1).await;
        let [cause] = &report.passes[1].causes[..] else { panic!("{report:?}") };
        assert!(!cause.own_write && cause.fields.contains(&"spec.replicas".into()), "{cause}");
        assert_eq!(report.passes[1].result, "await change");
    }
}

#[tokio::test]
async fn a_crd_without_a_status_subresource_is_named_as_the_cause() {
    #[derive(
        kube::CustomResource,
        Clone,
        Debug,
        PartialEq,
        Deserialize,
        Serialize,
        schemars::JsonSchema
    )]
    #[kube(group = "trueup.dev", version = "v1alpha1", kind = "Plain", namespaced)]
    #[kube(derive = "PartialEq")]
    struct PlainSpec {}

    let rig = Rig::new().await;
    rig.install(json!(Plain::crd())).await;
    let conclude = Controller::new(async |_: Arc<Plain>, cx: Context<Plain>| {
        cx.conclude(Ok(Action::await_change()), json!({}), []).await
    });
    let operator = rig.run(conclude).await;
    rig.create(root("Plain", "web", json!({}))).await;
    let message = "Plain has no status subresource: add `subresources.status` to its CRD";
    assert_eq!(rig.until_event("NoStatusSubresource").await, message);
    let report = operator.until_why("plain", "web", |report| !report.passes.is_empty()).await;
    assert_eq!(report.passes[0].result, format!("error: {message}"));
}
