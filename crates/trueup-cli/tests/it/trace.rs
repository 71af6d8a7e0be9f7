//! `trueup trace`.

use serde_json::json;
use trueup_testkit::{ControlPlane, PodState, Process};
use trueup_tests::{Rig, pod, root};

use crate::{finish, trueup, until_printed};

async fn follow(rig: &Rig, args: &[&str]) -> Process {
    let process =
        Process::spawn(trueup(rig.plane.kubeconfig(), &["trace", "-n", &rig.namespace]).args(args))
            .unwrap();
    until_printed(&process, "Following").await;
    process
}

#[tokio::test]
async fn a_pods_first_seconds_are_told_with_who_did_what() {
    let rig = Rig::on(ControlPlane::builder().scheduler().start().await.unwrap()).await;
    let (_nodes, trace) = (rig.nodes(PodState::Ready).await, follow(&rig, &["po/web"]).await);
    rig.create(pod("other", json!({}))).await;
    rig.create(pod("web", json!({}))).await;
    until_printed(&trace, r#"status.phase: "Pending" → "Running""#).await;
    rig.patch(
        "Pod",
        "web",
        json!({"metadata": {"annotations": {"note": "\u{1b}[2J\u{9b}\nfake"}}}),
    )
    .await;
    rig.delete("Pod", "web").await;

    let output = until_printed(&trace, "deleted by unknown").await;
    println!("{output}");
    let manager_of = |field: &str| {
        output[..output.find(field).unwrap()].rsplit(" by ").next().unwrap().lines().next().unwrap()
    };
    assert_eq!(
        ["+ spec.nodeName", "+ metadata.annotations.note", "+ metadata.deletionTimestamp"]
            .map(manager_of),
        ["unknown", "tester", "unknown"]
    );
    assert_ne!(manager_of("~ status.phase"), "unknown");
    assert!(
        !output.contains(['\u{1b}', '\u{9b}'])
            && !output.contains("\nfake")
            && !output.contains("/other")
    );
}

#[tokio::test]
async fn a_secrets_values_are_hidden() {
    let rig = Rig::new().await;
    rig.create(json!({"kind": "Secret", "metadata": {"name": "db", "labels": {"app": "db"}}, "data": {"password": "b2xkb2xk"}})).await;
    let trace = follow(&rig, &["secrets", "-l", "app=db"]).await;
    let copy = json!({"kubectl.kubernetes.io/last-applied-configuration": "bmV3bmV3"});
    rig.patch(
        "Secret",
        "db",
        json!({"metadata": {"annotations": copy}, "data": {"password": "bmV3bmV3"}}),
    )
    .await;
    let output = until_printed(&trace, "~ data.password: (hidden) → (hidden)").await;
    assert!(!output.contains("b2xkb2xk") && !output.contains("bmV3bmV3"), "{output}");
}

#[tokio::test]
async fn kinds_are_named_as_kubectl_names_them() {
    let rig = Rig::new().await;
    rig.create(root("PodSet", "web", json!({}))).await;
    for kind in ["podset", "PodSet", "podsets.trueup.dev", "podsets.v1alpha1.trueup.dev"] {
        until_printed(
            &follow(&rig, &[&format!("{kind}/web")]).await,
            &format!("PodSet {}/web exists", rig.namespace),
        )
        .await;
    }
    until_printed(&follow(&rig, &["ns/default"]).await, "Namespace default exists").await;

    let (code, output) =
        finish(&trueup(rig.plane.kubeconfig(), &["trace", "podsets.apps/web"])).await;
    assert!(code == Some(1) && output.contains(r#"no kind "podsets.apps""#), "{output}");
    let stranger = rig.plane.service_account(&rig.namespace, "stranger").await.unwrap();
    let (code, output) = finish(&trueup(stranger.kubeconfig(), &["trace", "pod/web"])).await;
    assert!(code == Some(1) && output.contains(r#"cannot list resource "pods""#), "{output}");
}

#[tokio::test]
async fn a_change_to_a_spec_is_one_entry() {
    let rig = Rig::new().await;
    rig.create(root("PodSet", "web", json!({}))).await;
    let trace = follow(&rig, &["podset/web"]).await;
    rig.patch("PodSet", "web", json!({"spec": {"replicas": 2}})).await;
    rig.delete("PodSet", "web").await;
    let output = until_printed(&trace, "deleted by").await;
    assert!(output.contains("changed by tester\n  ~ spec.replicas: 1 → 2"), "{output}");
    assert_eq!(output.matches("changed by").count(), 1, "{output}");
}
