use std::time::Duration;

use kube::api::DeleteParams;
use serde_json::{Value, json};
use trueup_controllers::machine_set::controller;
use trueup_testkit::{Fault, Match, eventually};
use trueup_tests::{Rig, condition, root};

use super::machine_set;
use crate::LAG;

fn machine(name: &str, pool: &str) -> Value {
    json!({"kind": "Machine", "metadata": {"name": name, "labels": {"pool": pool}}, "spec": {}})
}

#[tokio::test]
async fn exactly_the_difference_is_created_and_deleted_though_machines_are_slow_to_go() {
    let rig = Rig::new().await;
    rig.proxy.delay_events("machines", LAG);
    let (machines, operator) = (rig.ledger("Machine").await, rig.run(controller()).await);
    let mut set = machine_set("pool", 6);
    set["spec"]["template"]["metadata"]["finalizers"] = json!(["example.com/slow"]);
    rig.create(set).await;
    let work = async {
        for replicas in [6, 2, 5] {
            rig.scale("MachineSet", "pool", replicas).await;
            rig.until_status(
                "MachineSet",
                "pool",
                json!({"replicas": replicas, "selector": "pool=pool"}),
            )
            .await;
        }
        operator.until_metric(r#"trueup_unconfirmed_writes{group="trueup.dev",version="v1alpha1",resource="machines""#, |n| n == 0.0).await;
    };
    rig.poking("MachineSet", "pool", Duration::from_millis(50), work).await;

    let counts = machines.sync().await.unwrap();
    assert_eq!((counts.created, counts.terminating, counts.live), (9, 4, 5));
    assert_eq!(
        (rig.proxy.count(Match::create("machines")), rig.proxy.count(Match::delete("machines"))),
        (9, 4)
    );
    assert_eq!(machines.objects()[0].data["spec"]["providerSpec"]["size"], "large");
}

#[tokio::test]
async fn orphans_are_adopted_and_strays_released_and_others_machines_left_alone() {
    let rig = Rig::new().await;
    let other = rig.create(root("PodSet", "other", json!({"replicas": 0}))).await;
    let mut foreign = machine("foreign", "pool");
    foreign["metadata"]["ownerReferences"] = json!([{"apiVersion": other["apiVersion"], "kind": "PodSet", "name": "other", "uid": other["metadata"]["uid"], "controller": true}]);
    let foreign = rig.create(foreign).await;
    rig.create(machine("orphan", "pool")).await;
    let (machines, _operator) = (rig.ledger("Machine").await, rig.run(controller()).await);

    let set = rig.create(machine_set("pool", 2)).await;
    rig.until_status("MachineSet", "pool", json!({"replicas": 2})).await;
    assert_eq!(
        rig.get("Machine", "orphan").await["metadata"]["ownerReferences"][0]["uid"],
        set["metadata"]["uid"]
    );
    assert_eq!(machines.sync().await.unwrap().created, 1);

    rig.patch("Machine", "orphan", json!({"metadata": {"labels": {"pool": "debug"}}})).await;
    machines.until(|counts| counts.created == 2).await.unwrap();
    assert_eq!(rig.get("Machine", "orphan").await["metadata"]["ownerReferences"], Value::Null);
    assert_eq!(rig.get("Machine", "foreign").await, foreign);
}

#[tokio::test]
async fn of_two_sets_that_want_one_orphan_the_first_keeps_it() {
    let rig = Rig::new().await;
    rig.create(machine("orphan", "pool")).await;
    let _operator = rig.run(controller()).await;
    let slow = rig.proxy.inject(Match::patch("machines").first(1), Fault::HoldRequest);
    let mut loser = machine_set("pool", 1);
    loser["metadata"]["name"] = "loser".into();
    rig.create(loser).await;
    slow.until_hits(1).await.unwrap();
    rig.create(machine_set("pool", 1)).await;
    rig.until_status("MachineSet", "pool", json!({"replicas": 1})).await;
    slow.remove();
    rig.until_status("MachineSet", "loser", json!({"replicas": 1})).await;
    assert_eq!(
        rig.get("Machine", "orphan").await["metadata"]["ownerReferences"][0]["name"],
        "pool"
    );
}

#[tokio::test]
async fn a_set_deleted_with_orphan_propagation_does_not_take_its_machines_back() {
    let rig = Rig::new().await;
    let (machines, operator) = (rig.ledger("Machine").await, rig.run(controller()).await);
    rig.create(machine_set("pool", 3)).await;
    rig.until_status("MachineSet", "pool", json!({"replicas": 3})).await;
    rig.proxy.hold_events("machinesets");
    rig.api("MachineSet").delete("pool", &DeleteParams::orphan()).await.unwrap();
    rig.until("MachineSet", "pool", Value::is_null).await;
    rig.proxy.until_forwarded(Match::get("machinesets"), 1).await.unwrap();
    operator.until_idle().await;

    let counts = machines.sync().await.unwrap();
    assert_eq!((counts.created, counts.live, rig.proxy.count(Match::patch("machines"))), (3, 3, 0));
    assert!(machines.objects().iter().all(|machine| machine.metadata.owner_references.is_none()));
}

#[tokio::test]
async fn machines_that_admission_takes_out_of_the_selector_do_not_pile_up() {
    let rig = Rig::new().await;
    let spoil = "[JSONPatch{op: 'replace', path: '/metadata/labels/pool', value: 'spoiled'}]";
    rig.mutate(spoil, machine("sample", "pool"), |machine| {
        machine["metadata"]["labels"]["pool"] == "spoiled"
    })
    .await;
    let (machines, operator) = (rig.ledger("Machine").await, rig.run(controller()).await);
    rig.create(machine_set("pool", 3)).await;
    for _ in 0..6 {
        operator.poke(&rig, "MachineSet", "pool").await;
    }
    assert_eq!(machines.sync().await.unwrap().created, 1);
    let set = rig.get("MachineSet", "pool").await;
    assert!(
        condition(&set, "Reconciled")["message"]
            .as_str()
            .unwrap()
            .contains("doesn't match the selector pool=pool"),
        "{set}"
    );
    rig.scale("MachineSet", "pool", 0).await;
    machines.until(|counts| counts.live == 0).await.unwrap();
}

#[tokio::test]
async fn the_annotated_machine_goes_first_and_then_the_policy_decides() {
    for (policy, survivor) in [("Oldest", "new"), ("Newest", "old"), ("Random", "middle")] {
        let rig = Rig::new().await;
        let mut created = Value::Null;
        for name in ["old", "middle", "marked", "new"] {
            // Creation times have whole seconds, so wait for the server's clock to move on.
            let trial = || rig.try_create(machine(name, "pool"), true);
            eventually(trial, |trial| {
                name == "marked"
                    || trial.as_ref().unwrap()["metadata"]["creationTimestamp"] != created
            })
            .await
            .unwrap()
            .unwrap();
            created =
                rig.create(machine(name, "pool")).await["metadata"]["creationTimestamp"].take();
        }
        rig.patch(
            "Machine",
            "marked",
            json!({"metadata": {"annotations": {"trueup.dev/delete-machine": ""}}}),
        )
        .await;
        for ready in ["middle", "marked"] {
            rig.set_ready("Machine", ready, true).await;
        }
        let _operator = rig.run(controller()).await;
        let mut set = machine_set("pool", 3);
        set["spec"]["deletePolicy"] = policy.into();
        rig.create(set).await;
        rig.until_status("MachineSet", "pool", json!({"replicas": 3})).await;
        assert_eq!(rig.names("Machine").await, ["middle", "new", "old"]);
        rig.scale("MachineSet", "pool", 1).await;
        rig.until_status("MachineSet", "pool", json!({"replicas": 1})).await;
        assert_eq!(rig.names("Machine").await, [survivor]);
    }
}

#[tokio::test]
async fn a_ready_machine_becomes_available_with_no_further_event() {
    let rig = Rig::new().await;
    let operator = rig.run(controller()).await;
    let mut set = machine_set("pool", 2);
    set["spec"]["minReadySeconds"] = 3600.into();
    rig.create(set).await;
    rig.until_status("MachineSet", "pool", json!({"replicas": 2})).await;
    for (name, ready_for) in rig.names("Machine").await.iter().zip([0, 3597]) {
        let since = (jiff::Timestamp::now() - Duration::from_secs(ready_for))
            .strftime("%FT%TZ")
            .to_string();
        rig.set_status("Machine", name, json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": since}]})).await;
    }
    rig.until_status("MachineSet", "pool", json!({"readyReplicas": 2, "availableReplicas": 1}))
        .await;
    operator
        .until_why("machineset", "pool", |report| {
            report.passes.last().unwrap().result.starts_with("requeue after 35")
        })
        .await;
}
