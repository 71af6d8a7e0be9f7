//! Watches that break, in each way that they can.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::CustomResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use trueup::{Action, Context, Controller, Error};
use trueup_controllers::{
    pod_healthy_set,
    pod_set::{PodSet, controller},
};
use trueup_testkit::{ControlPlane, Fault, Match, eventually};
use trueup_tests::{Operator, Rig, root};

use crate::pod_set;

/// Deletes a pod of `web`, does `meanwhile`, and waits for the replacement.
async fn lose_a_pod(rig: &Rig, meanwhile: impl FnOnce()) {
    rig.until("PodSet", "web", |set| set["status"]["replicas"] == set["spec"]["replicas"]).await;
    let before = rig.names("Pod").await;
    rig.delete("Pod", before.last().unwrap()).await;
    meanwhile();
    eventually(|| rig.names("Pod"), |names| names.len() == before.len()).await.unwrap();
}

#[tokio::test]
async fn a_410_in_any_place_leads_to_a_fresh_list_that_shows_what_was_missed() {
    let rig = Rig::new().await;
    let create = async |n| drop(rig.create(crate::filler(&format!("filler-{n}"))).await);
    stream::iter(0..501).for_each_concurrent(8, create).await;
    let (pods, operator) = (rig.ledger("Pod").await, rig.run(controller()).await);
    rig.create(pod_set("web", 2)).await;
    rig.until_status("PodSet", "web", json!({"replicas": 2})).await;
    rig.proxy.hold_events("pods");

    rig.until_watching("pods", 1).await;
    lose_a_pod(&rig, || rig.proxy.expire_watches("pods")).await;
    rig.until_watching("pods", 2).await;
    let as_status = rig.proxy.inject(Match::watch("pods").first(1), Fault::Status(410));
    let on_second_page =
        rig.proxy.inject(Match::list("pods").continued().first(1), Fault::Status(410));
    lose_a_pod(&rig, || rig.proxy.end_watches("pods")).await;
    rig.until_watching("pods", 3).await;

    assert_eq!(
        (as_status.hits(), on_second_page.hits(), pods.sync().await.unwrap().created),
        (1, 1, 4)
    );
    assert_eq!(operator.metric("trueup_relists_total").await, 2.0);
    let versions = rig
        .proxy
        .requests(Match::watch("pods"))
        .into_iter()
        .map(|watch| watch.query("resourceVersion").unwrap().parse::<u64>().unwrap());
    let [first, second, expired, last] = Vec::from_iter(versions)[..] else {
        panic!("there should be four watches")
    };
    assert!(first < second && second == expired && expired < last);
    let pages = rig.proxy.requests(Match::list("pods"));
    let after_expiry = pages.iter().skip_while(|page| page.fault.is_none()).nth(1).unwrap();
    assert_eq!(after_expiry.query("continue"), None);
}

#[tokio::test]
async fn a_silent_watch_is_replaced_and_a_cut_one_resumed_without_a_relist() {
    let rig = Rig::new().await;
    let operator = rig
        .run_with([controller()], |settings| settings.watch_timeout = Duration::from_secs(3))
        .await;
    rig.create(pod_set("web", 2)).await;
    rig.until_watching("pods", 1).await;
    rig.proxy.silence_watches("pods");
    lose_a_pod(&rig, || {}).await;
    lose_a_pod(&rig, || rig.proxy.cut_watches("pods")).await;
    assert_eq!(operator.metric("trueup_relists_total").await, 0.0);
}

#[tokio::test]
async fn a_pod_that_comes_and_goes_between_its_create_and_a_relist_is_replaced() {
    let rig = Rig::new().await;
    rig.proxy.hold_events("pods");
    let _operator = rig.run(crate::examples::quickstart::controller()).await;
    let slow = rig.proxy.inject(Match::create("pods").first(1), Fault::HoldReply);
    rig.create(pod_set("web", 1)).await;
    slow.until_hits(1).await.unwrap();
    rig.delete("Pod", &rig.names("Pod").await[0]).await;
    rig.until_watching("pods", 1).await;
    rig.proxy.expire_watches("pods");
    rig.until_watching("pods", 2).await;
    slow.remove();
    rig.until_status("PodSet", "web", json!({"replicas": 1})).await;
}

