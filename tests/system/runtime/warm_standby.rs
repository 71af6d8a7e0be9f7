//! A standby that keeps its stores.

use futures::{StreamExt, stream};
use kube::api::DynamicObject;
use serde_json::json;
use trueup::{ClusterSecrets, Settings};
use trueup_controllers::pod_set::controller;
use trueup_testkit::{Fault, Match, Proxy, Request};
use trueup_tests::{Operator, Rig};

use super::{Findings, custom, root};
use crate::pod_set;

fn warm(rig: &Rig) -> Settings {
    let mut settings = rig.candidate_settings();
    settings.leader_election.as_mut().unwrap().warm_standby = true;
    settings
}

async fn leader(rig: &Rig) -> Operator {
    let leader = Operator::start(rig.proxy.config(), warm(rig), [controller()]);
    leader.until_metric("leader_election_master_status", |leading| leading == 1.0).await;
    leader
}

/// A leader, and behind `proxy` a standby whose stores are full.
async fn pair(rig: &Rig, proxy: &Proxy) -> (Operator, Operator) {
    let leader = leader(rig).await;
    let standby = Operator::start(proxy.config(), warm(rig), [controller()]);
    standby.until_ready().await;
    assert!(proxy.count(Match::list("pods")) > 0);
    (leader, standby)
}

#[tokio::test]
async fn a_standby_whose_watch_has_missed_the_leaders_creates_repeats_none() {
    let rig = Rig::new().await;
    let (pods, second) = (rig.ledger("Pod").await, rig.plane.proxy().await.unwrap());
    let (leader, standby) = pair(&rig, &second).await;
    second.hold_events("pods");
    rig.create(pod_set("web", 5)).await;
    rig.until_status("PodSet", "web", json!({"replicas": 5})).await;
    assert_eq!((standby.passes().await, second.count(Match::writes())), (0, 0));

    leader.stop().await;
    rig.scale("PodSet", "web", 6).await;
    rig.until_status("PodSet", "web", json!({"replicas": 6})).await;
    assert_eq!((second.count(Match::create("pods")), pods.sync().await.unwrap().created), (1, 6));
}

#[tokio::test]
async fn a_watch_that_passes_the_lists_version_spares_the_rest_of_the_list() {
    let rig = Rig::new().await;
    let second = rig.plane.proxy().await.unwrap();
    let create = |n| rig.create(crate::filler(&format!("pod-{n}")));
    stream::iter(0..501).map(create).buffered(8).count().await;
    let (leader, _standby) = pair(&rig, &second).await;
    let stuck = second.inject(Match::list("pods").continued(), Fault::Block);

    leader.stop().await;
    stuck.until_hits(1).await.unwrap();
    rig.create(pod_set("web", 1)).await;
    rig.poke("Pod", "pod-0").await;
    rig.until_status("PodSet", "web", json!({"replicas": 1})).await;
    assert_eq!(stuck.hits(), 1);
}

#[tokio::test]
async fn metadata_alone_proves_a_quiet_store_current_but_not_one_that_missed_a_deletion() {
    let is_whole = |list: &Request| !format!("{:?}", list.headers["accept"]).contains("Metadata");
    for misses in [false, true] {
        let rig = Rig::new().await;
        let second = rig.plane.proxy().await.unwrap();
        rig.create(pod_set("web", 2)).await;
        let leader = leader(&rig).await;
        rig.until_status("PodSet", "web", json!({"replicas": 2})).await;
        let standby = Operator::start(second.config(), warm(&rig), [controller()]);
        standby.until_ready().await;
        second.hold_events("pods");
        if misses {
            rig.scale("PodSet", "web", 1).await;
            rig.until_status("PodSet", "web", json!({"replicas": 1})).await;
        }

        leader.stop().await;
        rig.scale("PodSet", "web", 3).await;
        rig.until_status("PodSet", "web", json!({"replicas": 3})).await;
        assert_eq!(rig.names("Pod").await.len(), 3);
        assert_eq!(second.count(Match::list("pods").when(is_whole)), 1 + usize::from(misses));
    }
}

#[tokio::test]
async fn a_replica_whose_lists_keep_failing_after_a_takeover_is_not_ready() {
    let rig = Rig::new().await;
    let second = rig.plane.proxy().await.unwrap();
    let (leader, standby) = pair(&rig, &second).await;
    let failing = second.inject(Match::list("pods"), Fault::Status(500));
    leader.stop().await;
    standby.until_readiness(503, "Pod").await;
    failing.remove();
    standby.until_ready().await;
}

#[tokio::test]
async fn a_member_that_the_standby_had_yet_to_hear_of_is_never_left_out() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let (leader, second) = (leader(&rig).await, rig.plane.proxy().await.unwrap());
    let mut settings = warm(&rig);
    settings.cluster_secrets.insert(ClusterSecrets::new("member".parse().unwrap())).namespaces =
        vec![rig.namespace.clone()];
    let lister = findings.controller(|cx| Ok(format!("{:?}", cx.clusters()?)));
    let standby = Operator::start(second.config(), settings, [lister]);
    standby.until_ready().await;
    second.hold_events("secrets");
    let slow = second.inject(Match::list("secrets"), Fault::HoldRequest);
    let metadata = json!({"name": "edge-kubeconfig", "labels": {"member": ""}});
    rig.create(json!({"kind": "Secret", "metadata": metadata})).await;
    rig.create(root("root")).await;

    leader.stop().await;
    findings.until("is being listed").await;
    slow.remove();
    findings.until("/edge").await;
    assert!(!findings.all().contains(&"[]".into()));
}

#[tokio::test]
async fn a_kind_that_the_standby_found_absent_is_asked_for_again() {
    let (rig, (crd, source)) = (Rig::bare().await, custom("Monitor"));
    let (findings, bystander) = (Findings::default(), Findings::default());
    let (leader, second) = (leader(&rig).await, rig.plane.proxy().await.unwrap());
    let asker = findings.controller(|cx| Ok(cx.read::<DynamicObject>().is_served()?.to_string()));
    let other = bystander.controller(|_| Ok("ran".into())).name("bystander");
    let controllers = [asker.reads(source.optional()), other];
    let standby = Operator::start(second.config(), warm(&rig), controllers);
    standby.until_ready().await;
    let slow = second.inject(Match::list("monitors"), Fault::HoldRequest);
    rig.install(crd).await;
    rig.create(root("root")).await;

    leader.stop().await;
    bystander.until("ran").await;
    slow.remove();
    findings.until("true").await;
    assert_eq!(findings.all(), ["true"]);
}
