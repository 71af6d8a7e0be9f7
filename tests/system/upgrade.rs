//! Today's controllers on what the release `efb17bd` stored. Never regenerate those objects.

use std::{path::Path, sync::Arc};

use kube::CustomResourceExt;
use serde_json::{Value, json};
use trueup_controllers::CONTROLLERS;
use trueup_testkit::{ControlPlane, Match, Verb};
use trueup_tests::{Operator, Rig};

use crate::cache_operator::example;

/// In order, owners first.
fn stored(buckets: &Path) -> Vec<Value> {
    include_str!("stored-by-efb17bd.jsonl")
        .replace("/var/lib/buckets", buckets.to_str().unwrap())
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

async fn current(rig: &Rig, object: &Value) -> Value {
    let [kind, name] =
        [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap());
    match kind {
        "Cache" => json!(
            kube::Api::<example::api::Cache>::namespaced(rig.client.clone(), "released")
                .get(name)
                .await
                .unwrap()
        ),
        _ => rig.get(kind, name).await,
    }
}

#[tokio::test]
async fn children_are_taken_over_with_no_create_delete_or_restart_and_are_kept_from_then_on() {
    let buckets = tempfile::tempdir().unwrap();
    let crds = trueup_controllers::crds()
        .into_iter()
        .chain([example::api::Cache::crd(), example::api::Backup::crd()]);
    let plane =
        Arc::new(ControlPlane::builder().crds(crds).garbage_collector().start().await.unwrap());
    let rig = Rig { namespace: "released".into(), ..Rig::on(plane.clone()).await };
    rig.create(json!({"kind": "Namespace", "metadata": {"name": "released"}})).await;
    for object in stored(buckets.path()) {
        let kind = object["kind"].as_str().unwrap();
        let plural = rig.api(kind).resource_url().rsplit('/').next().unwrap().to_owned();
        plane.load(&plural, &object).await.unwrap();
    }
    let mut before = Vec::new();
    for object in stored(buckets.path()) {
        before.push(current(&rig, &object).await);
    }

    let bucket = before[4]["status"]["bucket"].as_str().unwrap().rsplit('/').next().unwrap();
    std::fs::create_dir(buckets.path().join(bucket)).unwrap();
    let operator = Operator::build(rig.proxy.config(), rig.settings(), |manager| {
        let manager =
            CONTROLLERS.iter().fold(manager, |manager, (_, make)| manager.controller(make()));
        example::operator(manager, buckets.path().into())
    });
    for (kind, name) in [
        ("app", "shop"),
        ("catalogsource", "catalog"),
        ("podset", "web"),
        ("cache", "shop"),
        ("backup", "nightly"),
    ] {
        let report = operator.until_why(kind, name, |report| !report.passes.is_empty()).await;
        assert!(
            report.leftovers.is_empty() && !report.passes[0].result.starts_with("error"),
            "{report:?}"
        );
    }
    operator.until_rest().await;

    let makes_or_deletes = Match::writes().when(|write| {
        (write.verb != Verb::Patch || write.status != Some(200))
            && write.resource != "controllerrevisions"
    });
    assert_eq!(rig.proxy.count(makes_or_deletes), 0);
    for mut was in before {
        let mut is = current(&rig, &was).await;
        for object in [&mut was, &mut is] {
            let metadata = object["metadata"].as_object_mut().unwrap();
            metadata.retain(|field, _| !["managedFields", "resourceVersion"].contains(&&**field));
            for marks in ["annotations", "labels"] {
                let marks = metadata.entry(marks).or_insert(json!({})).as_object_mut().unwrap();
                marks.retain(|name, _| {
                    let added = ["applied-fields", "child", "child-of", "help", "role", "root"];
                    !added.map(|mark| format!("trueup.dev/{mark}")).contains(name)
                        && !name.starts_with("witness.")
                });
            }
            if let Some(Value::Array(conditions)) = object.pointer_mut("/status/conditions") {
                conditions
                    .retain(|condition| !condition["type"].to_string().contains("trueup.dev/"));
            }
        }
        // The example now gives its bucket the Backup's namespace too.
        assert_eq!(
            is.to_string().replace(r#"input\":\"released/"#, r#"input\":\""#),
            was.to_string()
        );
    }

    rig.patch("App", "shop", json!({"spec": {"resources": []}})).await;
    rig.until("Service", "shop", Value::is_null).await;
    rig.delete("Backup", "nightly").await;
    let caches = kube::Api::<example::api::Cache>::namespaced(rig.client.clone(), "released");
    caches.delete("shop", &Default::default()).await.unwrap();
    for (kind, name) in [
        ("ClusterRoleBinding", "cache:released:shop-redis"),
        ("Secret", "shop-redis"),
        ("Job", "nightly-backup"),
    ] {
        rig.until(kind, name, Value::is_null).await;
    }
    assert_eq!(std::fs::read_dir(&buckets).unwrap().count(), 0);
}
