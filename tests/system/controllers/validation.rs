use serde_json::{Map, Value, json};
use trueup_controllers::{
    machine_set::controller as machine_sets, pod_set::controller as pod_sets,
};
use trueup_tests::{Rig, pod, root};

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

fn with_template(name: &str, template: &Value) -> Value {
    root("PodSet", name, json!({"template": template}))
}

#[tokio::test]
async fn a_label_key_is_valid_exactly_if_a_pod_may_have_it() {
    let rig = Rig::new().await;
    let long = |length: usize| "a".repeat(length);
    let odd = [
        "a", "A_b.c-9", "a.b/c", "", "-a", "a-", "/a", "a/", "a/b/c", "A/b", "a..b/c", "a.-b/c",
        "a_b/c", "é", "a\n",
    ];
    let lengths = [long(63), long(64), long(253) + "/" + &long(63), long(254) + "/a"];
    for key in odd.map(String::from).into_iter().chain(lengths) {
        let labels = json!({&key: "x"});
        let set = with_template("set", &json!({"metadata": {"labels": labels}}));
        assert_eq!(
            rig.try_create(set, true).await.is_ok(),
            rig.try_create(pod("pod", labels), true).await.is_ok(),
            "{key:?}"
        );
    }
}

#[tokio::test]
async fn a_quantity_that_the_controller_could_not_read_is_refused() {
    let rig = Rig::new().await;
    for cpu in [json!(true), json!(false), json!([]), json!([1]), json!({}), json!({"a": 1})] {
        let container = json!({"name": "main", "resources": {"limits": {"cpu": cpu}}});
        let set = with_template("set", &json!({"spec": {"containers": [container]}}));
        let error = rig.try_create(set, true).await.expect_err(&cpu.to_string());
        assert!(error.contains("limits.cpu"), "{error}");
    }
}

/// Metadata with all that `kubectl get` prints, and more labels than CEL could check.
fn full_metadata() -> Value {
    let mut labels = Map::from_iter((0..2000).map(|n| (format!("example.com/k{n}"), json!("v"))));
    labels.extend([("pool".into(), json!("set")), ("empty".into(), Value::Null)]);
    json!({
        "name": "plain", "generateName": "plain-", "generation": 1, "creationTimestamp": null, "uid": "",
        "ownerReferences": [], "labels": labels, "annotations": {"empty": null},
        "managedFields": [{"manager": "a", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {}}}],
    })
}

/// Creates an object as kubectl does, for which an unknown field is an error.
async fn create_strictly(rig: &Rig, plural: &str, mut object: Value) {
    object["apiVersion"] = "trueup.dev/v1alpha1".into();
    let path = format!("/apis/trueup.dev/v1alpha1/namespaces/{}/{plural}", rig.namespace);
    let request = hyper::Request::post(path + "?fieldValidation=Strict");
    let request = request.header("content-type", "application/json");
    rig.client.request_text(request.body(object.to_string().into()).unwrap()).await.unwrap();
}

#[tokio::test]
async fn a_template_makes_the_pod_that_the_same_manifest_would() {
    let rig = Rig::new().await;
    let divided = json!({"resourceFieldRef": {"resource": "limits.cpu", "divisor": 0.001}});
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": 1.5e9}}});
    let spec = json!({
        "containers": [{
            "name": "main", "image": "busybox", "args": ["a", null], "command": null,
            "resources": {"requests": {"cpu": 0.5, "memory": 1e6}, "limits": {"cpu": 2, "memory": "1Gi"}},
            "env": [{"name": "A", "value": null}, {"name": "A", "valueFrom": divided}],
            "ports": [{"containerPort": 80}, {"containerPort": 80}],
            "readinessProbe": {"httpGet": {"port": 80, "httpHeaders": [{"name": "Empty"}]}},
        }],
        "initContainers": [{"name": "first", "image": "busybox", "resources": {"limits": {"cpu": 0.25}}}],
        "imagePullSecrets": [{}, null],
        "nodeSelector": {"empty": null},
        "securityContext": {"sysctls": [{"name": "kernel.shm_rmid_forced"}], "supplementalGroups": [null]},
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}},
        "volumes": [
            {"name": "a", "emptyDir": {"sizeLimit": 1000.5}},
            {"name": "b", "iscsi": {"targetPortal": "127.0.0.1", "iqn": "iqn.2001-04.com.example:a"}},
            {"name": "c", "ephemeral": {"volumeClaimTemplate": {"metadata": {"creationTimestamp": null}, "spec": claim}}},
        ],
    });
    let mut template = json!({"metadata": full_metadata(), "spec": spec});
    template["metadata"]["namespace"] = rig.namespace.as_str().into();
    // Past kube's types, which have no room for a null label.
    let path = format!("/api/v1/namespaces/{}/pods?dryRun=All", rig.namespace);
    let request = hyper::Request::post(path).body(template.to_string().into()).unwrap();
    let mut plain: Value = rig.client.request(request).await.unwrap();

    let _operator = rig.run(pod_sets()).await;
    create_strictly(&rig, "podsets", with_template("set", &template)).await;
    rig.until_status("PodSet", "set", json!({"replicas": 1})).await;
    let made = rig.list("Pod").await.remove(0);
    plain["metadata"]["labels"]["trueup.dev/podset"] = "set".into();
    plain["metadata"]["labels"][crate::CHILD_OF] = "podset.trueup.dev".into();
    for mark in ["trueup.dev/child", "trueup.dev/root"] {
        plain["metadata"]["annotations"][mark] = made["metadata"]["annotations"][mark].clone();
    }
    for part in ["/spec", "/metadata/labels", "/metadata/annotations"] {
        assert_eq!(made.pointer(part), plain.pointer(part));
    }
}

#[tokio::test]
async fn a_machines_template_takes_any_metadata() {
    let rig = Rig::new().await;
    let (_operator, mut set) = (rig.run(machine_sets()).await, machine_set("set", 1));
    set["spec"]["template"]["metadata"] = full_metadata();
    set["spec"]["selector"]["matchLabels"] = full_metadata()["labels"].take();
    create_strictly(&rig, "machinesets", set).await;
    rig.until_status("MachineSet", "set", json!({"replicas": 1})).await;
    assert_eq!(rig.list("Machine").await[0]["metadata"]["labels"].as_object().unwrap().len(), 2002);
}