#[tokio::test]
async fn a_plain_text_429_is_waited_out_as_told() {
    let rig = Rig::new().await;
    let (pause, requests) = (Duration::from_secs(2), || {
        [Match::list("pods"), Match::watch("pods"), Match::create("pods")]
    });
    let _rules =
        requests().map(|request| rig.proxy.inject(request.first(1), Fault::Throttle(pause)));
    let _operator = rig.run(controller()).await;
    rig.create(pod_set("web", 2)).await;
    lose_a_pod(&rig, || {}).await;
    for request in requests() {
        let attempts = rig.proxy.requests(request);
        assert!(attempts[1].at - attempts[0].at >= pause);
    }
}

#[tokio::test]
async fn a_restart_trusts_no_read_that_may_be_stale() {
    let rig = Rig::new().await;
    rig.create(pod_set("web", 3)).await;
    let (before, operator) = (rig.plane.revision().await.unwrap(), rig.run(controller()).await);
    rig.until_status("PodSet", "web", json!({"replicas": 3})).await;
    operator.stop().await;

    let (_stale, writes) =
        (rig.proxy.inject(Match::any(), Fault::StaleRead(before)), crate::writes(&rig));
    rig.run(controller()).await.poke(&rig, "PodSet", "web").await;
    assert_eq!(crate::writes(&rig), writes);
    assert!(
        rig.proxy
            .requests(Match::list("pods"))
            .iter()
            .all(|list| list.query("resourceVersion").is_none())
    );
}

#[tokio::test]
async fn a_root_that_does_not_fit_its_type_is_named_and_stops_no_other() {
    #[derive(
        kube::CustomResource,
        Clone,
        Debug,
        PartialEq,
        Deserialize,
        Serialize,
        schemars::JsonSchema
    )]
    #[kube(
        group = "trueup.dev",
        version = "v1alpha1",
        kind = "PodSet",
        root = "Small",
        namespaced,
        derive = "PartialEq"
    )]
    struct SmallSpec {
        replicas: u8,
    }

    let rig = Rig::new().await;
    rig.create(pod_set("before", 1000)).await;
    let copy = Controller::new(async |set: Arc<Small>, cx: Context<Small>| {
        cx.set_status(json!({"replicas": set.spec.replicas})).await?;
        Ok::<_, Error>(Action::await_change())
    });
    let operator = rig.run(copy).await;
    rig.create(pod_set("after", 1000)).await;
    rig.create(pod_set("fine", 7)).await;
    rig.until_status("PodSet", "fine", json!({"replicas": 7})).await;
    for name in ["before", "after"] {
        let report = operator.until_why("podset", name, |report| !report.passes.is_empty()).await;
        assert!(
            report.passes[0]
                .result
                .starts_with(&format!("error: cannot read PodSet {}/{name}: ", rig.namespace))
        );
        rig.scale("PodSet", name, 1).await;
        rig.until_status("PodSet", name, json!({"replicas": 1})).await;
    }
}

async fn until_not_ready(operator: &Operator, reason: &str) {
    let says = |answer: &Option<(u16, String)>| {
        answer.as_ref().is_some_and(|(code, body)| *code == 503 && body.contains(reason))
    };
    eventually(|| operator.probe("/readyz"), says).await.unwrap();
    assert_eq!(operator.probe("/healthz").await.unwrap().0, 200);
}

