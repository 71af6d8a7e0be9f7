//! `Apply::recreating` never leaves the root with neither the old child nor the new.

use k8s_openapi::api::batch::v1::Job;
use serde_json::{Value, json};
use trueup_testkit::{Fault, Match, eventually};

use super::apply_harness::{ApplyHarness, a_pod, container, object};

fn pod_with_cpu(cpu: &str, command: &str) -> Value {
    let mut pod = a_pod();
    container(&mut pod)["resources"] = json!({"requests": {"cpu": cpu}});
    container(&mut pod)["command"] = json!([command]);
    pod
}

#[tokio::test]
async fn a_pod_stays_if_its_successor_could_never_fit_the_quota() {
    let harness @ ApplyHarness { rig, .. } = &ApplyHarness::new().await;
    let first = harness.apply(&pod_with_cpu("700m", "a")).await.unwrap();
    let hard = json!({"cpu": "1", "pods": "1"});
    rig.create(json!({"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}))
        .await;
    rig.set_status(
        "ResourceQuota",
        "q",
        json!({"hard": hard, "used": {"cpu": "700m", "pods": "1"}}),
    )
    .await;
    let trial = || rig.try_create(pod_with_cpu("1", "a"), true);
    _ = eventually(trial, |result| {
        result.as_ref().is_err_and(|error| error.contains("exceeded quota"))
    })
    .await
    .unwrap();

    let error = harness.apply(&pod_with_cpu("64", "b")).await.unwrap_err().to_string();
    assert!(error.contains("exceeded quota") && error.contains("cpu=64"), "{error}");
    assert_eq!(rig.get("Pod", "x").await, first);

    // This one fits, once the quota has noticed that its predecessor is gone.
    let fitting = pod_with_cpu("900m", "b");
    assert!(harness.apply(&fitting).await.unwrap_err().is_transient());
    rig.set_status("ResourceQuota", "q", json!({"used": {"cpu": "0", "pods": "0"}})).await;
    let mut second = eventually(|| harness.apply(&fitting), Result::is_ok).await.unwrap().unwrap();
    assert_eq!(container(&mut second)["command"][0], "b");
}

#[tokio::test]
async fn a_service_stays_if_its_new_address_is_taken() {
    let harness @ ApplyHarness { rig, .. } = &ApplyHarness::new().await;
    let mut service =
        object("Service", json!({"spec": {"type": "NodePort", "ports": [{"port": 80}]}}));
    let first = harness.apply(&service).await.unwrap();
    let other = rig.create(json!({"kind": "Service", "metadata": {"name": "other"}, "spec": {"ports": [{"port": 80}]}})).await;
    service["spec"]["clusterIP"] = other["spec"]["clusterIP"].clone();
    service["spec"]["ports"] = first["spec"]["ports"].clone();
    let error = harness.apply(&service).await.unwrap_err().to_string();
    assert!(
        error.starts_with(r#"Service "x" is invalid"#) && error.contains("already allocated"),
        "{error}"
    );
    assert_eq!(rig.get("Service", "x").await, first);

    rig.delete("Service", "other").await;
    let second = eventually(|| harness.apply(&service), Result::is_ok).await.unwrap().unwrap();
    assert_eq!(
        [&second["spec"]["clusterIP"], &second["spec"]["ports"]],
        [&other["spec"]["clusterIP"], &first["spec"]["ports"]]
    );
    assert_eq!(rig.names("Service").await, ["x"]);
}

#[tokio::test]
async fn a_refusal_that_no_dry_run_foresaw_puts_the_predecessor_back_for_good() {
    let harness @ ApplyHarness { rig, .. } = &ApplyHarness::new().await;
    let first = harness.apply(&pod_with_cpu("1", "a")).await.unwrap();
    let deleted = rig.proxy.inject(Match::delete("pods"), Fault::HoldReply);
    let refuse = async {
        deleted.until_hits(1).await.unwrap();
        rig.proxy.inject(Match::patch("pods").first(1), Fault::Status(403));
        deleted.remove();
    };
    let edited = pod_with_cpu("1", "b");
    let (result, ()) = tokio::join!(harness.apply(&edited), refuse);
    for error in [result.unwrap_err(), harness.apply(&edited).await.unwrap_err()] {
        assert!(error.to_string().contains("its predecessor was put back"), "{error}");
    }
    assert_eq!((&rig.get("Pod", "x").await["spec"], harness.deletes()), (&first["spec"], 1));

    assert_eq!(
        container(&mut harness.apply(&pod_with_cpu("1", "c")).await.unwrap())["command"][0],
        "c"
    );
}

#[tokio::test]
async fn neither_an_event_nor_an_error_quotes_the_environment() {
    let (harness, mut pod) = (ApplyHarness::new().await, a_pod());
    for value in ["hunter1", "hunter2"] {
        container(&mut pod)["env"] = json!([{"name": "PASSWORD", "value": value}]);
        harness.apply(&pod).await.unwrap();
    }
    let events = harness.rig.list("Event").await;
    assert_eq!(
        events[0]["message"],
        r#"Pod "x" is replaced, since spec can't be changed in place"#
    );

    let cx = &harness.pass.cx;
    pod["spec"]["restartPolicy"] = "Never".into();
    let mut job = json!({"metadata": {"name": "x"}, "spec": {"template": {"spec": pod["spec"]}}});
    cx.apply::<Job>([&job]).without_pruning().await.unwrap();
    container(&mut job["spec"]["template"])["env"][0]["value"] = "hunter3".into();
    let error = cx.apply::<Job>([&job]).without_pruning().await.unwrap_err();
    assert!(
        error.to_string().ends_with("field is immutable")
            && !format!("{error:?}").contains("hunter"),
        "{error:?}"
    );
}
