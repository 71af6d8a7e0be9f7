//! Plain kube-rs controllers as the subject.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::PolicyRule};
use kube::{
    Api, Client, CustomResourceExt, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller,
        controller::Action,
        events::{Event, EventType, Recorder},
        watcher,
    },
};
use serde_json::json;
use trueup_controllers::pod_set::PodSet;
use trueup_sim::{Check, Sim, apply, delete};

use crate::database::{Database, config_map, fails, orders, pod_set};

#[path = "../../bench/peers/kube-rs/src/pod_set.rs"]
mod obvious;

#[test]
fn the_obvious_pod_set_makes_too_many_pods() {
    let web = |replicas: u8| {
        let template = json!({"spec": {"containers": [{"name": "main", "image": "busybox"}]}});
        pod_set("web", json!({"replicas": replicas, "template": template}))
    };
    let sim = Sim::kube(|client| obvious::run(client, Default::default()))
        .crd(PodSet::crd())
        .step(apply(web(3)))
        .step(apply(web(1)))
        .seeds(1_000);
    let failure = fails(
        sim,
        Check::Surplus,
        &["pods of PodSet web", "is one too many", "Replay: TRUEUP_SEED="],
    );
    assert!(failure.faults().len() <= 3, "{failure}");
}

async fn sound(client: Client, config: watcher::Config) {
    let reconcile = |root: Arc<Database>, client: Arc<Client>| async move {
        let mut child = config_map(&root.name_any(), root.spec.size);
        child["metadata"]["ownerReferences"] = json!([root.controller_owner_ref(&())]);
        let maps = Api::<ConfigMap>::default_namespaced(Client::clone(&client));
        maps.patch(&root.name_any(), &PatchParams::apply("operator").force(), &Patch::Apply(child))
            .await?;
        let (reason, action) = ("Applied".into(), "Reconcile".into());
        let event = Event { type_: EventType::Normal, reason, note: None, action, secondary: None };
        Recorder::new(Client::clone(&client), "operator".into())
            .publish(&event, &root.object_ref(&()))
            .await?;
        Ok::<_, kube::Error>(Action::requeue(Duration::from_secs(300)))
    };
    Controller::new(Api::all(client.clone()), config.clone())
        .owns(Api::<ConfigMap>::all(client.clone()), config)
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(60)), Arc::new(client))
        .for_each(async |_| {})
        .await;
}

fn sound_sim(config: watcher::Config) -> Sim {
    Sim::kube(move |client| sound(client, config.clone()))
        .crd(Database::crd())
        .given(Database::new("stock", orders(1).spec))
        .given(Database::new("users", orders(1).spec))
        .step(apply(orders(1)))
        .step(delete(config_map("orders", "")))
        .step(apply(orders(2)))
        .eventually("the child follows", |world| {
            world.live::<ConfigMap>()[0].data.as_ref().unwrap()["value"] == "2"
        })
}

#[test]
fn a_sound_controller_raises_no_alarm_with_lists_or_with_streams() {
    sound_sim(watcher::Config::default()).run();
    sound_sim(watcher::Config::default().streaming_lists()).seeds(20).run();
}

#[test]
fn it_is_held_to_the_rights_that_the_test_gives_it() {
    let granted = |verbs: &[&str]| {
        let rule: PolicyRule =
            serde_json::from_value(json!({"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}))
                .unwrap();
        sound_sim(watcher::Config::default()).rights([rule]).seeds(1)
    };
    fails(
        granted(&["list", "watch", "patch"]),
        Check::Rights,
        &["needs the right to create configmaps"],
    );
    granted(&["list", "watch", "patch", "create"]).run();
}

#[test]
fn one_that_never_waits_is_stopped() {
    let spinning = Sim::kube(async |_| {
        loop {
            tokio::task::yield_now().await;
        }
    });
    fails(spinning, Check::Quiet, &["without ever waiting"]);
    let polling = Sim::kube(async |client: Client| {
        loop {
            _ = Api::<ConfigMap>::default_namespaced(client.clone()).get("absent").await;
        }
    });
    fails(polling, Check::Quiet, &["without a pause, such as `get configmaps/absent`"]);
}

#[test]
fn one_that_ends_or_opens_a_socket_fails() {
    fails(
        Sim::kube(async |_| Err::<(), _>("no licence")),
        Check::Panics,
        &["ends with no fault", "no licence"],
    );
    fails(
        Sim::kube(|_| tokio::net::TcpListener::bind("127.0.0.1:0")),
        Check::Panics,
        &["IO is disabled"],
    );
}
