//! Processes that are killed or frozen at the worst moment.

use serde_json::json;
use trueup_testkit::{Fault, Match, eventually};
use trueup_tests::{Rig, root};

use crate::{operate, operate_in};

/// Kills the operator once the server has taken its `k`th write from now, and starts another.
async fn kill_at(
    rig: &Rig,
    controller: &str,
    k: usize,
    change: impl Future,
) -> trueup_testkit::Process {
    let (mut doomed, endpoint) = operate_in(rig, controller).await;
    endpoint.until_rest().await;
    let kth = rig.proxy.inject(Match::writes().nth(k), Fault::HoldReply);
    change.await;
    kth.until_hits(1).await.unwrap();
    doomed.kill();
    operate_in(rig, controller).await.0
}

#[tokio::test]
async fn a_kill_after_any_write_of_a_scale_up_leaves_five_pods() {
    for k in 1..=6 {
        let rig = Rig::new().await;
        let pods = rig.ledger("Pod").await;
        let _successor =
            kill_at(&rig, "podset", k, rig.create(root("PodSet", "web", json!({"replicas": 5}))))
                .await;
        rig.until_status("PodSet", "web", json!({"replicas": 5})).await;
        let counts = pods.sync().await.unwrap();
        assert_eq!((counts.created, counts.deleted), (5, 0), "write {k}");
    }
}

#[tokio::test]
async fn a_kill_after_any_write_of_a_swap_leaves_one_registry_pod_for_the_newest_content() {
    for k in 1..=3 {
        let rig = Rig::new().await;
        let pods = rig.ledger("Pod").await;
        rig.create(
            json!({"kind": "ConfigMap", "metadata": {"name": "content"}, "data": {"key": "old"}}),
        )
        .await;
        rig.create(root(
            "CatalogSource",
            "shop",
            json!({"configMap": "content", "image": "registry"}),
        ))
        .await;
        let first = operate_in(&rig, "catalogsource").await;
        let old = rig
            .until("CatalogSource", "shop", |catalog| catalog["status"]["registryPod"].is_string())
            .await;
        drop(first);

        let swap = rig.patch("ConfigMap", "content", json!({"data": {"key": "new"}}));
        let _successor = kill_at(&rig, "catalogsource", k, swap).await;
        let new = rig
            .until("CatalogSource", "shop", |new| {
                new["status"]["configMapHash"] != old["status"]["configMapHash"]
            })
            .await;
        assert_eq!(
            json!(rig.names("Pod").await),
            json!([new["status"]["registryPod"]]),
            "write {k}"
        );
        assert_eq!(pods.sync().await.unwrap().created, 2, "write {k}");
    }
}

#[tokio::test]
async fn creates_that_outlive_their_process_make_no_surplus() {
    let rig = Rig::new().await;
    let (pods, (mut doomed, _)) = (rig.ledger("Pod").await, operate_in(&rig, "podset").await);
    let sent = std::sync::atomic::AtomicUsize::new(0);
    let fourth_batch = Match::create("pods")
        .when(move |_| (7..15).contains(&sent.fetch_add(1, std::sync::atomic::Ordering::Relaxed)));
    let in_flight = rig.proxy.inject(fourth_batch, Fault::HoldRequest);
    rig.create(root("PodSet", "web", json!({"replicas": 30}))).await;
    in_flight.until_hits(8).await.unwrap();
    doomed.kill();

    let _successor = operate_in(&rig, "podset").await;
    rig.until_status("PodSet", "web", json!({"replicas": 30})).await;
    in_flight.remove();
    rig.proxy.until_forwarded(Match::create("pods"), 38).await.unwrap();
    assert_eq!(pods.sync().await.unwrap().created, 30);
}

#[tokio::test]
async fn a_leader_that_wakes_after_its_lease_writes_nothing_and_stands_by() {
    let rig = Rig::new().await;
    let (pods, second) = (rig.ledger("Pod").await, rig.plane.proxy().await.unwrap());
    let flags = [
        ["--controllers", "podset", "--namespace", &rig.namespace],
        [
            "--leader-elect",
            "--leader-election-namespace",
            &rig.namespace,
            "--leader-elect-retry-period=500ms",
        ],
        ["--leader-elect-lease-duration", "6s", "--leader-elect-renew-deadline", "5s"],
    ];
    let (mut leader, endpoint) = operate(rig.proxy.kubeconfig(), flags.as_flattened()).await;
    endpoint.until_metric("leader_election_master_status", |leading| leading == 1.0).await;
    let _standby = operate(second.kubeconfig(), flags.as_flattened()).await;
    let midway = rig.proxy.inject(Match::create("pods").nth(15), Fault::HoldReply);
    rig.create(root("PodSet", "web", json!({"replicas": 60}))).await;
    midway.until_hits(1).await.unwrap();
    leader.freeze();
    midway.remove();

    rig.until_status("PodSet", "web", json!({"replicas": 60})).await;
    let writes = rig.proxy.count(Match::writes().when(|write| write.resource != "leases"));
    leader.thaw();
    let stands_by = |output: &String| output.matches("waiting for the lease").count() >= 2;
    eventually(|| async { leader.output() }, stands_by).await.unwrap();
    assert_eq!(rig.proxy.count(Match::writes().when(|write| write.resource != "leases")), writes);
    assert_eq!(pods.sync().await.unwrap().created, 60);
}
