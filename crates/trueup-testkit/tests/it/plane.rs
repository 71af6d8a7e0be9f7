use k8s_openapi::api::{
    core::v1::{ConfigMap, Pod},
    rbac::v1::RoleBinding,
};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use trueup_testkit::{ControlPlane, Ledger, PodState, eventually};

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
    let client = Test::new().await.plane.client();
    let served =
        client.list_api_group_resources("admissionregistration.k8s.io/v1beta1").await.unwrap();
    assert!(served.resources.iter().any(|resource| resource.name == "mutatingadmissionpolicies"));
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
