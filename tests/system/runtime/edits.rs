//! `Context::apply` on a child that exists: an edit changes what was edited, and drift is set back.

use serde_json::{Value, json};

use super::apply_harness::{ApplyHarness, a_pod, container, object};
use crate::given_labels;

#[tokio::test]
async fn a_port_that_someone_renumbered_is_set_back_in_place() {
    for port in [json!({"port": 80}), json!({"name": "web", "port": 80})] {
        let harness = ApplyHarness::new().await;
        let service = object("Service", json!({"spec": {"type": "LoadBalancer", "ports": [port]}}));
        let first = harness.apply(&service).await.unwrap();
        let mut ports = first["spec"]["ports"].clone();
        ports[0]["port"] = 81.into();
        harness.meddle("Service", json!({"spec": {"ports": ports}})).await;
        assert_eq!(
            (&harness.apply(&service).await.unwrap()["spec"], harness.deletes()),
            (&first["spec"], 0)
        );
        harness.assert_at_rest(&service).await;
    }
}

#[tokio::test]
async fn what_moved_one_way_stays_so_also_through_an_edit() {
    for is_released in [false, true] {
        let (harness, mut pod) = (ApplyHarness::new().await, a_pod());
        pod["spec"]["schedulingGates"] = json!([{"name": "a"}, {"name": "b"}]);
        pod["spec"]["nodeSelector"] = json!({"disk": "ssd"});
        pod["spec"]["activeDeadlineSeconds"] = 100.into();
        _ = if is_released {
            harness.apply_as_released(&pod).await
        } else {
            harness.apply(&pod).await.unwrap()
        };
        let moved = json!({"schedulingGates": null, "nodeSelector": {"zone": "a"}, "activeDeadlineSeconds": 50});
        let lifted = harness.meddle("Pod", json!({"spec": moved})).await;
        harness.assert_at_rest(&pod).await;

        pod["metadata"]["labels"]["new"] = "yes".into();
        let labelled = harness.apply(&pod).await.unwrap();
        assert_eq!((&labelled["spec"], harness.deletes()), (&lifted["spec"], 0));
        assert_eq!(labelled["metadata"]["labels"]["new"], "yes");
        pod["spec"]["schedulingGates"] = json!([{"name": "a"}]);
        assert_eq!(
            (&harness.apply(&pod).await.unwrap()["spec"], harness.deletes()),
            (&lifted["spec"], 0)
        );
    }
}

#[tokio::test]
async fn admissions_edits_outlast_edits_and_repairs_of_other_fields() {
    for is_released in [false, true] {
        let (harness, mut pod) = (ApplyHarness::new().await, a_pod());
        let patch = r#"[{op: replace, path: /spec/containers/0/image, value: mirror/busybox},
            {op: add, path: /spec/containers/-, value: {name: sidecar, image: proxy}},
            {op: add, path: /spec/tolerations/-, value: {key: added, operator: Exists}},
            {op: remove, path: /spec/hostname}]"#;
        pod["spec"]["tolerations"] = json!([{"key": "given", "operator": "Exists"}]);
        pod["spec"]["hostname"] = "x".into();
        container(&mut pod)["resources"] = json!({"limits": {"cpu": 0.5, "memory": "1024Mi"}});
        harness.rig.mutate(patch, pod.clone(), |pod| pod["spec"]["hostname"].is_null()).await;
        let first = if is_released {
            harness.apply_as_released(&pod).await
        } else {
            harness.apply(&pod).await.unwrap()
        };
        harness.assert_at_rest(&pod).await;

        for labels in
            [json!({"app": "y"}), json!({"app": "y", "new": "yes"}), json!({"new": "yes"})]
        {
            pod["metadata"]["labels"] = labels.clone();
            let edited = harness.apply(&pod).await.unwrap();
            assert_eq!([&edited["spec"], &given_labels(&edited)], [&first["spec"], &labels]);
        }
        harness.meddle("Pod", json!({"metadata": {"labels": {"new": "no"}}})).await;
        assert_eq!(harness.apply(&pod).await.unwrap()["spec"], first["spec"]);
        container(&mut pod)["image"] = "busybox:2".into();
        assert_eq!(container(&mut harness.apply(&pod).await.unwrap())["image"], "busybox:2");
        assert_eq!(harness.deletes(), 0);
        harness.assert_at_rest(&pod).await;
    }
}

