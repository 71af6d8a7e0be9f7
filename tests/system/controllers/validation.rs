use serde_json::json;
use trueup_tests::{Rig, root};

use super::{config_map, machine_set};

#[tokio::test]
async fn the_server_refuses_a_bad_manifest_and_says_why() {
    let rig = Rig::new().await;
    let selecting = |selector| {
        let mut set = machine_set("bad", 1);
        set["spec"]["selector"] = selector;
        set
    };
    let expression = |operator: &str, values: &[&str]| json!({"matchExpressions": [{"key": "pool", "operator": operator, "values": values}]});
    let healthy = |selector| root("PodHealthySet", "bad", json!({"selector": selector}));
    let app = |resources| root("App", "bad", json!({"resources": resources}));
    for (manifest, complaint) in [
        (
            root("PodSet", "bad", json!({"replicas": -1})),
            "spec.replicas in body should be greater than or equal to 0",
        ),
        (root("PodSet", "bad", json!({"replicas": 100_001})), "less than or equal to 100000"),
        (
            root("PodSet", "bad", json!({"template": {"spec": {"containers": []}}})),
            "at least 1 items",
        ),
        (
            root("PodSet", "bad", json!({"template": {"metadata": {"labels": {"a b": "c"}}}})),
            "valid label key",
        ),
        (selecting(json!({})), "must not be empty"),
        (selecting(json!({"matchLabels": {"pool": "other"}})), "selector must match"),
        (selecting(expression("NotIn", &["bad"])), "selector must match"),
        (selecting(expression("DoesNotExist", &[])), "selector must match"),
        (healthy(expression("In", &[])), "need values"),
        (healthy(expression("Like", &["a"])), "Unsupported value"),
        (healthy(json!({"matchLabels": {"a": "b,c=d"}})), "should match"),
        (root("CatalogSource", "bad", json!({"configMap": "a"})), "spec.image: Required"),
        (
            root("CatalogSource", "bad", json!({"configMap": "a", "image": "b", "port": 65_536})),
            "less than or equal to 65535",
        ),
        (
            app(json!([{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}])),
            "Unsupported value",
        ),
        (app(json!([config_map("a", "1"), config_map("a", "2")])), "same name"),
        (json!({"kind": "MachineSet", "metadata": {"name": "bad"}}), "spec: Required"),
    ] {
        let error = rig.try_create(manifest.clone(), true).await.expect_err(complaint);
        assert!(error.contains(complaint), "{manifest}: {error}");
    }
    for selector in
        [expression("In", &["bad", "x"]), expression("NotIn", &["x"]), expression("Exists", &[])]
    {
        rig.try_create(selecting(selector), true).await.unwrap();
    }
    assert_eq!(
        rig.try_create(json!({"kind": "PodSet", "metadata": {"name": "plain"}}), true)
            .await
            .unwrap()["spec"]["replicas"],
        1
    );
}
