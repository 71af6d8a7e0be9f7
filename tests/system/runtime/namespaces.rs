//! Namespaces that are chosen by label.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use serde_json::{Value, json};
use trueup::{Action, Controller, Error, Selector, Source};
use trueup_testkit::{Fault, Match};
use trueup_tests::{Operator, Rig};

use super::{Cx, Findings, names, root, roots};
use crate::pod_set;

fn team(of: &Rig) -> Selector {
    format!("team={}", of.namespace).parse().unwrap()
}

async fn set_team(rig: &Rig, of: Option<&Rig>) {
    let labels = json!({"team": of.map(|of| &of.namespace)});
    rig.patch("Namespace", &rig.namespace, json!({"metadata": {"labels": labels}})).await;
}

#[tokio::test]
async fn roots_follow_their_namespace_under_the_generated_rights_and_none_waits_for_another() {
    let (a, b) = (Rig::new().await, Rig::new().await);
    let mut settings = a.settings();
    (settings.namespaces, settings.namespace_selector) = (Vec::new(), Some(team(&a)));
    let controller = trueup_controllers::pod_set::controller;
    let rules = trueup::rbac::rules(&[controller()], &settings).unwrap();
    let operator =
        Operator::start(a.grant(true, json!(rules.cluster)).await, settings, [controller()]);
    let (pods_a, pods_b) = (a.ledger("Pod").await, b.ledger("Pod").await);
    a.create(pod_set("web", 2)).await;
    b.create(pod_set("web", 3)).await;
    operator.until_ready().await;
    assert_eq!(operator.passes().await, 0);

    let refusal = a.proxy.inject(Match::list("pods").namespace(&b.namespace), Fault::Status(403));
    set_team(&b, Some(&a)).await;
    operator.until_readiness(503, &b.namespace).await;
    set_team(&a, Some(&a)).await;
    a.until_status("PodSet", "web", json!({"replicas": 2})).await;
    assert_eq!(pods_b.sync().await.unwrap().created, 0);
    refusal.remove();
    b.until_status("PodSet", "web", json!({"replicas": 3})).await;

    set_team(&a, None).await;
    let stores = || operator.scrape();
    trueup_testkit::eventually(stores, |text| {
        !text.contains(&format!("watched_namespace={:?}", a.namespace))
    })
    .await
    .unwrap();
    a.scale("PodSet", "web", 4).await;
    b.scale("PodSet", "web", 4).await;
    b.until_status("PodSet", "web", json!({"replicas": 4})).await;
    assert_eq!(pods_a.sync().await.unwrap().created, 2);

    set_team(&a, Some(&a)).await;
    a.until_status("PodSet", "web", json!({"replicas": 4})).await;
    for pods in [pods_a, pods_b] {
        let counts = pods.sync().await.unwrap();
        assert_eq!((counts.created, counts.deleted), (4, 0));
    }
}

#[tokio::test]
async fn a_read_is_woken_as_namespaces_join_and_leave_and_is_never_short() {
    let (home, other) = (Rig::new().await, Rig::new().await);
    let [everywhere, there] = [(); 2].map(|()| Findings::default());
    let (source, namespace) =
        (Source::<ConfigMap>::all().in_namespaces_matching(team(&home)), other.namespace.clone());
    let all =
        |cx: &Cx| cx.read::<ConfigMap>().all_namespaces().list(Selector::default()).map(names);
    let one = move |cx: &Cx| {
        cx.read::<ConfigMap>().namespace(&namespace).list(Selector::default()).map(names)
    };
    home.create(root("root")).await;
    other.create(json!({"kind": "ConfigMap", "metadata": {"name": "theirs"}})).await;
    let controllers = [
        everywhere.controller(all).reads(source.clone()),
        there.controller(one).name("there").reads(source),
    ];
    let _operator = home.run_with(controllers, |_| {}).await;
    everywhere.until("[]").await;
    there.until("doesn't watch namespace").await;

    let slow = home.proxy.inject(Match::list("configmaps"), Fault::HoldRequest);
    set_team(&other, Some(&home)).await;
    for findings in [&everywhere, &there] {
        findings.until("is being listed").await;
    }
    slow.remove();
    for findings in [&everywhere, &there] {
        findings.until("theirs").await;
    }
    set_team(&other, None).await;
    everywhere.until("[]").await;
    there.until("doesn't watch namespace").await;
}

#[tokio::test]
async fn a_root_whose_namespace_leaves_is_let_go_with_no_clean_up() {
    let (rig, cleaned) = (Rig::new().await, Findings::default());
    let noted = cleaned.clone();
    let reconcile = move |_: Arc<ServiceAccount>, cx: Cx| {
        let noted = noted.clone();
        async move {
            let clean_up = async {
                noted.note("cleaned".into());
                Ok::<_, Error>(())
            };
            cx.finalizer("example.com/held", clean_up).await.map(|_| Action::await_change())
        }
    };
    set_team(&rig, Some(&rig)).await;
    rig.create(root("root")).await;
    let _operator = rig
        .run(Controller::with_roots(roots().in_namespaces_matching(team(&rig)), reconcile))
        .await;
    let finalizers = |root: &Value| root["metadata"]["finalizers"].as_array().map_or(0, Vec::len);
    rig.until("ServiceAccount", "root", |root| finalizers(root) == 1).await;
    set_team(&rig, None).await;
    rig.until("ServiceAccount", "root", |root| finalizers(root) == 0).await;
    assert!(rig.until_event("Released").await.contains("namespace"));
    assert_eq!(cleaned.all(), [""; 0]);
}