#[tokio::test]
async fn drift_that_cannot_be_set_back_is_an_error_and_holds_up_no_edit() {
    let (harness, mut map) =
        (ApplyHarness::new().await, object("ConfigMap", json!({"data": {"key": "a"}})));
    harness.apply(&map).await.unwrap();
    harness.meddle("ConfigMap", json!({"data": {"key": "b"}, "immutable": true})).await;
    assert_eq!(harness.apply(&map).await.unwrap_err().code(), Some(422));
    map["metadata"]["labels"] = json!({"new": "yes"});
    assert_eq!(harness.apply(&map).await.unwrap_err().code(), Some(422));
    let stored = harness.rig.get("ConfigMap", "x").await;
    assert_eq!((&given_labels(&stored), harness.deletes()), (&map["metadata"]["labels"], 0));
}

#[tokio::test]
async fn a_change_of_strategy_takes_the_old_ones_defaults_with_it() {
    let (harness, labels) = (ApplyHarness::new().await, json!({"app": "x"}));
    let template = json!({"metadata": {"labels": labels}, "spec": a_pod()["spec"]});
    let mut deployment = object(
        "Deployment",
        json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}),
    );
    deployment["spec"]["template"]["spec"]["serviceAccountName"] = "mine".into();
    harness.apply(&deployment).await.unwrap();
    harness.meddle("Deployment", json!({"spec": {"replicas": 7}})).await;

    deployment["spec"]["strategy"] = json!({"type": "Recreate"});
    deployment["spec"]["template"] = template;
    let spec = harness.apply(&deployment).await.unwrap()["spec"].take();
    assert_eq!([&spec["strategy"], &spec["replicas"]], [&json!({"type": "Recreate"}), &json!(7)]);
    assert_eq!(
        (&spec["template"]["spec"]["serviceAccountName"], harness.deletes()),
        (&Value::Null, 0)
    );
    harness.assert_at_rest(&deployment).await;
}

