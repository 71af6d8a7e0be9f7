//! `Apply::recreating` never leaves the root with neither the old child nor the new.

use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::ServiceAccount};
use kube::ResourceExt;
use serde_json::{Value, json};
use trueup::{Action, Applied, Controller, Error};
use trueup_testkit::{Fault, Match, eventually};

use trueup_tests::Rig;

use super::{
    Cx,
    apply_harness::{ApplyHarness, a_pod, container, object},
    root, roots,
};

fn pod_with_cpu(cpu: &str, command: &str) -> Value {
    let mut pod = a_pod();
    container(&mut pod)["resources"] = json!({"requests": {"cpu": cpu}});
    container(&mut pod)["command"] = json!([command]);
    pod
}

#[tokio::test]
async fn a_pod_stays_if_its_successor_could_never_fit_the_quota() {
    let harness @ ApplyHarness { rig, .. } = &ApplyHarness::new().await;
    let first = harness.apply(&pod_with_cpu("700m", "a")).await.unwrap();
    let hard = json!({"cpu": "1", "pods": "1"});
    rig.create(json!({"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}))
        .await;
    rig.set_status(
        "ResourceQuota",
        "q",
        json!({"hard": hard, "used": {"cpu": "700m", "pods": "1"}}),
    )
    .await;
    let trial = || rig.try_create(pod_with_cpu("1", "a"), true);
    _ = eventually(trial, |result| {
        result.as_ref().is_err_and(|error| error.contains("exceeded quota"))
    })
    .await
    .unwrap();

    let error = harness.apply(&pod_with_cpu("64", "b")).await.unwrap_err().to_string();
    assert!(error.contains("exceeded quota") && error.contains("cpu=64"), "{error}");
    assert_eq!(rig.get("Pod", "x").await, first);

    // This one fits, once the quota has noticed that its predecessor is gone.
    let fitting = pod_with_cpu("900m", "b");
    assert!(harness.apply(&fitting).await.unwrap_err().is_transient());
    rig.set_status("ResourceQuota", "q", json!({"used": {"cpu": "0", "pods": "0"}})).await;
    let mut second = eventually(|| harness.apply(&fitting), Result::is_ok).await.unwrap().unwrap();
    assert_eq!(container(&mut second)["command"][0], "b");
}

#[tokio::test]
async fn a_service_stays_if_its_new_address_is_taken() {
    let harness @ ApplyHarness { rig, .. } = &ApplyHarness::new().await;
    let mut service =
        object("Service", json!({"spec": {"type": "NodePort", "ports": [{"port": 80}]}}));
    let first = harness.apply(&service).await.unwrap();
    let other = rig.create(json!({"kind": "Service", "metadata": {"name": "other"}, "spec": {"ports": [{"port": 80}]}})).await;
    service["spec"]["clusterIP"] = other["spec"]["clusterIP"].clone();
    service["spec"]["ports"] = first["spec"]["ports"].clone();
    let error = harness.apply(&service).await.unwrap_err().to_string();
    assert!(
        error.starts_with(r#"Service "x" is invalid"#) && error.contains("already allocated"),
        "{error}"
    );
    assert_eq!(rig.get("Service", "x").await, first);

    rig.delete("Service", "other").await;
    let second = eventually(|| harness.apply(&service), Result::is_ok).await.unwrap().unwrap();
    assert_eq!(
        [&second["spec"]["clusterIP"], &second["spec"]["ports"]],
        [&other["spec"]["clusterIP"], &first["spec"]["ports"]]
    );
    assert_eq!(rig.names("Service").await, ["x"]);
}

#[tokio::test]
async fn a_refusal_that_no_dry_run_foresaw_puts_the_predecessor_back_for_good() {
    let harness @ ApplyHarness { rig, .. } = &ApplyHarness::new().await;
    let first = harness.apply(&pod_with_cpu("1", "a")).await.unwrap();
    let deleted = rig.proxy.inject(Match::delete("pods"), Fault::HoldReply);
    let refuse = async {
        deleted.until_hits(1).await.unwrap();
        rig.proxy.inject(Match::patch("pods").first(1), Fault::Status(403));
        deleted.remove();
    };
    let edited = pod_with_cpu("1", "b");
    let (result, ()) = tokio::join!(harness.apply(&edited), refuse);
    for error in [result.unwrap_err(), harness.apply(&edited).await.unwrap_err()] {
        assert!(error.to_string().contains("its predecessor was put back"), "{error}");
    }
    assert_eq!((&rig.get("Pod", "x").await["spec"], harness.deletes()), (&first["spec"], 1));

    assert_eq!(
        container(&mut harness.apply(&pod_with_cpu("1", "c")).await.unwrap())["command"][0],
        "c"
    );
}

#[tokio::test]
async fn neither_an_event_nor_an_error_quotes_the_environment() {
    let (harness, mut pod) = (ApplyHarness::new().await, a_pod());
    for value in ["hunter1", "hunter2"] {
        container(&mut pod)["env"] = json!([{"name": "PASSWORD", "value": value}]);
        harness.apply(&pod).await.unwrap();
    }
    let events = harness.rig.list("Event").await;
    assert_eq!(
        events[0]["message"],
        r#"Pod "x" is replaced, since spec can't be changed in place"#
    );

    let cx = &harness.pass.cx;
    pod["spec"]["restartPolicy"] = "Never".into();
    let mut job = json!({"metadata": {"name": "x"}, "spec": {"template": {"spec": pod["spec"]}}});
    cx.child::<Applied<Job>>(&job).await.unwrap();
    cx.forget_names();
    container(&mut job["spec"]["template"])["env"][0]["value"] = "hunter3".into();
    let error = cx.child::<Applied<Job>>(&job).await.unwrap_err();
    assert!(
        error.to_string().ends_with("field is immutable")
            && !format!("{error:?}").contains("hunter"),
        "{error:?}"
    );
}

#[tokio::test]
async fn a_denial_by_a_policy_is_an_error_and_the_child_stays() {
    let harness @ ApplyHarness { rig, .. } = &ApplyHarness::new().await;
    let with_port = |port: u16| object("Service", json!({"spec": {"ports": [{"port": port}]}}));
    let first = harness.apply(&with_port(80)).await.unwrap();
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["services"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": rig.namespace}});
    let frozen = json!({"expression": "object.spec.ports == oldObject.spec.ports", "message": "ports are immutable"});
    let policy = json!({"matchConstraints": {"resourceRules": [rule], "namespaceSelector": here}, "validations": [frozen]});
    let binding = json!({"policyName": rig.namespace, "validationActions": ["Deny"]});
    for (kind, spec) in
        [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        rig.create(trueup_tests::root(kind, &rig.namespace, spec)).await;
    }
    let (services, dry_run) = (rig.api("Service"), kube::api::PatchParams::default().dry_run());
    let edit = kube::api::Patch::Merge(json!({"spec": with_port(81)["spec"]}));
    _ = eventually(|| services.patch("x", &dry_run, &edit), Result::is_err).await.unwrap();

    let error = harness.apply(&with_port(81)).await.unwrap_err();
    assert!(error.to_string().contains("ports are immutable"), "{error}");
    assert_eq!(rig.get("Service", "x").await, first);
}

#[tokio::test]
async fn a_secret_is_not_replaced_at_the_cost_of_anothers_key_and_its_values_are_not_copied() {
    let harness @ ApplyHarness { rig, .. } = &ApplyHarness::new().await;
    let secret =
        |type_: &str| object("Secret", json!({"type": type_, "stringData": {"key": "hunter2"}}));
    harness.apply(&secret("a")).await.unwrap();
    harness.meddle("Secret", json!({"data": {"theirs": "eA=="}})).await;
    let error = harness.apply(&secret("b")).await.unwrap_err();
    assert!(error.to_string().contains(r#"losing the key "theirs""#), "{error}");

    harness
        .meddle(
            "Secret",
            json!({"metadata": {"labels": {"theirs": "1"}}, "data": {"theirs": null}}),
        )
        .await;
    let copies = rig.ledger("ControllerRevision").await;
    let replaced = harness.apply(&secret("b")).await.unwrap();
    assert_eq!([&replaced["type"], &replaced["metadata"]["labels"]["theirs"]], ["b", "1"]);
    assert_eq!(copies.sync().await.unwrap().deleted, 1);
    assert!(!json!(*copies.history()[0].object).to_string().contains("aHVudGVyMg"));
}

#[tokio::test]
async fn a_crash_at_any_write_of_a_replacement_loses_nothing() {
    let controller = || {
        let reconcile = async |root: std::sync::Arc<ServiceAccount>, cx: Cx| {
            let labels =
                json!({"version": root.labels().get("version").map_or("1", String::as_str)});
            let template = json!({"metadata": {"labels": labels}, "spec": a_pod()["spec"]});
            let spec = json!({"selector": {"matchLabels": labels}, "template": template});
            cx.apply::<Deployment>([object("Deployment", json!({"spec": spec}))])
                .recreating()
                .await?;
            Ok::<_, Error>(Action::await_change())
        };
        Controller::with_roots(roots(), reconcile).applies::<Deployment>()
    };
    let case = async |write: u64, fault: Fault| {
        let rig = Rig::new().await;
        let operator = rig.run(controller()).await;
        rig.create(root("root")).await;
        rig.until("Deployment", "x", Value::is_object).await;
        let stamp = json!({"annotations": {"restartedAt": "now"}});
        rig.patch(
            "Deployment",
            "x",
            json!({"spec": {"replicas": 7, "template": {"metadata": stamp}}}),
        )
        .await;
        operator.until_rest().await;

        let rule = rig.proxy.inject(
            Match::writes().when(|write| write.resource != "events").nth(write as _),
            fault,
        );
        rig.patch("ServiceAccount", "root", json!({"metadata": {"labels": {"version": "2"}}}))
            .await;
        rule.until_hits(1).await.unwrap();
        drop(operator);
        let _operator = rig.run(controller()).await;
        let is_new = |set: &Value| set["spec"]["selector"]["matchLabels"]["version"] == "2";
        let spec = rig.until("Deployment", "x", is_new).await["spec"].take();
        assert_eq!(
            json!([spec["replicas"], spec["template"]["metadata"]["annotations"]]),
            json!([7, stamp["annotations"]])
        );
        rig.until("ServiceAccount", "root", |root| root["metadata"]["finalizers"].is_null()).await;
        assert!(rig.names("ControllerRevision").await.iter().all(|name| name.contains("witness")));
    };
    // Two refused edits and a dry run. Then the witness, the pointer, the copy, the delete, the create, the second
    // owner, and the removal of the copy and of the pointer.
    for fault in [Fault::HoldReply, Fault::Block] {
        futures::future::join_all((1..=11).map(|write| case(write, fault))).await;
    }
}

#[tokio::test]
async fn a_set_is_not_replaced_around_pods_that_its_successor_would_not_select() {
    let harness = ApplyHarness::new().await;
    let cx = &harness.pass.cx;
    let apply = |app: &str| {
        let template = json!({"metadata": {"labels": {"app": app}}, "spec": a_pod()["spec"]});
        let spec = json!({"selector": {"matchLabels": {"app": app}}, "template": template});
        cx.forget_names();
        let set = cx.apply::<Deployment>([object("Deployment", json!({"spec": spec}))]);
        set.recreating().propagation(kube::api::PropagationPolicy::Orphan)
    };
    apply("old").await.unwrap();
    assert!(apply("new").await.unwrap_err().to_string().contains("wouldn't select its pods"));
    assert_eq!(harness.deletes(), 0);
}
