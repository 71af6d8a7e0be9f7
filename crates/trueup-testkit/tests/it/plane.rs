use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Pod},
    rbac::v1::RoleBinding,
};
use kube::{Api, CustomResourceExt, Resource, ResourceExt};
use serde_json::json;
use trueup_testkit::{ControlPlane, Ledger, Manifests, PodState, eventually};

use crate::{
    nodes::states,
    support::{Herd, HerdSpec, Test, code, create, object, pod},
};

#[tokio::test]
async fn the_garbage_collector_knows_the_builders_crds() {
    let test = Test::new().await;
    let maps = Ledger::start(test.direct::<ConfigMap>()).await.unwrap();
    let herd = test
        .direct::<Herd>()
        .create(&Default::default(), &Herd::new("a", HerdSpec { size: 1 }))
        .await
        .unwrap();
    let child = json!({"metadata": {"name": "child", "ownerReferences": [herd.owner_ref(&())]}});
    test.direct::<ConfigMap>().create(&Default::default(), &object(child)).await.unwrap();
    test.direct::<Herd>().delete("a", &Default::default()).await.unwrap();
    maps.until(|counts| counts.deleted == 1).await.unwrap();
}

#[tokio::test]
async fn a_service_account_has_only_its_own_rights_behind_the_proxy() {
    let test = Test::new().await;
    let account = test.plane.service_account(&test.namespace, "robot").await.unwrap();
    let maps = Api::default_namespaced(test.proxy.route(&account).unwrap().client());
    assert_eq!(code(&create(&maps, "a").await), Some(403));

    let binding = json!({
        "metadata": {"name": "robot"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "robot", "namespace": test.namespace}],
    });
    test.direct::<RoleBinding>().create(&Default::default(), &object(binding)).await.unwrap();
    eventually(|| create(&maps, "a"), Result::is_ok).await.unwrap().unwrap();
}

#[tokio::test]
async fn mutating_admission_policies_are_served_on_request() {
    let test = Test::new().await;
    let client = test.plane.client();
    let served =
        client.list_api_group_resources("admissionregistration.k8s.io/v1beta1").await.unwrap();
    assert_eq!(
        served.resources.iter().any(|resource| resource.name == "mutatingadmissionpolicies"),
        test.minor().await >= 34
    );
}

#[tokio::test]
async fn a_server_that_dies_at_start_is_reported_with_its_last_words() {
    let error = ControlPlane::builder()
        .api_server_flag("--no-such-flag")
        .start()
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.starts_with("kube-apiserver ended early") && error.contains("--no-such-flag"),
        "{error}"
    );
}

#[tokio::test]
async fn a_restore_rewinds_the_cluster_and_a_restart_does_not() {
    let plane = ControlPlane::start().await.unwrap();
    let maps = Api::default_namespaced(plane.client());
    let ledger = Ledger::start(maps.clone()).await.unwrap();
    create(&maps, "before").await.unwrap();
    let snapshot = plane.snapshot().await.unwrap();
    create(&maps, "after").await.unwrap();

    plane.restart_api_server().await.unwrap();
    assert_eq!(ledger.sync().await.unwrap().live, 2);

    plane.restore(&snapshot).await.unwrap();
    ledger.sync().await.unwrap();
    assert_eq!(Vec::from_iter(ledger.objects().iter().map(|map| map.name_any())), ["before"]);

    let (kubeconfig, url) = (plane.kubeconfig().to_owned(), plane.access().url());
    drop(plane);
    assert!(!kubeconfig.parent().unwrap().exists());
    assert!(std::net::TcpStream::connect(url.trim_start_matches("https://")).is_err());
}

#[tokio::test]
async fn the_real_scheduler_binds_pods_to_a_fake_node() {
    let plane = ControlPlane::builder().scheduler().start().await.unwrap();
    let _nodes = plane.nodes(None, PodState::Ready).await.unwrap();
    let api = Api::<Pod>::default_namespaced(plane.client());
    let pods = Ledger::start(api.clone()).await.unwrap();
    api.create(&Default::default(), &pod("a")).await.unwrap();
    pods.until_objects(|pods| states(pods) == ["Ready"]).await.unwrap();
}

#[tokio::test]
async fn any_of_kubernetes_own_controllers_runs_on_request() {
    let builder =
        ControlPlane::builder().controllers(["StatefulSet", "job", "ttl", "daemonset", "quota"]);
    let plane = builder.start().await.unwrap();
    let nodes = plane.nodes(None, PodState::Ready).await.unwrap();
    let pods = Ledger::start(Api::<Pod>::default_namespaced(plane.client())).await.unwrap();
    let workload = |api_version, kind: &str, mut spec: serde_json::Value, restart| {
        let labels = json!({"app": kind});
        spec["template"] = json!({"metadata": {"labels": labels}, "spec": pod("").spec});
        spec["template"]["spec"]["restartPolicy"] = json!(restart);
        if kind != "Job" {
            spec["selector"] = json!({"matchLabels": labels});
        }
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": kind.to_lowercase()}, "spec": spec})
    };
    let workloads = [
        workload("apps/v1", "StatefulSet", json!({"replicas": 2, "serviceName": "a"}), "Always"),
        workload("apps/v1", "DaemonSet", json!({}), "Always"),
        workload("batch/v1", "Job", json!({"ttlSecondsAfterFinished": 0}), "Never"),
    ];
    plane.apply(&Manifests::of("workloads", workloads).unwrap(), "default").await.unwrap();
    let ready = pods.until_objects(|pods| states(pods) == ["Ready"; 4]).await.unwrap();

    nodes.set(&ready[1], PodState::Succeeded).await.unwrap();
    let jobs = Api::<Job>::default_namespaced(plane.client());
    let is_collected = |job: &Option<Job>| {
        job.as_ref().is_none_or(|job| job.metadata.deletion_timestamp.is_some())
    };
    eventually(|| async { jobs.get_opt("job").await.unwrap() }, is_collected).await.unwrap();
}

#[tokio::test]
async fn a_controller_that_does_not_exist_is_named() {
    let error = ControlPlane::builder()
        .controllers(["statefullset"])
        .start()
        .await
        .unwrap_err()
        .to_string();
    assert!(error.contains(r#"statefullset\" is not in the list of known controllers"#), "{error}");
}

#[tokio::test]
async fn files_are_applied_in_order_and_a_refusal_names_its_line() {
    let (test, folder) = (Test::new().await, tempfile::tempdir().unwrap());
    let crd = json!(Herd::crd()).to_string().replace("example.com", "files.example.com");
    let objects = "apiVersion: files.example.com/v1\nkind: Herd\nmetadata: {name: a}\nspec: {size: 1}\n---\n\
                   apiVersion: v1\nkind: ConfigMap\nmetadata: {name: here}\n---\n\
                   apiVersion: v1\nkind: Secret\nmetadata: {name: bad}\nstringData: {a: [hunter2]}\n";
    std::fs::write(folder.path().join("1.json"), crd).unwrap();
    std::fs::write(folder.path().join("2.yaml"), objects).unwrap();
    let manifests = Manifests::read(&folder).unwrap();
    let error = test.plane.apply(&manifests, &test.namespace).await.unwrap_err().to_string();
    assert!(
        error.contains("2.yaml:10: the server refused it") && !error.contains("hunter2"),
        "{error}"
    );
    assert!(test.has_map("here").await);
}
