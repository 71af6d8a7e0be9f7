//! Kinds that come and go, and watches that are refused.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DynamicObject;
use serde_json::{Value, json};
use trueup::{Action, Controller, Error, Selector, Source};
use trueup_testkit::{Fault, Match, eventually};
use trueup_tests::{Operator, Rig};

use super::{Cx, Findings, custom, names, root};

fn served_names(cx: &Cx) -> Result<String, Error> {
    let reader = cx.read::<DynamicObject>();
    if reader.is_served()? {
        return reader.list(Selector::default()).map(names);
    }
    let error = reader.list(Selector::default()).map(names).unwrap_err();
    Ok(format!("absent: {error}"))
}

#[tokio::test]
async fn an_optional_kind_holds_nothing_up_and_wakes_those_who_asked_as_it_comes_and_goes() {
    let (rig, findings, (crd, source)) =
        (Rig::bare().await, Findings::default(), custom("Monitor"));
    let bystander = Findings::default();
    let controllers = [
        findings.controller(served_names).reads(source.clone().optional()),
        bystander.controller(|_| Ok("ran".into())).name("bystander").reads(source.optional()),
    ];
    rig.create(root("root")).await;
    let operator = rig.run_with(controllers, |_| {}).await;
    for name in ["first", "second"] {
        findings.until("absent: Monitor (trueup.dev/v1alpha1)").await;
        operator.until_all_ready().await;
        rig.install(crd.clone()).await;
        findings.until("[]").await;
        rig.create(json!({"kind": "Monitor", "metadata": {"name": name}})).await;
        findings.until(&format!("[{name:?}]")).await;
        rig.delete("CustomResourceDefinition", "monitors.trueup.dev").await;
    }
    findings.until("is its CRD installed?").await;
    assert_eq!(bystander.all(), ["ran"]);
    let causes = operator.until_why("serviceaccount", "root", |_| true).await;
    assert!(causes.depends_on.iter().all(|read| !read.contains("Monitor")), "{causes:?}");
}

#[tokio::test]
async fn the_roots_of_a_removed_crd_are_dropped_even_if_no_event_says_so() {
    let (rig, (crd, source)) = (Rig::bare().await, custom("Ghost"));
    rig.install(crd.clone()).await;
    let fail =
        |_: Arc<DynamicObject>, _| async { Err::<Action, _>(Error::transient("Failed", "always")) };
    let operator = rig.run(Controller::with_roots(source, fail)).await;
    rig.create(json!({"kind": "Ghost", "metadata": {"name": "old"}})).await;
    operator.until_why("ghost", "old", |report| report.passes.len() > 1).await;

    rig.until_watching("ghosts", 1).await;
    rig.proxy.hold_events("ghosts");
    rig.delete("CustomResourceDefinition", "ghosts.trueup.dev").await;
    rig.until("CustomResourceDefinition", "ghosts.trueup.dev", Value::is_null).await;
    rig.proxy.cut_watches("ghosts");
    operator.until_readiness(503, "is its CRD installed?").await;
    assert_eq!(operator.metric("trueup_store_objects").await, 0.0);
    operator.until_why("ghost", "old", |report| report.depends_on.is_empty()).await;

    rig.proxy.release_events("ghosts");
    rig.install(crd).await;
    rig.create(json!({"kind": "Ghost", "metadata": {"name": "new"}})).await;
    operator.until_why("ghost", "new", |report| !report.passes.is_empty()).await;
    assert_eq!(operator.metric("trueup_store_objects").await, 1.0);
}

