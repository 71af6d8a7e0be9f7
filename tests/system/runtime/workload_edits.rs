//! `Context::apply` on children that hold a pod template, a custom resource among them.

use kube::api::Patch;
use serde_json::{Value, json};
use trueup_testkit::{Fault, Match};

use super::apply_harness::{ApplyHarness, a_pod, container, object};

fn workload(kind: &str) -> Value {
    let labels = json!({"app": "x"});
    let mut spec = json!({"template": {"metadata": {"labels": labels}, "spec": a_pod()["spec"]}});
    match kind {
        "Job" => spec["template"]["spec"]["restartPolicy"] = "Never".into(),
        "PodSet" => {}
        _ => spec["selector"] = json!({"matchLabels": labels}),
    }
    object(kind, json!({"spec": spec}))
}

fn main_container(workload: &mut Value) -> &mut Value {
    container(&mut workload["spec"]["template"])
}

/// The spec that a new object would get.
async fn fresh_spec(harness: &ApplyHarness, manifest: &Value) -> Value {
    let mut fresh = manifest.clone();
    fresh["metadata"]["name"] = "fresh".into();
    harness.rig.try_create(fresh, true).await.unwrap()["spec"].take()
}

/// Templates that differ in which of several exclusive fields they set.
fn variants(kind: &str) -> [Value; 3] {
    let parts = [
        (json!({"httpGet": {"port": 80}}), json!({"value": "1"}), json!({"emptyDir": {}})),
        (
            json!({"tcpSocket": {"port": 80}, "periodSeconds": 3}),
            json!({"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}),
            json!({"configMap": {"name": "a"}}),
        ),
        (
            json!({"exec": {"command": ["true"]}}),
            json!({"valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}),
            json!({"secret": {"secretName": "a"}}),
        ),
    ];
    parts.map(|(probe, mut variable, mut volume)| {
        let mut manifest = workload(kind);
        (variable["name"], volume["name"]) = ("A".into(), "data".into());
        main_container(&mut manifest)["readinessProbe"] = probe;
        main_container(&mut manifest)["env"] = json!([variable]);
        manifest["spec"]["template"]["spec"]["volumes"] = json!([volume]);
        manifest
    })
}

#[tokio::test]
async fn an_edit_of_a_probe_a_variable_or_a_volume_gives_what_a_create_would() {
    for kind in ["Deployment", "PodSet"] {
        let (harness, [a, b, c]) = (ApplyHarness::new().await, variants(kind));
        for manifest in [&a, &b, &c, &a, &c, &b, &a, &workload(kind), &b] {
            assert_eq!(harness.edit(manifest).await["spec"], fresh_spec(&harness, manifest).await);
        }
    }
}

#[tokio::test]
async fn a_probe_a_variable_and_a_volume_that_someone_swapped_are_set_back() {
    let variants = variants("Deployment");
    for (ours, theirs) in [(0, 2), (2, 0), (1, 2)].map(|(a, b)| (&variants[a], &variants[b])) {
        let harness = ApplyHarness::new().await;
        let first = harness.edit(ours).await;
        harness.meddle("Deployment", json!({"spec": theirs["spec"]})).await;
        assert_eq!(harness.edit(ours).await["spec"], first["spec"]);

        let volumes = json!({"volumes": theirs["spec"]["template"]["spec"]["volumes"]});
        harness.meddle("Deployment", json!({"spec": {"template": {"spec": volumes}}})).await;
        assert_eq!(harness.edit(ours).await["spec"], first["spec"]);
    }
}

#[tokio::test]
async fn variables_and_init_containers_keep_the_manifests_order() {
    let (harness, mut manifest) = (ApplyHarness::new().await, workload("Deployment"));
    for names in [&["a", "b"][..], &["b", "a"], &["c", "b", "d", "a"], &["a", "c"]] {
        let items = |field: &str| {
            Value::from_iter(names.iter().map(|name| json!({"name": name, field: "x"})))
        };
        main_container(&mut manifest)["env"] = items("value");
        manifest["spec"]["template"]["spec"]["initContainers"] = items("image");
        assert_eq!(harness.edit(&manifest).await["spec"], fresh_spec(&harness, &manifest).await);
    }
}

#[tokio::test]
async fn replicas_are_set_back_only_while_the_manifest_sets_them() {
    for kind in ["StatefulSet", "PodSet"] {
        let (harness, mut manifest) = (ApplyHarness::new().await, workload(kind));
        let scale = || {
            harness.meddle_through(kind, "scale", Patch::Merge(json!({"spec": {"replicas": 7}})))
        };
        manifest["spec"]["replicas"] = 2.into();
        harness.edit(&manifest).await;
        scale().await;
        assert_eq!(harness.edit(&manifest).await["spec"]["replicas"], 2);

        assert_eq!(harness.edit(&workload(kind)).await["spec"]["replicas"], 1);
        scale().await;
        let mut manifest = workload(kind);
        main_container(&mut manifest)["image"] = "busybox:2".into();
        assert_eq!(harness.edit(&manifest).await["spec"]["replicas"], 7);
    }
}

#[tokio::test]
async fn a_stateful_set_is_replaced_only_for_an_edit_of_its_claims() {
    let (harness, mut set) = (ApplyHarness::new().await, workload("StatefulSet"));
    let claims = |size: &str| {
        let spec =
            json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
        json!([{"metadata": {"name": "data"}, "spec": spec}])
    };
    set["spec"]["volumeClaimTemplates"] = claims("1024Mi");
    harness.edit(&set).await;
    let restart = json!({"annotations": {"restartedAt": "now"}});
    harness.meddle("StatefulSet", json!({"spec": {"template": {"metadata": restart}}})).await;
    harness.assert_at_rest(&set).await;

    main_container(&mut set)["image"] = "busybox:2".into();
    set["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    set["spec"]["volumeClaimTemplates"] = claims("1Gi");
    let mut expected = fresh_spec(&harness, &set).await;
    expected["template"]["metadata"]["annotations"] = restart["annotations"].clone();
    // The default for the first image stays, since nobody edited it.
    container(&mut expected["template"])["imagePullPolicy"] = "Always".into();
    assert_eq!(harness.edit(&set).await["spec"], expected);

    set["spec"]["volumeClaimTemplates"] = claims("2Gi");
    let replaced = harness.apply(&set).await.unwrap();
    let mut expected = fresh_spec(&harness, &set).await;
    expected["template"]["metadata"]["annotations"] = restart["annotations"].clone();
    assert_eq!((&replaced["spec"], harness.deletes()), (&expected, 1));

    set["spec"]["minReadySeconds"] = 1.into();
    assert_eq!(harness.edit(&set).await["spec"]["template"], expected["template"]);
}

#[tokio::test]
async fn a_job_is_replaced_only_for_an_edit_of_its_template() {
    let (harness, mut job) = (ApplyHarness::new().await, workload("Job"));
    job["spec"]["suspend"] = true.into();
    let first = harness.edit(&job).await;
    job["metadata"]["labels"] = json!({"new": "yes"});
    (job["spec"]["parallelism"], job["spec"]["suspend"]) = (2.into(), Value::Null);
    let edited = harness.edit(&job).await["spec"].take();
    assert_eq!(json!([edited["parallelism"], edited["suspend"]]), json!([2, false]));
    assert_eq!(edited["template"], first["spec"]["template"]);

    main_container(&mut job)["image"] = "busybox:2".into();
    let mut replaced = harness.apply(&job).await.unwrap();
    assert_eq!(
        (&main_container(&mut replaced)["image"], harness.deletes()),
        (&json!("busybox:2"), 1)
    );
}

#[tokio::test]
async fn a_job_whose_successor_is_refused_is_put_back() {
    let (harness @ ApplyHarness { rig, .. }, mut job) =
        (&ApplyHarness::new().await, workload("Job"));
    job["spec"]["template"]["metadata"].take();
    harness.edit(&job).await;
    let deleted = rig.proxy.inject(Match::delete("jobs"), Fault::HoldReply);
    let refuse = async {
        deleted.until_hits(1).await.unwrap();
        rig.proxy.inject(Match::patch("jobs").first(1), Fault::Status(403));
        deleted.remove();
    };
    main_container(&mut job)["image"] = "busybox:2".into();
    let error = tokio::join!(harness.apply(&job), refuse).0.unwrap_err();
    assert!(error.to_string().contains("its predecessor was put back"), "{error}");
    let mut restored = rig.get("Job", "x").await;
    assert_eq!(main_container(&mut restored)["image"], "busybox");
    assert_eq!(restored["metadata"]["labels"]["controller-uid"], restored["metadata"]["uid"]);
}

#[tokio::test]
async fn an_invalid_edit_deletes_nothing() {
    for kind in ["Deployment", "StatefulSet", "Job", "PodSet"] {
        let (harness, mut manifest) = (ApplyHarness::new().await, workload(kind));
        let first = harness.edit(&manifest).await;
        manifest["spec"]["template"]["metadata"]["labels"]["bad"] = "not a label".into();
        assert_eq!(harness.apply(&manifest).await.unwrap_err().code(), Some(422), "{kind}");
        assert_eq!(harness.rig.get(kind, "x").await, first);
    }
}
