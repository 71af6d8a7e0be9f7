//! All five controllers in one process.

use std::collections::BTreeSet;

use kube::api::DeleteParams;
use serde_json::{Value, json};
use trueup::names;
use trueup_controllers::CONTROLLERS;
use trueup_testkit::{Match, eventually};
use trueup_tests::{Operator, Rig, condition, pod, root};

use super::{app, catalog, config_map, machine_set};
use crate::{pod_set, writes};

const KINDS: [&str; 5] = ["PodSet", "MachineSet", "CatalogSource", "App", "PodHealthySet"];
const CHILDREN: [&str; 5] = ["Pod", "Machine", "Service", "Role", "RoleBinding"];

async fn run_all(rig: &Rig) -> Operator {
    rig.run_with(CONTROLLERS.iter().map(|(_, controller)| controller()), |_| {}).await
}

/// Creates one root of each kind, all named `one`.
async fn settle(rig: &Rig, operator: &Operator) {
    _ = rig.try_create(config_map("content", "a"), false).await;
    let healthy = root("PodHealthySet", "one", json!({"selector": {}}));
    for root in [pod_set("one", 2), machine_set("one", 2), catalog("one"), app("one"), healthy] {
        let kind = rig.create(root).await["kind"].as_str().unwrap().to_owned();
        rig.until(&kind, "one", |root| condition(root, "Reconciled")["status"] == "True").await;
    }
    rig.until_status("PodHealthySet", "one", json!({"totalPods": 4})).await;
    operator.until_rest().await;
}

#[tokio::test]
async fn settled_roots_cause_no_write_when_poked_or_after_a_restart() {
    let rig = Rig::new().await;
    let operator = run_all(&rig).await;
    settle(&rig, &operator).await;
    let watches = rig.proxy.requests(
        Match::any().verb(trueup_testkit::Verb::Watch).when(|watch| watch.status == Some(200)),
    );
    let watched = watches
        .iter()
        .map(|watch| (&watch.resource, watch.query("labelSelector"), watch.query("fieldSelector")));
    let watched = Vec::from_iter(watched);
    assert_eq!(BTreeSet::from_iter(&watched).len(), watched.len(), "{watched:#?}");

    let before = writes(&rig);
    for kind in KINDS {
        operator.poke(&rig, kind, "one").await;
    }
    operator.stop().await;
    let operator = run_all(&rig).await;
    operator.until_metric("controller_runtime_reconcile_total", |passes| passes == 5.0).await;
    operator.until_rest().await;
    assert_eq!(writes(&rig), before);
}