#[tokio::test]
async fn the_generated_rights_let_a_crd_be_watched_and_with_none_it_is_found_all_the_same() {
    for (kind, has_rights) in [("Granted", true), ("Ungranted", false)] {
        let (rig, findings, (crd, source)) = (Rig::bare().await, Findings::default(), custom(kind));
        let controller = || findings.controller(served_names).reads(source.clone().optional());
        let rules = trueup::rbac::rules(&[controller()], &rig.settings()).unwrap();
        let mut own = rules.namespaces[&rig.namespace].clone();
        if has_rights {
            rig.grant(true, json!(rules.cluster)).await;
        } else {
            own.retain(|rule| rule.api_groups != Some(vec!["trueup.dev".into()]));
        }
        let config = rig.grant(false, json!(own)).await;
        rig.create(root("root")).await;
        let _operator = Operator::start(config, rig.settings(), [controller()]);
        findings.until("absent").await;
        let status = if has_rights { 200 } else { 403 };
        let watches = Match::watch("customresourcedefinitions")
            .when(move |watch| watch.status == Some(status));
        eventually(|| async { rig.proxy.count(watches.clone()) }, |seen| *seen > 0).await.unwrap();

        rig.grant(false, json!(rules.namespaces[&rig.namespace])).await;
        rig.install(crd).await;
        findings.until("[]").await;
    }
}

#[tokio::test]
async fn a_store_whose_watch_is_refused_is_not_served_until_it_has_been_listed_again() {
    let (rig, findings) = (Rig::bare().await, Findings::default());
    let rights = |verbs: Value| {
        let rule =
            |resource, verbs| json!({"apiGroups": [""], "resources": [resource], "verbs": verbs});
        json!([rule("serviceaccounts", json!(["list", "watch"])), rule("configmaps", verbs)])
    };
    let config = rig.grant(false, rights(json!(["list", "watch"]))).await;
    let list = |cx: &Cx| cx.read::<ConfigMap>().list(Selector::default()).map(names);
    let controller = findings.controller(list).reads(Source::<ConfigMap>::all());
    rig.create(root("root")).await;
    let operator = Operator::start(config, rig.settings(), [controller]);
    findings.until("[]").await;
    let staleness = r#"trueup_store_staleness_seconds{group="",version="v1",resource="configmaps""#;

    for (name, left) in [("a", "list"), ("b", "get")] {
        operator.until_metric(staleness, |seconds| seconds == 0.0).await;
        rig.grant(false, rights(json!([left]))).await;
        // An open watch outlives its right, and the authorizer's cache may lag.
        let ended = || async {
            rig.proxy.end_watches("configmaps");
            operator.probe("/readyz").await.unwrap()
        };
        let (_, text) = eventually(ended, |(status, _)| *status == 503).await.unwrap();
        assert!(text.contains("ConfigMap") && text.contains("forbidden"), "{text}");
        findings.until("is unavailable").await;
        assert!(operator.metric(staleness).await > 0.0);

        let (seen, lists) = (findings.all().len(), operator.metric("trueup_relists_total").await);
        rig.create(json!({"kind": "ConfigMap", "metadata": {"name": name}})).await;
        rig.grant(false, rights(json!(["list", "watch"]))).await;
        findings.until(&format!("{name:?}]")).await;
        operator.until_all_ready().await;
        assert_eq!(findings.all().len(), seen + 1, "{:?}", findings.all());
        assert_eq!(operator.metric("trueup_relists_total").await, lists + 1.0);
    }
}

#[tokio::test]
async fn roots_whose_watch_is_refused_get_no_pass_and_one_refusal_is_forgiven() {
    let (rig, findings) = (Rig::bare().await, Findings::default());
    let controller = findings.controller(|cx| Ok(format!("{:?}", cx.root().metadata.annotations)));
    let trigger = controller.trigger();
    rig.create(root("root")).await;
    let operator = rig.run(controller).await;
    rig.until_watching("serviceaccounts", 1).await;
    rig.proxy.inject(Match::watch("serviceaccounts").first(1), Fault::Status(401));
    rig.proxy.end_watches("serviceaccounts");
    rig.until_watching("serviceaccounts", 2).await;
    assert_eq!(operator.metric("trueup_relists_total").await, 0.0);

    let refusal = rig.proxy.inject(Match::watch("serviceaccounts"), Fault::Status(403));
    rig.proxy.end_watches("serviceaccounts");
    operator.until_readiness(503, "ServiceAccount").await;
    rig.patch("ServiceAccount", "root", json!({"metadata": {"annotations": {"a": "new"}}})).await;
    trigger.wake(&trueup::Key::namespaced(&rig.namespace, "root"));
    refusal.until_hits(refusal.hits() + 1).await.unwrap();
    refusal.remove();
    findings.until("new").await;
    assert_eq!(findings.all().len(), 2);
}
