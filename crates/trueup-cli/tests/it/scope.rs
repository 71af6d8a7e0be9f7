//! The flags that choose namespaces and clusters.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use trueup::{Action, Controller, Error, Source};
use trueup_tests::{Rig, root};

use crate::{finish, operate, trueup};

#[tokio::test]
async fn a_namespace_selector_is_followed_and_is_passed_on_by_the_manifests() {
    let rig = Rig::new().await;
    let flag = format!("--namespace-selector=team={}", rig.namespace);
    rig.create(root("PodSet", "web", json!({"replicas": 1}))).await;
    let (_process, endpoint) =
        operate(rig.proxy.kubeconfig(), &["--controllers=podset", &flag]).await;
    assert_eq!(endpoint.passes().await, 0);
    let labels = json!({"metadata": {"labels": {"team": rig.namespace}}});
    rig.patch("Namespace", &rig.namespace, labels).await;
    rig.until_status("PodSet", "web", json!({"replicas": 1})).await;

    let (_, printed) = finish(&trueup("unused", &["manifests", &flag])).await;
    assert!(printed.contains(&flag) && printed.contains("- namespaces\n"), "{printed}");
}

#[tokio::test]
async fn why_names_each_cluster_and_can_be_asked_about_one() {
    let rig = Rig::new().await;
    let idle = |_: Arc<ConfigMap>, _| async { Ok::<_, Error>(Action::await_change()) };
    let operator = rig.run(Controller::with_roots(Source::all().in_members(), idle)).await;
    rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "app"}})).await;
    for name in ["east", "west"] {
        operator.handle.add_cluster(name, rig.proxy.config()).unwrap();
    }
    operator.until_metric("controller_runtime_reconcile_total", |passes| passes == 2.0).await;
    operator.until_idle().await;

    let address = operator.metrics().to_string();
    let mut why = trueup("unused", &["why", "configmap/app", "--address", &address]);
    let (_, both) = finish(&why).await;
    assert!(both.contains("cluster east") && both.contains("cluster west"), "{both}");
    let (_, one) = finish(why.arg("--cluster=west")).await;
    assert!(!one.contains("east") && one.contains("cluster west"), "{one}");
}