/// A new version that marked children differently would write them all again, or replace them.
#[tokio::test]
async fn the_marks_on_children_never_change() {
    let rig = Rig::new().await;
    settle(&rig, &run_all(&rig).await).await;
    let pod_at = async |kind: &str, pointer: &str| {
        let root = rig.get(kind, "one").await;
        rig.get("Pod", root.pointer(pointer).unwrap().as_str().unwrap()).await
    };
    assert_eq!(
        crate::given_labels(&pod_at("PodSet", "/status/podNames/0").await),
        json!({"trueup.dev/podset": "one"})
    );
    assert_eq!(
        crate::given_labels(&pod_at("CatalogSource", "/status/registryPod").await),
        json!({"trueup.dev/catalogsource": "one", "trueup.dev/revision": "74lkrp29gq"})
    );

    let uid = &rig.get("App", "one").await["metadata"]["uid"];
    let owner = format!(
        r#"{{"apiVersion":"trueup.dev/v1alpha1","blockOwnerDeletion":true,"controller":true,"kind":"App","name":"one","uid":{uid}}}"#
    );
    let hashed = format!(r#"{{"data":{{"key":"a"}},"metadata":{{"ownerReferences":[{owner}]}}}}"#);
    let applied = &rig.get("ConfigMap", "settings").await["metadata"];
    assert_eq!(applied["annotations"]["trueup.dev/applied"], names::hash(hashed));
    assert_eq!(
        applied["annotations"]["trueup.dev/root"],
        format!("App.trueup.dev {}/one", rig.namespace)
    );
    assert_eq!(applied["labels"], json!({"trueup.dev/child-of": "app.trueup.dev"}));
    assert_eq!(applied["managedFields"][0]["manager"], "trueup-apply");
}

#[tokio::test]
async fn what_admission_rewrites_is_not_drift() {
    let rig = Rig::new().await;
    let rewrite = "[JSONPatch{op: 'replace', path: '/spec/containers/0/image', value: 'mirror/image'}, \
        JSONPatch{op: 'add', path: '/spec/hostname', value: 'injected'}]";
    rig.mutate(rewrite, pod("sample", json!({})), |pod| pod["spec"]["hostname"] == "injected")
        .await;
    let operator = run_all(&rig).await;
    settle(&rig, &operator).await;
    for kind in ["CatalogSource", "App"] {
        operator.poke(&rig, kind, "one").await;
    }
    assert_eq!(rig.proxy.count(Match::writes().resource("pods")), 4);
    assert_eq!(rig.get("Pod", "web").await["spec"]["containers"][0]["image"], "mirror/image");
}

#[tokio::test]
async fn nothing_is_created_once_a_deletion_is_seen_and_the_same_manifests_work_again() {
    let rig = Rig::new().await;
    let operator = run_all(&rig).await;
    settle(&rig, &operator).await;
    let creates = || {
        rig.proxy.count(
            Match::writes()
                .when(|write| write.server_status == Some(201) && write.resource != "events"),
        )
    };
    let before = creates();

    // The children's events wait, so that the roots' deletion is what the operator sees first.
    let resources =
        ["pods", "machines", "services", "configmaps", "serviceaccounts", "roles", "rolebindings"];
    resources.iter().for_each(|resource| rig.proxy.hold_events(resource));
    for kind in KINDS {
        rig.patch(kind, "one", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
        rig.api(kind).delete("one", &DeleteParams::foreground()).await.unwrap();
        operator.poke(&rig, kind, "one").await;
    }
    resources.iter().for_each(|resource| rig.proxy.release_events(resource));
    rig.until_status("PodSet", "one", json!({"replicas": 0})).await;
    for kind in KINDS {
        rig.until(kind, "one", |root| {
            root["metadata"]["finalizers"] == json!(["example.com/hold"])
        })
        .await;
        operator.poke(&rig, kind, "one").await;
        rig.patch(kind, "one", json!({"metadata": {"finalizers": null}})).await;
    }
    assert_eq!(creates(), before);
    for kind in CHILDREN {
        assert_eq!(rig.names(kind).await, [""; 0], "{kind}");
    }

    settle(&rig, &operator).await;
    assert_eq!(creates(), before * 2);
}

#[tokio::test]
async fn a_root_that_is_replaced_at_once_gets_children_of_its_own() {
    let rig = Rig::new().await;
    let operator = run_all(&rig).await;
    settle(&rig, &operator).await;
    for kind in KINDS {
        rig.delete(kind, "one").await;
    }
    settle(&rig, &operator).await;
    for kind in CHILDREN {
        for child in rig.list(kind).await {
            let owner = &child["metadata"]["ownerReferences"][0];
            let uid =
                rig.get(owner["kind"].as_str().unwrap(), "one").await["metadata"]["uid"].take();
            let is_gone_or_ours = |child: &Value| {
                child.is_null() || child["metadata"]["ownerReferences"][0]["uid"] == uid
            };
            rig.until(kind, child["metadata"]["name"].as_str().unwrap(), is_gone_or_ours).await;
        }
    }
    eventually(
        || async { (rig.names("Pod").await.len(), rig.names("Service").await.len()) },
        |counts| *counts == (4, 2),
    )
    .await
    .unwrap();
}

#[tokio::test]
async fn a_namespace_full_of_roots_can_be_deleted() {
    let rig = Rig::new().await;
    let operator = run_all(&rig).await;
    settle(&rig, &operator).await;
    let pods = rig.ledger("Pod").await;
    rig.delete("Namespace", &rig.namespace).await;
    rig.until("Namespace", &rig.namespace, Value::is_null).await;
    operator.until_metric("trueup_standing_reads", |reads| reads == 0.0).await;
    assert_eq!(pods.sync().await.unwrap().created, 0);
}
