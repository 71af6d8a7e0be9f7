//! `Context::apply` on pods and volume claims, which subresources and built-in admission change.

use kube::api::Patch;
use serde_json::{Value, json};
use trueup_testkit::eventually;

use super::apply_harness::{ApplyHarness, a_pod, container, object};

#[tokio::test]
async fn a_resized_and_debugged_pod_stays_so_through_edits_of_other_fields() {
    let (harness, mut pod) = (ApplyHarness::new().await, a_pod());
    container(&mut pod)["resources"] = json!({"requests": {"cpu": "100m"}});
    harness.edit(&pod).await;
    let version = harness.rig.client.apiserver_version().await.unwrap();
    let resize = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "200m"}}}]}});
    // The oldest server has no such subresource.
    let can_resize = version.minor.parse::<u32>().unwrap() >= 33;
    if can_resize {
        harness.meddle_through("Pod", "resize", Patch::Strategic(resize)).await;
    }
    let debug = json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": "busybox"}]}});
    let mut moved =
        harness.meddle_through("Pod", "ephemeralcontainers", Patch::Strategic(debug)).await;
    harness.assert_at_rest(&pod).await;

    pod["metadata"]["labels"]["new"] = "yes".into();
    assert_eq!(harness.edit(&pod).await["spec"], moved["spec"]);
    for pod in [&mut pod, &mut moved] {
        container(pod)["image"] = "busybox:2".into();
    }
    assert_eq!(harness.edit(&pod).await["spec"], moved["spec"]);
    // The manifest catches up, in other units.
    container(&mut pod)["resources"]["requests"]["cpu"] = json!(if can_resize { 0.2 } else { 0.1 });
    assert_eq!(harness.edit(&pod).await["spec"], moved["spec"]);
}

#[tokio::test]
async fn what_a_limit_range_and_an_account_added_outlasts_them_and_an_edit() {
    let (harness @ ApplyHarness { rig, .. }, mut pod) = (&ApplyHarness::new().await, a_pod());
    let limits = json!([{"type": "Container", "default": {"cpu": "1", "memory": "1Gi"}}]);
    rig.create(object("LimitRange", json!({"spec": {"limits": limits}}))).await;
    rig.create(object("ServiceAccount", json!({"imagePullSecrets": [{"name": "pull"}]}))).await;
    pod["spec"]["serviceAccountName"] = "x".into();
    pod["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
    container(&mut pod)["volumeMounts"] = json!([{"name": "scratch", "mountPath": "/scratch"}]);
    container(&mut pod)["resources"] = json!({"requests": {"cpu": "100m"}});
    let is_limited =
        |pod: &Value| pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] == "1";
    let trial = || rig.try_create(pod.clone(), true);
    _ = eventually(trial, |trial| trial.as_ref().is_ok_and(is_limited)).await.unwrap();
    let mut first = harness.edit(&pod).await;
    rig.delete("LimitRange", "x").await;

    pod["metadata"]["annotations"] = json!({"new": "yes"});
    for pod in [&mut pod, &mut first] {
        container(pod)["image"] = "busybox:2".into();
        pod["spec"]["activeDeadlineSeconds"] = 100.into();
    }
    assert_eq!(harness.edit(&pod).await["spec"], first["spec"]);
    harness.meddle("Pod", json!({"metadata": {"annotations": {"new": null}}})).await;
    let repaired = harness.edit(&pod).await;
    assert_eq!(
        [&repaired["spec"], &repaired["metadata"]["annotations"]["new"]],
        [&first["spec"], &json!("yes")]
    );
}

#[tokio::test]
async fn a_toleration_is_added_in_place_beside_admissions_and_removed_by_replacement() {
    let (harness, mut pod) = (ApplyHarness::new().await, a_pod());
    let tolerations = |keys: &[&str]| {
        Value::from_iter(keys.iter().map(|key| json!({"key": key, "operator": "Exists"})))
    };
    let keys = |pod: Value| {
        let all = pod["spec"]["tolerations"].as_array().unwrap().iter();
        let mut keys =
            Vec::from_iter(all.map(|toleration| toleration["key"].as_str().unwrap().to_owned()));
        keys.sort();
        keys.join(" ")
    };
    let defaults = keys(harness.edit(&pod).await);
    assert!(defaults.contains("not-ready"), "{defaults}");
    for given in [&["a"][..], &["a", "b"]] {
        pod["spec"]["tolerations"] = tolerations(given);
        assert_eq!(keys(harness.edit(&pod).await), format!("{} {defaults}", given.join(" ")));
    }
    for (given, deletes) in [(&["b"][..], 1), (&["a", "c"], 2)] {
        pod["spec"]["tolerations"] = tolerations(given);
        assert_eq!(
            keys(harness.apply(&pod).await.unwrap()),
            format!("{} {defaults}", given.join(" "))
        );
        assert_eq!(harness.deletes(), deletes);
    }
}

