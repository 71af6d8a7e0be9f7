//! Several controllers on one root, and fights with anyone.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::{Value, json};
use trueup::{Action, Context, Controller, Error};
use trueup_controllers::pod_set::PodSet;
use trueup_testkit::{Match, eventually};
use trueup_tests::{Operator, Rig, condition};

use crate::{pod_set, writes};

/// Keeps a ConfigMap and a condition of this name, unless the root has a label `no-{name}`. It
/// fails while the root has a label `fail-{name}`.
fn keeper(name: &'static str) -> Controller {
    let reconcile = move |set: Arc<PodSet>, cx: Context<PodSet>| async move {
        let has = |word: &str| set.labels().contains_key(&format!("{word}-{name}"));
        let map = json!({"metadata": {"name": name}, "data": {"key": "ours"}});
        cx.apply::<ConfigMap>((!has("no")).then_some(map)).await?;
        if has("fail") {
            return Err(Error::permanent("Told", "told to fail"));
        }
        let conditions = (!has("no")).then(|| cx.condition(&name.to_uppercase(), true, "Kept", ""));
        cx.conclude(Ok(Action::await_change()), json!({}), conditions).await
    };
    Controller::new(reconcile).applies::<ConfigMap>()
}

/// Starts a manager that the server takes for another program.
pub async fn program(rig: &Rig, name: &str, controller: Controller) -> Operator {
    let mut config = rig.proxy.config();
    config.headers.push((http::header::USER_AGENT, format!("{name}/1").parse().unwrap()));
    let operator = Operator::start(config, rig.settings(), [controller]);
    operator.until_ready().await;
    operator
}

pub fn types(set: &Value) -> Vec<&str> {
    let conditions = set["status"]["conditions"].as_array().into_iter().flatten();
    let mut types = Vec::from_iter(conditions.filter_map(|condition| condition["type"].as_str()));
    types.sort_unstable();
    types
}

async fn label(rig: &Rig, name: &str, value: Option<&str>) {
    rig.patch("PodSet", "web", json!({"metadata": {"labels": {name: value}}})).await;
}

/// Waits until each controller has run a pass that wrote nothing.
pub async fn until_peace(rig: &Rig, kind: &str, controllers: [(&Operator, &str); 2]) {
    let round = || async {
        let before = writes(rig);
        for (operator, name) in controllers {
            let passes = format!(r#"controller_runtime_reconcile_total{{controller="{name}""#);
            let before = operator.metric(&passes).await;
            rig.poke(kind, "web").await;
            operator.until_metric(&passes, |passes| passes > before).await;
            operator.until_rest().await;
        }
        writes(rig) - before
    };
    eventually(round, |writes| *writes == 0).await.unwrap();
}

async fn each_keeps_and_prunes_its_own(rig: &Rig, controllers: [(&Operator, &str); 2]) {
    rig.create(pod_set("web", 0)).await;
    rig.until("PodSet", "web", |set| types(set) == ["A", "B", "Reconciled"]).await;
    let theirs = json!({"type": "Theirs", "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let status = json!({"apiVersion": "trueup.dev/v1alpha1", "kind": "PodSet", "status": {"conditions": [theirs]}});
    let params = kube::api::PatchParams::apply("tester");
    rig.api("PodSet").patch_status("web", &params, &kube::api::Patch::Apply(status)).await.unwrap();
    until_peace(rig, "PodSet", controllers).await;
    assert_eq!(rig.names("ConfigMap").await, ["a", "b"]);
    assert_eq!(rig.proxy.count(Match::delete("configmaps")), 0);

    label(rig, "fail-a", Some("yes")).await;
    until_peace(rig, "PodSet", controllers).await;
    assert_eq!(condition(&rig.get("PodSet", "web").await, "Reconciled")["reason"], "Told");
    label(rig, "fail-a", None).await;
    label(rig, "no-b", Some("yes")).await;
    until_peace(rig, "PodSet", controllers).await;
    let set = rig.get("PodSet", "web").await;
    assert_eq!(
        (types(&set), rig.names("ConfigMap").await),
        (vec!["A", "Reconciled", "Theirs"], vec!["a".into()])
    );
    assert_eq!(condition(&set, "Reconciled")["status"], "True");
}

#[tokio::test]
async fn two_controllers_of_one_manager_share_a_root() {
    let rig = Rig::new().await;
    let operator = rig.run_with([keeper("a").name("one"), keeper("b").name("two")], |_| {}).await;
    each_keeps_and_prunes_its_own(&rig, [(&operator, "one"), (&operator, "two")]).await;
}

#[tokio::test]
async fn two_programs_with_named_controllers_share_a_root() {
    let rig = Rig::new().await;
    let (one, two) =
        (rig.run(keeper("a").name("one")).await, rig.run(keeper("b").name("two")).await);
    each_keeps_and_prunes_its_own(&rig, [(&one, "one"), (&two, "two")]).await;
}

#[tokio::test]
async fn two_programs_that_know_nothing_of_each_other_delete_nothing_of_each_others() {
    let rig = Rig::new().await;
    let (one, two) =
        (program(&rig, "one", keeper("a")).await, program(&rig, "two", keeper("b")).await);
    each_keeps_and_prunes_its_own(&rig, [(&one, "podset"), (&two, "podset")]).await;
}

#[tokio::test]
async fn a_rival_that_comes_later_neither_rewrites_nor_takes_a_child() {
    let rig = Rig::new().await;
    rig.create(pod_set("web", 0)).await;
    let first = rig.run(keeper("a")).await;
    let map = rig.until("ConfigMap", "a", Value::is_object).await;
    first.stop().await;

    let operator = rig.run_with([keeper("a"), keeper("b").name("two")], |_| {}).await;
    until_peace(&rig, "PodSet", [(&operator, "podset"), (&operator, "two")]).await;
    assert_eq!(rig.get("ConfigMap", "a").await, map);
    label(&rig, "no-a", Some("yes")).await;
    rig.until("ConfigMap", "a", Value::is_null).await;
}

#[tokio::test]
async fn a_fight_is_reported_with_the_other_managers_name_and_the_field() {
    let rig = Rig::new().await;
    let operator = rig.run(keeper("a")).await;
    rig.create(pod_set("web", 0)).await;
    for _ in 0..6 {
        rig.until("ConfigMap", "a", |map| map["data"]["key"] == "ours").await;
        rig.patch("ConfigMap", "a", json!({"data": {"key": "theirs"}})).await;
    }
    let events = eventually(|| rig.list("Event"), |events| !events.is_empty()).await.unwrap();
    let message = events[0]["message"].as_str().unwrap();
    assert!(message.starts_with("tester keeps changing data.key of ConfigMap "), "{message}");

    let report = operator.why("podset", "web").await.unwrap();
    let causes =
        Vec::from_iter(report.passes.iter().flat_map(|pass| &pass.causes).map(ToString::to_string));
    assert!(
        causes.iter().any(|cause| cause.contains("tester") && cause.contains("data.key")),
        "{causes:?}"
    );
    assert!(causes.iter().all(|cause| !cause.contains("f:")), "{causes:?}");
}
