use std::time::Duration;

use serde_json::{Value, json};
use trueup_controllers::catalog_source::controller;
use trueup_testkit::{Fault, Match, PodState, eventually};
use trueup_tests::{Rig, condition, pod};

use super::{catalog, config_map};
use crate::{LAG, reads};

/// Waits for a registry pod other than `old`, and returns its name.
async fn successor(rig: &Rig, old: &str) -> String {
    let is_new =
        |catalog: &Value| catalog["status"]["registryPod"].as_str().is_some_and(|pod| pod != old);
    rig.until("CatalogSource", "shop", is_new).await["status"]["registryPod"]
        .as_str()
        .unwrap()
        .to_owned()
}

async fn set_content(rig: &Rig, value: &str) {
    rig.patch("ConfigMap", "content", config_map("content", value)).await;
}

#[tokio::test]
async fn each_content_gets_one_pod_under_lag_and_nothing_is_read_live() {
    let rig = Rig::new().await;
    for resource in ["pods", "services", "serviceaccounts", "roles", "rolebindings"] {
        rig.proxy.delay_events(resource, LAG);
    }
    rig.create(config_map("content", "a")).await;
    let (pods, operator) = (rig.ledger("Pod").await, rig.run(controller()).await);
    let lists = reads(&rig);
    rig.create(catalog("shop")).await;
    let work = async {
        let mut pod = successor(&rig, "").await;
        for value in ["b", "c"] {
            rig.poke("ConfigMap", "content").await;
            set_content(&rig, value).await;
            pod = successor(&rig, &pod).await;
        }
        operator
            .until_metric(r#"trueup_unconfirmed_writes{group="""#, |writes| writes == 0.0)
            .await;
    };
    rig.poking("CatalogSource", "shop", Duration::from_millis(50), work).await;

    let counts = pods.sync().await.unwrap();
    // The one list begins the watch of the ConfigMap.
    assert_eq!((counts.created, counts.live, reads(&rig) - lists), (3, 1, 1));
    for resource in ["services", "serviceaccounts", "roles", "rolebindings"] {
        assert_eq!(rig.proxy.count(Match::writes().resource(resource)), 1, "{resource}");
    }
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["content"], "verbs": ["get"]}]);
    assert_eq!(rig.get("Role", "shop-registry").await["rules"], rules);
    let address = format!("shop.{}.svc:50051", rig.namespace);
    assert_eq!(rig.get("CatalogSource", "shop").await["status"]["serviceAddress"], address);
}

#[tokio::test]
async fn a_ready_pod_serves_until_its_successor_is_ready() {
    let rig = Rig::new().await;
    let operator = rig.run(controller()).await;
    rig.create(catalog("shop")).await;
    rig.until("CatalogSource", "shop", |catalog| {
        condition(catalog, "Ready")["reason"] == "ConfigMapMissing"
    })
    .await;
    rig.create(config_map("content", "a")).await;
    let old = successor(&rig, "").await;
    rig.set_ready("Pod", &old, true).await;
    rig.until("CatalogSource", "shop", |catalog| condition(catalog, "Ready")["status"] == "True")
        .await;

    rig.patch("CatalogSource", "shop", json!({"spec": {"image": "registry:2"}})).await;
    let new = successor(&rig, &old).await;
    operator.until_rest().await;
    assert_eq!(rig.names("Pod").await.len(), 2);
    rig.set_ready("Pod", &new, true).await;
    rig.until("Pod", &old, Value::is_null).await;
    assert_eq!(rig.names("Pod").await, [new]);
}

#[tokio::test]
async fn a_dead_pod_is_replaced_and_a_later_twin_removed() {
    let rig = Rig::new().await;
    let (nodes, pods, _operator) =
        (rig.nodes(PodState::Ready).await, rig.ledger("Pod").await, rig.run(controller()).await);
    rig.create(config_map("content", "a")).await;
    rig.create(catalog("shop")).await;
    let mut pod = successor(&rig, "").await;
    for end in [PodState::Failed, PodState::Succeeded] {
        nodes.set(&serde_json::from_value(rig.get("Pod", &pod).await).unwrap(), end).await.unwrap();
        pod = successor(&rig, &pod).await;
    }
    rig.until("CatalogSource", "shop", |catalog| condition(catalog, "Ready")["status"] == "True")
        .await;
    assert_eq!(pods.sync().await.unwrap().created, 3);

    let mut twin = rig.get("Pod", &pod).await;
    twin["metadata"] = json!({"name": "a-twin", "labels": twin["metadata"]["labels"], "ownerReferences": twin["metadata"]["ownerReferences"]});
    rig.create(twin).await;
    rig.until("Pod", "a-twin", Value::is_null).await;
    assert_eq!(
        Vec::from_iter(
            rig.proxy.requests(Match::delete("pods")).into_iter().map(|delete| delete.name)
        ),
        ["a-twin"]
    );
}

#[tokio::test]
async fn any_valid_name_gets_valid_children() {
    let rig = Rig::new().await;
    let _operator = rig.run(controller()).await;
    rig.create(config_map("content", "a")).await;
    let names = [
        "9.lives".to_owned(),
        "9-lives".to_owned(),
        "a".repeat(253),
        format!("{}b", "a".repeat(252)),
    ];
    for name in &names {
        rig.create(catalog(name)).await;
        rig.until("CatalogSource", name, |catalog| {
            condition(catalog, "Reconciled")["status"] == "True"
        })
        .await;
    }
    assert_eq!((rig.names("Pod").await.len(), rig.names("Service").await.len()), (4, 4));
}

#[tokio::test]
async fn a_pod_that_the_service_cannot_find_is_replaced_even_while_the_service_is_refused() {
    let rig = Rig::new().await;
    let (_nodes, _operator) = (rig.nodes(PodState::Ready).await, rig.run(controller()).await);
    rig.create(config_map("content", "a")).await;
    rig.create(catalog("shop")).await;
    let old = successor(&rig, "").await;
    let refusal = rig.proxy.inject(Match::patch("services"), Fault::Status(403));
    rig.patch("Service", "shop", json!({"spec": {"ports": [{"name": "grpc", "port": 81}]}})).await;
    let has_reason =
        |reason| move |catalog: &Value| condition(catalog, "Ready")["reason"] == reason;
    rig.until("CatalogSource", "shop", has_reason("ServiceNotReady")).await;

    rig.patch("Pod", &old, json!({"metadata": {"labels": {"trueup.dev/catalogsource": null}}}))
        .await;
    successor(&rig, &old).await;
    rig.until("Pod", &old, Value::is_null).await;
    refusal.remove();
    rig.until("CatalogSource", "shop", has_reason("ReplicasReady")).await;
    let ports = rig.get("Service", "shop").await["spec"]["ports"].take();
    assert_eq!(
        ports,
        json!([{"name": "grpc", "port": 50051, "protocol": "TCP", "targetPort": "grpc"}])
    );
}

#[tokio::test]
async fn its_pod_is_admitted_under_the_restricted_standard() {
    let rig = Rig::new().await;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    rig.patch("Namespace", &rig.namespace, json!({"metadata": {"labels": labels}})).await;
    _ = eventually(|| rig.try_create(pod("trial", json!({})), true), Result::is_err).await.unwrap();
    let _operator = rig.run(controller()).await;
    rig.create(config_map("content", "a")).await;
    rig.create(catalog("shop")).await;
    let pod = rig.get("Pod", &successor(&rig, "").await).await;
    assert_eq!(pod["spec"]["containers"][0]["securityContext"]["runAsNonRoot"], true);
}