#[tokio::test]
async fn a_field_that_is_dropped_from_a_pods_manifest_goes_with_the_pod() {
    let dropped = [
        ("resources", json!({"limits": {"cpu": "1"}})),
        ("readinessProbe", json!({"tcpSocket": {"port": 80}})),
        ("env", json!([{"name": "A", "value": "1"}])),
        ("imagePullPolicy", json!("Never")),
    ];
    let harness = ApplyHarness::new().await;
    let mut plain = harness.edit(&a_pod()).await;
    for (field, value) in dropped {
        let mut pod = a_pod();
        container(&mut pod)[field] = value;
        let mut with = harness.apply(&pod).await.unwrap();
        assert_ne!(container(&mut with)[field], container(&mut plain)[field]);
        let mut without = harness.apply(&a_pod()).await.unwrap();
        assert_eq!(container(&mut without)[field], container(&mut plain)[field]);
    }
}

#[tokio::test]
async fn a_bound_claim_that_someone_grew_is_never_replaced_for_being_too_large() {
    let harness @ ApplyHarness { rig, .. } = &ApplyHarness::new().await;
    let class = json!({"kind": "StorageClass", "metadata": {"name": rig.namespace}, "provisioner": "example.com/none", "allowVolumeExpansion": true});
    rig.create(class).await;
    let size = |size: &str| json!({"requests": {"storage": size}});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": rig.namespace, "resources": size("1Gi")});
    let mut claim = object("PersistentVolumeClaim", json!({"spec": spec}));
    harness.edit(&claim).await;
    harness.meddle("PersistentVolumeClaim", json!({"spec": {"volumeName": "disk"}})).await;
    let bound = |size: &str| json!({"phase": "Bound", "capacity": {"storage": size}});
    rig.set_status("PersistentVolumeClaim", "x", bound("1Gi")).await;

    claim["spec"]["resources"] = size("2Gi");
    let grown = eventually(|| harness.apply(&claim), Result::is_ok).await.unwrap().unwrap();
    assert_eq!(grown["spec"]["resources"], size("2Gi"));
    rig.set_status("PersistentVolumeClaim", "x", bound("5Gi")).await;
    let grown =
        harness.meddle("PersistentVolumeClaim", json!({"spec": {"resources": size("5Gi")}})).await;
    harness.assert_at_rest(&claim).await;
    claim["metadata"]["labels"] = json!({"new": "yes"});
    assert_eq!(harness.edit(&claim).await["spec"], grown["spec"]);

    claim["spec"]["resources"] = size("3Gi");
    assert_eq!(harness.edit(&claim).await["spec"], grown["spec"]);
    claim["spec"]["resources"] = size("6Gi");
    assert_eq!(
        (&harness.edit(&claim).await["spec"]["resources"], harness.deletes()),
        (&size("6Gi"), 0)
    );
}

#[tokio::test]
async fn cpu_and_memory_are_changed_in_place_where_the_server_can() {
    let (harness, mut pod) = (ApplyHarness::new().await, a_pod());
    let version = harness.rig.client.apiserver_version().await.unwrap();
    let replaces = usize::from(version.minor.parse::<u32>().unwrap() < 33);
    container(&mut pod)["resources"] = json!({"requests": {"cpu": "100m", "memory": "1Gi"}});
    harness.edit(&pod).await;

    container(&mut pod)["resources"] = json!({"requests": {"cpu": 0.5, "memory": "2048Mi"}});
    container(&mut pod)["image"] = "busybox:2".into();
    let resized = container(&mut harness.apply(&pod).await.unwrap()).take();
    assert_eq!(resized["resources"], json!({"requests": {"cpu": "500m", "memory": "2Gi"}}));
    assert_eq!((&resized["image"], harness.deletes()), (&json!("busybox:2"), replaces));
    harness.assert_at_rest(&pod).await;

    // That is another class of service.
    container(&mut pod)["resources"]["limits"] =
        container(&mut pod)["resources"]["requests"].clone();
    let replaced = harness.apply(&pod).await.unwrap();
    assert_eq!(
        (&replaced["status"]["qosClass"], harness.deletes()),
        (&json!("Guaranteed"), replaces + 1)
    );
}