#[tokio::test]
async fn a_secret_given_as_text_is_kept_like_any_other() {
    for is_released in [false, true] {
        let harness = ApplyHarness::new().await;
        let mut secret = object("Secret", json!({"stringData": {"a": "1", "b": "2", "c": "3"}}));
        _ = if is_released {
            harness.apply_as_released(&secret).await
        } else {
            harness.apply(&secret).await.unwrap()
        };
        harness.assert_at_rest(&secret).await;
        secret["stringData"] = json!({"a": "1", "b": "2"});
        assert_eq!(
            harness.apply(&secret).await.unwrap()["data"],
            json!({"a": "MQ==", "b": "Mg=="})
        );
        harness.meddle("Secret", json!({"data": {"a": "eA==", "theirs": "eA=="}})).await;
        secret["stringData"] = json!({"a": "1"});
        assert_eq!(
            harness.apply(&secret).await.unwrap()["data"],
            json!({"a": "MQ==", "theirs": "eA=="})
        );
        harness.assert_at_rest(&secret).await;

        secret["stringData"]["a"] = 123456.into();
        let error = harness.apply(&secret).await.unwrap_err().to_string();
        assert_eq!(error, r#"Secret "x" needs a map of strings as its stringData"#);
    }
}

#[tokio::test]
async fn a_removed_field_goes_even_if_the_server_would_fill_it_in_again() {
    let (harness, mut pod) = (ApplyHarness::new().await, a_pod());
    harness.rig.create(json!({"kind": "ServiceAccount", "metadata": {"name": "mine"}})).await;
    pod["spec"]["serviceAccountName"] = "mine".into();
    harness.apply(&pod).await.unwrap();
    assert_ne!(harness.apply(&a_pod()).await.unwrap()["spec"]["serviceAccountName"], "mine");

    let service = object("Service", json!({"spec": {"ports": [{"port": 80}]}}));
    let mut headless = service.clone();
    headless["spec"]["clusterIP"] = "None".into();
    harness.apply(&headless).await.unwrap();
    assert_ne!(harness.apply(&service).await.unwrap()["spec"]["clusterIP"], "None");
    assert_eq!(harness.apply(&headless).await.unwrap()["spec"]["clusterIP"], "None");
}

#[tokio::test]
async fn a_removed_field_goes_even_if_the_record_of_owners_was_wiped() {
    for is_repaired_first in [false, true] {
        let harness = ApplyHarness::new().await;
        let map = object("ConfigMap", json!({"data": {"a": "1", "b": "2"}}));
        let mut service = object(
            "Service",
            json!({"spec": {"ports": [{"port": 80}], "sessionAffinity": "ClientIP"}}),
        );
        service["metadata"]["labels"] = json!({"a": "1"});
        for manifest in [&map, &service] {
            harness.apply(manifest).await.unwrap();
            let wipe = json!({"metadata": {"managedFields": [{}], "labels": {"theirs": "1"}}});
            harness.meddle(manifest["kind"].as_str().unwrap(), wipe).await;
            if is_repaired_first {
                harness.apply(manifest).await.unwrap();
            }
        }
        let map = object("ConfigMap", json!({"data": {"a": "1"}}));
        let stored = harness.apply(&map).await.unwrap();
        assert_eq!(
            [&stored["data"], &given_labels(&stored)],
            [&map["data"], &json!({"theirs": "1"})]
        );
        let service = object("Service", json!({"spec": {"ports": [{"port": 80}]}}));
        let stored = harness.apply(&service).await.unwrap();
        assert_eq!(
            [&stored["spec"]["sessionAffinity"], &given_labels(&stored)],
            [&json!("None"), &json!({"theirs": "1"})]
        );
        harness.assert_at_rest(&map).await;
        harness.assert_at_rest(&service).await;
        assert_eq!(harness.deletes(), 0);
    }
}

#[tokio::test]
async fn a_port_without_a_protocol_is_not_taken_for_its_udp_twin() {
    let harness = ApplyHarness::new().await;
    let ports =
        json!([{"name": "udp", "port": 53, "protocol": "UDP"}, {"name": "tcp", "port": 53}]);
    let service = object("Service", json!({"spec": {"ports": ports}}));
    let first = harness.apply(&service).await.unwrap();
    harness.meddle("Service", json!({"spec": {"ports": [first["spec"]["ports"][0]]}})).await;
    assert_eq!(harness.apply(&service).await.unwrap()["spec"], first["spec"]);
}

#[tokio::test]
async fn any_text_is_stored_as_it_is() {
    let harness = ApplyHarness::new().await;
    let characters =
        ('\0'..='\u{ff}').chain(['\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}', '😀']);
    let text: String = characters.flat_map(|c| [c, ' ']).collect();
    for data in [json!({"a": text}), json!({"a": "1", "b": text})] {
        assert_eq!(
            harness.apply(&object("ConfigMap", json!({"data": data}))).await.unwrap()["data"],
            data
        );
    }
}

#[tokio::test]
async fn repeated_list_items_are_accepted_as_a_create_accepts_them() {
    let (harness, mut pod) = (ApplyHarness::new().await, a_pod());
    let env = |values: [&str; 2]| json!(values.map(|value| json!({"name": "A", "value": value})));
    container(&mut pod)["env"] = env(["1", "2"]);
    container(&mut pod)["ports"] =
        json!([{"containerPort": 80}, {"containerPort": 80, "name": "web"}]);
    assert_eq!(container(&mut harness.apply(&pod).await.unwrap())["env"], env(["1", "2"]));
    harness.assert_at_rest(&pod).await;

    container(&mut pod)["image"] = "busybox:2".into();
    harness.meddle("Pod", json!({"metadata": {"labels": {"app": "other"}}})).await;
    let mut edited = harness.apply(&pod).await.unwrap();
    assert_eq!(edited["metadata"]["labels"]["app"], "x");
    assert_eq!((&container(&mut edited)["image"], harness.deletes()), (&json!("busybox:2"), 0));
    container(&mut pod)["env"] = env(["2", "1"]);
    assert_eq!(container(&mut harness.apply(&pod).await.unwrap())["env"], env(["2", "1"]));

    pod["spec"]["restartPolicyy"] = "Never".into();
    assert!(harness.apply(&pod).await.unwrap_err().to_string().contains("restartPolicyy"));
}

#[tokio::test]
async fn a_field_that_someone_swapped_for_one_that_excludes_it_is_set_back() {
    let harness = ApplyHarness::new().await;
    let budget = object("PodDisruptionBudget", json!({"spec": {"maxUnavailable": 1}}));
    harness.apply(&budget).await.unwrap();
    let theirs = json!({"maxUnavailable": null, "minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    harness.meddle("PodDisruptionBudget", json!({"spec": theirs})).await;
    assert_eq!(
        harness.edit(&budget).await["spec"],
        json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"})
    );
}
