//! One pass as a unit test.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{CustomResourceExt, Resource};
use serde::Deserialize;
use serde_json::{Value, json};
use trueup::{Action, Error, Lifecycle, Source};
use trueup_controllers::pod_set::{self, PodSet};
use trueup_sim::Sim;

use crate::database::{Cx, Database, Status, config_map, done, orders, pod_set, sim};

#[test]
fn it_gives_the_writes_the_status_and_the_action_of_one_root() {
    let set = |name| pod_set(name, json!({"replicas": 2}));
    let pass =
        || Sim::new(pod_set::controller).crd(PodSet::crd()).given(set("other")).pass(set("web"));
    let first = pass();
    assert_eq!(first.writes.len(), 2, "{first}");
    assert!(
        first
            .writes
            .iter()
            .all(|write| write.request.starts_with("create pods/web-") && write.code == 201)
    );
    assert_eq!((&first.status["replicas"], &first.status["readyReplicas"]), (&json!(2), &json!(0)));
    assert_eq!(first.action, Ok(Action::await_change()));
    assert_eq!(first, pass());
}

#[test]
fn a_second_pass_never_runs_and_the_snapshot_hides_secrets() {
    let reconcile = |_, cx: Cx, _| async move {
        let login = json!({"metadata": {"name": "login"}, "stringData": {"password": "abc"}});
        cx.create_owned::<Secret>(serde_json::from_value(login)?).await?;
        cx.warning("Weak", "the password is short").await;
        cx.set_status(Status { size: 1, resizes: 0 }).await?;
        cx.wake_after(Duration::from_secs(5));
        done()
    };
    let pass =
        sim(|controller| controller.writes::<Secret>(&["create"]), reconcile).pass(orders(1));
    assert_eq!(pass.writes, ["create secrets/login"]);
    assert_eq!(pass.to_string(), include_str!("pass.yaml"));
}

#[test]
fn given_objects_are_read_and_an_error_is_returned() {
    let reconcile = |_, cx: Cx, _| async move {
        let settings = cx
            .get::<ConfigMap>("settings")?
            .ok_or(Error::permanent("NoSettings", "there are none"))?;
        cx.child::<ConfigMap>(json!({"metadata": {"name": "copy"}, "data": settings.data}))
            .await
            .and(done())
    };
    let test = || sim(|controller| controller.owns(Source::<ConfigMap>::all()), reconcile);
    let pass = test().given(config_map("settings", 7)).pass(orders(1));
    assert_eq!(pass.writes, ["apply configmaps/copy"]);
    assert_eq!(pass.writes[0].body["data"], json!({"value": "7"}));
    let pass = test().pass(orders(1));
    assert_eq!((pass.action, pass.writes.len()), (Err("there are none".into()), 0));
}

#[test]
fn a_given_child_belongs_to_the_root_whose_uid_it_names() {
    let mut set = pod_set("web", json!({"replicas": 0}));
    set["metadata"]["uid"] = "1".into();
    let mut pod = trueup_tests::pod("old", json!({"trueup.dev/child-of": "podset.trueup.dev"}));
    pod["metadata"]["resourceVersion"] = "12345".into();
    pod["metadata"]["ownerReferences"] =
        json!([PodSet::deserialize(&set).unwrap().controller_owner_ref(&())]);
    let pass = Sim::new(pod_set::controller).crd(PodSet::crd()).given(pod).pass(set);
    assert_eq!(pass.writes, ["delete pods/old"]);
}

#[test]
fn a_root_can_be_given_as_terminating() {
    let reconcile = |_, cx: Cx, _| async move {
        assert_eq!(
            cx.finalizer("example.com/x", async { Ok::<_, Error>(()) }).await?,
            Lifecycle::Terminating
        );
        done()
    };
    let mut root = json!(orders(1));
    root["metadata"] = json!({"name": "orders", "finalizers": ["example.com/x"], "deletionTimestamp": "2025-01-01T00:00:00Z"});
    let pass = sim(|controller| controller.writes::<Database>(&["patch"]), reconcile).pass(root);
    assert_eq!(pass.writes, ["patch databases/orders"]);
    assert_eq!(pass.status, Value::Null);
}

#[test]
#[should_panic(expected = "no controller made a pass over this object")]
fn an_object_of_another_kind_is_refused() {
    sim(|controller| controller, async |_, _, _| done()).pass(config_map("orders", 1));
}
