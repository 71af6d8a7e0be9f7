//! `Context::apply` on Services, whose fields the server allocates, fills in and clears.

use serde_json::{Value, json};
use trueup_testkit::ControlPlane;
use trueup_tests::Rig;

use super::apply_harness::{ApplyHarness, object};

fn service(mut spec: Value) -> Value {
    if spec["ports"].is_null() && spec["type"] != "ExternalName" {
        spec["ports"] = json!([{"name": "web", "port": 80}]);
    }
    object("Service", json!({"spec": spec}))
}

fn types() -> [Value; 4] {
    [
        json!({}),
        json!({"type": "NodePort"}),
        json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"}),
        json!({"type": "ExternalName", "externalName": "example.com"}),
    ]
}

/// A spec, with only whether each thing is allocated.
fn shape(mut service: Value) -> Value {
    let mut spec = service["spec"].take();
    for path in ["/clusterIP", "/clusterIPs", "/healthCheckNodePort", "/ports/0/nodePort"] {
        if let Some(value) = spec.pointer_mut(path) {
            *value = true.into();
        }
    }
    spec
}

#[tokio::test]
async fn any_type_becomes_any_other_in_place() {
    let harness = ApplyHarness::new().await;
    for from in types().map(service) {
        for to in types().map(service) {
            harness.edit(&from).await;
            let mut fresh = to.clone();
            fresh["metadata"]["name"] = "fresh".into();
            let mut fresh = shape(harness.rig.try_create(fresh, true).await.unwrap());
            let edited = shape(harness.edit(&to).await);
            // The server keeps these defaults where they mean nothing.
            if edited["type"] == "ExternalName" && !edited["internalTrafficPolicy"].is_null() {
                fresh["internalTrafficPolicy"] = edited["internalTrafficPolicy"].clone();
            }
            assert_eq!(edited, fresh, "from {from}");
        }
    }
}

#[tokio::test]
async fn a_type_that_someone_changed_is_set_back_in_place() {
    for ours in ["ClusterIP", "LoadBalancer"] {
        let (harness, manifest) = (ApplyHarness::new().await, service(json!({"type": ours})));
        harness.edit(&manifest).await;
        for theirs in types() {
            harness.meddle("Service", json!({"spec": theirs})).await;
            let spec = harness.edit(&manifest).await["spec"].take();
            assert!(spec["type"] == ours && spec["clusterIP"].is_string(), "{theirs} {spec}");
        }
    }
}

#[tokio::test]
async fn an_edit_of_the_ports_keeps_node_ports_and_moves_a_defaulted_target() {
    let harness = ApplyHarness::new().await;
    let with = |ports: Value| service(json!({"type": "NodePort", "ports": ports}));
    let first = harness.edit(&with(json!([{"name": "web", "port": 80, "targetPort": 8080}]))).await;
    let web = async |ports: Value| {
        let mut ports = harness.edit(&with(ports)).await["spec"]["ports"].take();
        let web = ports.as_array_mut().unwrap().pop().unwrap();
        assert_eq!(web["nodePort"], first["spec"]["ports"][0]["nodePort"]);
        json!([web["port"], web["targetPort"]])
    };
    assert_eq!(
        web(json!([{"name": "tls", "port": 443}, {"name": "web", "port": 80}])).await,
        json!([80, 80])
    );
    assert_eq!(web(json!([{"name": "web", "port": 81}])).await, json!([81, 81]));
    assert_eq!(web(json!([{"name": "http", "port": 81}])).await, json!([81, 81]));
}

#[tokio::test]
async fn a_selector_that_someone_narrowed_or_removed_is_set_back() {
    let (harness, manifest) =
        (ApplyHarness::new().await, service(json!({"selector": {"app": "x"}})));
    let first = harness.edit(&manifest).await;
    for selector in [json!({"extra": "yes"}), Value::Null] {
        harness.meddle("Service", json!({"spec": {"selector": selector}})).await;
        assert_eq!(harness.edit(&manifest).await["spec"], first["spec"]);
    }
}

#[tokio::test]
async fn a_second_address_comes_and_goes_in_place_and_only_a_new_first_family_replaces() {
    let ranges = "--service-cluster-ip-range=10.96.0.0/16,fd00:10::/112";
    let plane = ControlPlane::builder().crds(trueup_controllers::crds()).api_server_flag(ranges);
    let harness = ApplyHarness::on(Rig::on(plane.start().await.unwrap()).await).await;
    let families = async |spec: Value| {
        let mut spec = harness.edit(&service(spec)).await["spec"].take();
        assert_eq!(
            spec["clusterIPs"].as_array().unwrap().len(),
            spec["ipFamilies"].as_array().unwrap().len()
        );
        spec["ipFamilies"].take()
    };
    let (single, dual) = (json!(["IPv4"]), json!(["IPv4", "IPv6"]));
    assert_eq!(families(json!({})).await, single);
    for narrow in [json!({"ipFamilyPolicy": "SingleStack"}), json!({})] {
        for wide in [
            json!({"ipFamilyPolicy": "PreferDualStack"}),
            json!({"ipFamilyPolicy": "RequireDualStack", "ipFamilies": dual}),
        ] {
            assert_eq!(families(wide.clone()).await, dual);
            harness.meddle("Service", json!({"spec": {"ipFamilyPolicy": "SingleStack"}})).await;
            assert_eq!(families(wide).await, dual);
            assert_eq!(families(narrow.clone()).await, single);
        }
    }
    let replaced = harness.apply(&service(json!({"ipFamilies": ["IPv6"]}))).await.unwrap();
    assert_eq!((&replaced["spec"]["ipFamilies"], harness.deletes()), (&json!(["IPv6"]), 1));
}
