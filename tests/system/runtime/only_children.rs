//! Sources that hold only the controller's children.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use serde_json::{Value, from_value, json};
use trueup::{Action, Controller, Error, Keeps, Source};
use trueup_testkit::{Match, eventually};
use trueup_tests::{Operator, Rig};

use super::{Cx, root, roots};
use crate::CHILD_OF;

const HELD: &str = r#"trueup_store_objects{group="",version="v1",resource="configmaps""#;

/// Keeps a child of each sort: named, generated, and made through a plain `Api`.
fn controller(keeps: Keeps) -> Controller {
    let reconcile = |_: Arc<ServiceAccount>, cx: Cx| async move {
        cx.child::<ConfigMap>(json!({"metadata": {"name": "named"}, "data": {"a": "b"}})).await?;
        for prefix in ["generated-", "plain-"] {
            if cx.owned::<ConfigMap>()?.iter().any(|child| child.name().starts_with(prefix)) {
                continue;
            }
            let owners = [cx.owner_reference()];
            let child = from_value(
                json!({"metadata": {"generateName": prefix, "ownerReferences": owners}}),
            )?;
            match prefix {
                "plain-" => cx.api::<ConfigMap>().create(&Default::default(), &child).await?,
                _ => cx.create_owned(child).await?,
            };
        }
        Ok::<_, Error>(Action::await_change())
    };
    Controller::with_roots(roots(), reconcile).owns(Source::<ConfigMap>::all().keeping(keeps))
}

async fn children(rig: &Rig) -> Vec<Value> {
    let mut all = rig.list("ConfigMap").await;
    all.retain(|map| map["metadata"].get("ownerReferences").is_some());
    all
}

async fn uids_once_labelled(rig: &Rig, operator: &Operator) -> Vec<Value> {
    let is_labelled = |map: &Value| map["metadata"]["labels"][CHILD_OF] == "serviceaccount";
    eventually(|| children(rig), |all| all.len() >= 3 && all.iter().all(is_labelled))
        .await
        .unwrap();
    operator.until_idle().await;
    Vec::from_iter(children(rig).await.iter().map(|map| map["metadata"]["uid"].clone()))
}

#[tokio::test]
async fn strangers_are_not_held_and_a_child_that_loses_its_label_gets_it_back() {
    let rig = Rig::new().await;
    rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "stranger"}})).await;
    rig.create(root("root")).await;
    let operator = rig.run(controller(Keeps::Children)).await;
    let uids = uids_once_labelled(&rig, &operator).await;
    assert_eq!((uids.len(), operator.metric(HELD).await), (3, 3.0));

    for child in children(&rig).await {
        let name = child["metadata"]["name"].as_str().unwrap();
        rig.patch("ConfigMap", name, json!({"metadata": {"labels": {CHILD_OF: null}}})).await;
    }
    assert_eq!(uids_once_labelled(&rig, &operator).await, uids);
    assert_eq!(rig.proxy.count(Match::create("configmaps")), 2);

    rig.delete("ConfigMap", "named").await;
    assert_ne!(uids_once_labelled(&rig, &operator).await, uids);
}

#[tokio::test]
async fn children_from_before_the_label_are_labelled_and_otherwise_left_alone() {
    let rig = Rig::new().await;
    rig.create(root("root")).await;
    let old = rig.run(controller(Keeps::All)).await;
    let before = eventually(|| children(&rig), |all| all.len() == 3).await.unwrap();
    old.stop().await;
    assert!(before.iter().all(|map| map["metadata"].get("labels").is_none()));

    let writes = rig.proxy.count(Match::writes());
    let new = rig.run(controller(Keeps::Children)).await;
    let uids = uids_once_labelled(&rig, &new).await;
    assert!(uids.iter().eq(before.iter().map(|map| &map["metadata"]["uid"])));
    assert_eq!(rig.proxy.count(Match::writes()), writes + 3);
}

#[tokio::test]
async fn a_stranger_under_a_childs_name_is_left_alone_and_its_removal_wakes_the_root() {
    let rig = Rig::new().await;
    let stranger = rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "named"}})).await;
    rig.create(root("root")).await;
    let operator = rig.run(controller(Keeps::Children)).await;
    assert!(rig.until_event("ChildBlocked").await.contains("already exists, and doesn't belong"));
    operator.until_metric("controller_runtime_reconcile_total", |passes| passes == 2.0).await;
    assert_eq!(rig.get("ConfigMap", "named").await, stranger);

    rig.delete("ConfigMap", "named").await;
    let is_woken = |report: &trueup::why::Report| {
        let mut causes = report.passes.iter().flat_map(|pass| &pass.causes);
        causes.any(|cause| {
            cause.to_string().contains("named") && cause.to_string().contains("deleted")
        })
    };
    operator.until_why("serviceaccount", "root", is_woken).await;
    uids_once_labelled(&rig, &operator).await;
}