#[tokio::test]
async fn a_missing_right_is_named_and_stops_only_the_controllers_that_need_it() {
    let rig = Rig::new().await;
    let rule =
        |resources: &[&str]| json!({"apiGroups": ["*"], "resources": resources, "verbs": ["*"]});
    let known = ["pods", "podhealthysets", "podhealthysets/status"];
    rig.create(json!({"kind": "Role", "metadata": {"name": "operator"}, "rules": [rule(&known)]}))
        .await;
    let (role, account) = (
        json!({"kind": "Role", "name": "operator"}),
        json!({"kind": "ServiceAccount", "name": "operator"}),
    );
    rig.create(json!({"kind": "RoleBinding", "metadata": {"name": "operator"}, "roleRef": role, "subjects": [account]})).await;
    let access = rig.plane.service_account(&rig.namespace, "operator").await.unwrap();
    let operator = Operator::start(
        access.config(),
        rig.settings(),
        [controller(), pod_healthy_set::controller()],
    );
    rig.create(pod_set("web", 2)).await;
    rig.create(root("PodHealthySet", "all", json!({"selector": {}}))).await;

    until_not_ready(&operator, r#"cannot list resource "podsets""#).await;
    rig.until_status("PodHealthySet", "all", json!({"totalPods": 0})).await;
    rig.patch("Role", "operator", json!({"rules": [rule(&["*"])]})).await;
    rig.until_status("PodHealthySet", "all", json!({"totalPods": 2})).await;
    operator.until_ready().await;
}

/// One story, because it needs a control plane of its own.
#[tokio::test]
async fn the_operator_outlives_changes_of_its_crd_a_restart_and_an_etcd_restore() {
    let rig = Rig::on(ControlPlane::start().await.unwrap()).await;
    let operator = Operator::start(rig.proxy.config(), rig.settings(), [controller()]);
    let (kind, name) = ("CustomResourceDefinition", PodSet::crd_name());
    let install = async || {
        until_not_ready(&operator, "PodSet (trueup.dev/v1alpha1)").await;
        rig.create(json!(PodSet::crd())).await;
        eventually(|| rig.try_create(pod_set("web", 2), false), Result::is_ok)
            .await
            .unwrap()
            .unwrap();
        rig.until_status("PodSet", "web", json!({"replicas": 2})).await;
        operator.until_ready().await;
    };
    let scale = async |replicas: usize| {
        rig.scale("PodSet", "web", replicas).await;
        rig.until_status("PodSet", "web", json!({"replicas": replicas})).await;
    };
    install().await;
    rig.delete(kind, name).await;
    rig.until(kind, name, serde_json::Value::is_null).await;
    rig.api("Pod").delete_collection(&Default::default(), &Default::default()).await.unwrap();
    install().await;

    let mut crd = rig.get(kind, name).await;
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "edited".into();
    rig.patch(kind, name, json!({"spec": crd["spec"]})).await;
    scale(3).await;
    rig.plane.restart_api_server().await.unwrap();
    scale(2).await;

    let snapshot = rig.plane.snapshot().await.unwrap();
    scale(300).await;
    rig.plane.restore(&snapshot).await.unwrap();
    let pods = rig.ledger("Pod").await;
    scale(5).await;
    lose_a_pod(&rig, || {}).await;
    let counts = pods.sync().await.unwrap();
    assert_eq!((counts.created, counts.live), (4, 5));
}

#[tokio::test]
async fn an_event_that_the_server_cannot_send_is_reported_and_then_listed_past() {
    let (mut crd, source) = super::custom("Gadget");
    let mut old = crd["spec"]["versions"][0].clone();
    (old["name"], old["storage"]) = ("v0".into(), false.into());
    crd["spec"]["versions"].as_array_mut().unwrap().push(old);
    let nobody = json!({"service": {"namespace": "default", "name": "nobody"}});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": nobody}});
    crd["spec"]["names"]["shortNames"] = json!(["gd"]);
    let rig = Rig::on(
        ControlPlane::builder().api_server_flag("--watch-cache=false").start().await.unwrap(),
    )
    .await;
    rig.install(crd).await;
    let operator = rig
        .run(Controller::with_roots(source, async |_, _| Ok::<_, Error>(Action::await_change())))
        .await;

    let metadata = json!({"name": "bad", "namespace": rig.namespace, "uid": "1"});
    rig.plane
        .load(
            "gadgets",
            &json!({"apiVersion": "trueup.dev/v0", "kind": "Gadget", "metadata": metadata}),
        )
        .await
        .unwrap();
    operator.until_readiness(503, "conversion webhook").await;
    let path = format!("/apis/trueup.dev/v0/namespaces/{}/gadgets/bad", rig.namespace);
    rig.client.request_text(hyper::Request::delete(path).body(Vec::new()).unwrap()).await.unwrap();
    rig.create(root("Gadget", "good", json!({}))).await;
    // By its short name.
    operator.until_why("gd", "good", |report| !report.passes.is_empty()).await;
    operator.until_ready().await;
}
