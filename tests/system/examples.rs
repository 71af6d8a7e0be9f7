//! The programs and manifests under `examples/`, as they are.

use serde_json::{Value, json};
use trueup_controllers::CONTROLLERS;
use trueup_testkit::PodState;
use trueup_tests::{Operator, Rig, condition};

#[expect(dead_code, reason = "the test is the program's main")]
pub mod quickstart {
    include!("../../examples/quickstart.rs");

    pub fn controller() -> Controller {
        Controller::new(reconcile).reads(Source::<Pod>::all())
    }
}

#[expect(dead_code, reason = "the test is the program's main")]
#[path = "../../examples/machine_provider.rs"]
mod machine_provider;

#[expect(dead_code, reason = "the test is the program's main")]
#[path = "../../examples/secret_copier.rs"]
mod secret_copier;

#[expect(dead_code, reason = "the test is the program's main")]
#[path = "../../examples/config_sync.rs"]
pub mod config_sync;

#[test]
fn the_readme_shows_the_quickstart_whole() {
    assert!(include_str!("../../README.md").contains(include_str!("../../examples/quickstart.rs")));
}

#[tokio::test]
async fn every_sample_becomes_ready_and_its_machines_are_cleaned_up() {
    let rig = Rig::new().await;
    let controllers = CONTROLLERS
        .iter()
        .map(|(_, controller)| controller())
        .chain([machine_provider::controller()]);
    let (_nodes, _operator) =
        (rig.nodes(PodState::Ready).await, rig.run_with(controllers, |_| {}).await);
    let mut roots = Vec::new();
    for file in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/manifests")).unwrap()
    {
        for object in serde_saphyr::from_multiple::<Value>(
            &std::fs::read_to_string(file.unwrap().path()).unwrap(),
        )
        .unwrap()
        {
            roots.extend(
                Some(rig.create(object).await).filter(|object| object["apiVersion"] != "v1"),
            );
        }
    }
    assert_eq!(roots.len(), CONTROLLERS.len());
    let name = |root: &Value| {
        ["/kind", "/metadata/name"]
            .map(|field| root.pointer(field).unwrap().as_str().unwrap().to_owned())
    };
    for [kind, name] in roots.iter().map(name) {
        rig.until(&kind, &name, |root| {
            ["Ready", "Reconciled"].iter().all(|type_| condition(root, type_)["status"] == "True")
        })
        .await;
    }

    let machines = rig.ledger("Machine").await;
    assert!(machines.objects().iter().all(|machine| machine.metadata.finalizers.is_some()));
    rig.delete("MachineSet", "workers").await;
    machines.until(|counts| counts.deleted == 3).await.unwrap();
}

#[tokio::test]
async fn the_secret_copier_follows_namespaces_and_its_source_and_cleans_up() {
    use kube::CustomResourceExt;

    let (home, target) = (Rig::new().await, Rig::new().await);
    home.create(json!(secret_copier::SecretCopy::crd())).await;
    home.create(json!({"kind": "Secret", "metadata": {"name": "pull"}, "data": {"token": "b2xk"}}))
        .await;
    let mut settings = home.settings();
    settings.namespaces.clear();
    let operator = Operator::start(home.proxy.config(), settings, [secret_copier::controller()]);
    operator.until_ready().await;
    let copies = kube::Api::<secret_copier::SecretCopy>::all(home.client.clone());
    let spec = json!({"secret": {"namespace": home.namespace, "name": "pull"}, "namespaceSelector": {"matchLabels": {"copy": home.namespace}}});
    copies
        .create(
            &Default::default(),
            &serde_json::from_value(json!({"metadata": {"name": "pull"}, "spec": spec})).unwrap(),
        )
        .await
        .unwrap();

    let select = async |value: Value| {
        target
            .patch("Namespace", &target.namespace, json!({"metadata": {"labels": {"copy": value}}}))
            .await
    };
    select(json!(home.namespace)).await;
    target.until("Secret", "pull", |secret| secret["data"]["token"] == "b2xk").await;
    home.patch("Secret", "pull", json!({"data": {"token": "bmV3"}})).await;
    target.until("Secret", "pull", |secret| secret["data"]["token"] == "bmV3").await;
    select(Value::Null).await;
    target.until("Secret", "pull", Value::is_null).await;

    select(json!(home.namespace)).await;
    target.until("Secret", "pull", Value::is_object).await;
    copies.delete("pull", &Default::default()).await.unwrap();
    trueup_testkit::eventually(|| copies.get_opt("pull"), |copy| matches!(copy, Ok(None)))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(target.get("Secret", "pull").await, Value::Null);
}
