//! `Context::apply`'s options, and how a pass concludes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::{Value, json};
use trueup::{Context, Controller, Error, Source};
use trueup_controllers::pod_set::PodSet;
use trueup_tests::{Rig, condition};

use super::Puppet;
use crate::pod_set;

fn map(name: &str, value: &str) -> [Value; 1] {
    [json!({"metadata": {"name": name}, "immutable": true, "data": {"key": value}})]
}

#[tokio::test]
async fn a_child_is_deleted_for_an_immutable_field_only_on_request() {
    let rig = Rig::new().await;
    let mut puppet = Puppet::start(&rig, Controller::applies::<ConfigMap>).await;
    let pass = puppet.pass().await;
    let apply = |value: &str| {
        pass.cx.forget_names();
        pass.cx.apply::<ConfigMap>(map("a", value))
    };
    apply("old").await.unwrap();
    let first = rig.get("ConfigMap", "a").await;

    assert_eq!(apply("new").await.unwrap_err().code(), Some(422));
    assert_eq!(rig.get("ConfigMap", "a").await, first);
    apply("new").recreating().await.unwrap();
    assert_eq!(rig.get("ConfigMap", "a").await["data"]["key"], "new");
    assert_eq!(rig.list("Event").await[0]["reason"], "Recreating");
}

#[tokio::test]
async fn two_calls_for_one_kind_never_prune_each_others_children() {
    let rig = Rig::new().await;
    let mut puppet = Puppet::start(&rig, Controller::applies::<ConfigMap>).await;
    let pass = puppet.pass().await;
    pass.cx.apply::<ConfigMap>(map("a", "")).await.unwrap();
    pass.cx.apply::<ConfigMap>(map("b", "")).set("b").await.unwrap();
    let again = pass.cx.apply::<ConfigMap>(map("c", "")).await;
    assert!(matches!(again, Err(Error::AppliedTwice { .. })));
    assert_eq!(rig.names("ConfigMap").await, ["a", "b"]);
    drop(pass);

    rig.poke("ServiceAccount", "root").await;
    let pass = puppet.pass().await;
    pass.cx.apply::<ConfigMap>(None::<ConfigMap>).await.unwrap();
    assert_eq!(rig.names("ConfigMap").await, ["b"]);

    let undeclared = pass.cx.apply::<Secret>(None::<Secret>).await.unwrap_err().to_string();
    assert!(undeclared.contains("add `.owns(Source::<Secret>::children())`"), "{undeclared}");
}

#[tokio::test]
async fn a_reconcilers_own_failure_is_a_condition_and_is_retried_only_if_transient() {
    let rig = Rig::new().await;
    let controller = Controller::new(async |_: Arc<PodSet>, cx: Context<PodSet>| {
        let error = match cx.get::<ConfigMap>("settings")? {
            None => Error::permanent("SettingsMissing", "there are no settings"),
            Some(_) => Error::transient("ProviderDown", std::io::Error::other("no answer")),
        };
        cx.conclude(Err(error), json!({}), [cx.condition("Ready", None, "Unchecked", "")]).await
    });
    let operator = rig.run(controller.reads(Source::<ConfigMap>::all())).await;
    rig.create(pod_set("web", 0)).await;
    let report = operator.until_why("podset", "web", |report| !report.passes.is_empty()).await;
    assert_eq!(report.passes[0].result, "failed; requeue after 60s");
    let set = rig.get("PodSet", "web").await;
    let [ready, reconciled] = ["Ready", "Reconciled"].map(|type_| condition(&set, type_));
    assert_eq!(
        [&ready["status"], &reconciled["reason"], &reconciled["message"]],
        ["Unknown", "SettingsMissing", "there are no settings"]
    );

    rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "settings"}})).await;
    let report = operator.until_why("podset", "web", |report| report.passes.len() > 2).await;
    let last = report.passes.last().unwrap();
    assert_eq!([&last.causes[0].reason, &last.result], ["retry", "error: no answer"]);
}
