//! `trueup manifests`, applied with kubectl.

use serde_json::{Value, json};
use trueup_testkit::{ControlPlane, Match, PodState};
use trueup_tests::{Rig, condition, root};

use crate::{operate, trueup};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/manifests");

async fn succeed(rig: &Rig, args: &[&str]) -> String {
    let (code, output) = rig.kubectl(args).await;
    assert!(code == Some(0) && !output.contains("Warning"), "{args:?}: {output}");
    output
}

#[tokio::test]
async fn all_controllers_work_with_exactly_the_printed_rights_in_some_namespaces_or_in_all() {
    let strict = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    let plane =
        std::sync::Arc::new(ControlPlane::builder().api_server_flag(strict).start().await.unwrap());
    for (home, confined) in [("confined", true), ("everywhere", false)] {
        let (rig, spare) = (Rig::on(plane.clone()).await, plane.namespace().await.unwrap());
        let scope = if confined { vec!["-n", &rig.namespace, "-n", &spare] } else { Vec::new() };
        let file = tempfile::NamedTempFile::new().unwrap();
        let printed = trueup(
            "unused",
            &["manifests", "--image", "example.com/trueup:1", "--install-namespace", home],
        )
        .args(&scope)
        .output()
        .unwrap();
        let text = String::from_utf8(printed.stdout).unwrap();
        assert_eq!(text.contains("kind: ClusterRole"), !confined);
        assert!(!text.contains("secrets") && !text.contains("'*'") && !text.contains("\"*\""));
        // Applying it would take off the namespace's labels, and deleting it would take the namespace.
        assert!(!text.contains("\nkind: Namespace"));
        // OpenShift refuses an id outside the namespace's range.
        let deployment = text.rsplit("---\n").next().unwrap();
        assert!(deployment.contains("runAsNonRoot: true"));
        assert!(!deployment.contains("runAsUser") && !deployment.contains("runAsGroup"));
        std::fs::write(&file, text).unwrap();
        let path = file.path().to_str().unwrap();
        let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
        rig.create(json!({"kind": "Namespace", "metadata": {"name": home, "labels": labels}}))
            .await;
        succeed(&rig, &["apply", "-f", path]).await;
        succeed(&rig, &["-n", home, "delete", "deployment", "trueup"]).await;
        succeed(&rig, &["apply", "--dry-run=server", "-f", path]).await;
        succeed(&rig, &["wait", "--for=condition=Established", "crd", "--all"]).await;

        let account =
            rig.proxy.route(&plane.service_account(home, "trueup").await.unwrap()).unwrap();
        let flags = [&["--leader-elect", "--leader-election-namespace", home], &scope[..]].concat();
        let (_nodes, _operator) =
            (rig.nodes(PodState::Ready).await, operate(account.kubeconfig(), &flags).await);
        exercise(&rig).await;
        assert_eq!(rig.proxy.count(Match::any().when(|request| request.status == Some(403))), 0);
    }
}

/// Takes each controller through creates, updates and deletes.
async fn exercise(rig: &Rig) {
    let here =
        async |args: &[&str]| succeed(rig, &[&["-n", rig.namespace.as_str()], args].concat()).await;
    let until_reconciled = async || {
        for (kind, name) in [
            ("PodSet", "web"),
            ("MachineSet", "workers"),
            ("CatalogSource", "catalog"),
            ("App", "shop"),
            ("PodHealthySet", "web"),
        ] {
            let is_current = |root: &Value| {
                root["status"]["observedGeneration"] == root["metadata"]["generation"]
            };
            rig.until(kind, name, |root| {
                is_current(root) && condition(root, "Reconciled")["status"] == "True"
            })
            .await;
        }
    };
    rig.create(json!({"kind": "Machine", "metadata": {"name": "orphan", "labels": {"pool": "workers"}}, "spec": {}})).await;
    here(&["apply", "-f", SAMPLES]).await;
    until_reconciled().await;
    here(&["scale", "podset/web", "machineset/workers", "--replicas=1"]).await;
    rig.patch("CatalogSource", "catalog", json!({"spec": {"configMap": "shop-pages", "port": 9}}))
        .await;
    until_reconciled().await;
    rig.patch("App", "shop", json!({"spec": {"resources": []}})).await;
    until_reconciled().await;
    rig.until_status("PodHealthySet", "web", json!({"totalPods": 1, "readyPods": 1})).await;
    trueup_testkit::eventually(
        || rig.list("Event"),
        |events| events.iter().any(|event| event["reason"] == "ConfigMapMissing"),
    )
    .await
    .unwrap();
    assert!(here(&["get", "trueup"]).await.contains("DESIRED   CURRENT   READY"));

    let error =
        rig.try_create(root("PodSet", "bad", json!({"replicas": -1})), false).await.unwrap_err();
    assert!(error.contains("spec.replicas"), "{error}");
}

#[test]
fn a_namespace_that_is_named_is_left_out_even_if_it_is_the_usual_one() {
    let has_namespace = |args: &[&str]| {
        let printed = trueup("unused", &["manifests"]).args(args).output().unwrap().stdout;
        let printed = String::from_utf8(printed).unwrap();
        assert!(printed.contains(concat!("trueup:", env!("CARGO_PKG_VERSION"))), "{printed}");
        printed.contains("\nkind: Namespace")
    };
    assert!(has_namespace(&[]) && !has_namespace(&["--install-namespace", "trueup-system"]));
}
