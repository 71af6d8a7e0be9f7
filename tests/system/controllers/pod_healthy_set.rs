use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use trueup_controllers::pod_healthy_set::controller;
use trueup_testkit::{Fault, Match};
use trueup_tests::{Rig, pod, root};

use crate::{LAG, conflicts, writes};

fn all_pods() -> Value {
    root("PodHealthySet", "all", json!({"selector": {}}))
}

async fn create_pods(rig: &Rig, count: usize) {
    let create = async |n| drop(rig.create(pod(&format!("pod-{n}"), json!({}))).await);
    stream::iter(0..count).for_each_concurrent(8, create).await;
}

#[tokio::test]
async fn the_count_never_falls_while_the_roots_watch_lags() {
    let rig = Rig::new().await;
    create_pods(&rig, 20).await;
    rig.create(all_pods()).await;
    rig.proxy.delay_events("podhealthysets", LAG);
    let (sets, operator) = (rig.ledger("PodHealthySet").await, rig.run(controller()).await);
    let mut ticks = tokio::time::interval(Duration::from_millis(50));
    for n in 0..20 {
        ticks.tick().await;
        rig.set_ready("Pod", &format!("pod-{n}"), true).await;
    }
    rig.until_status("PodHealthySet", "all", json!({"totalPods": 20, "readyPods": 20})).await;
    operator.until_rest().await;

    sets.sync().await.unwrap();
    let counts = Vec::from_iter(
        sets.history().iter().filter_map(|entry| entry.object.data["status"]["readyPods"].as_u64()),
    );
    assert!(counts.is_sorted_by(|a, b| a < b), "{counts:?}");
    assert_eq!((conflicts(&rig), writes(&rig)), (0, counts.len()));
}

#[tokio::test]
async fn a_relist_never_shows_half_done_and_wakes_nobody_for_unchanged_pods() {
    let rig = Rig::new().await;
    create_pods(&rig, 1200).await;
    rig.create(all_pods()).await;
    let operator = rig.run(controller()).await;
    rig.until_status("PodHealthySet", "all", json!({"totalPods": 1200, "readyPods": 0})).await;
    rig.until_watching("pods", 1).await;

    let [second, third] = [1, 2]
        .map(|page| rig.proxy.inject(Match::list("pods").continued().nth(page), Fault::HoldReply));
    rig.proxy.expire_watches("pods");
    for page in [second, third] {
        page.until_hits(1).await.unwrap();
        operator.poke(&rig, "PodHealthySet", "all").await;
        page.remove();
    }
    operator.until_metric("trueup_relists_total", |relists| relists == 1.0).await;
    operator.until_rest().await;
    assert_eq!((writes(&rig), operator.passes().await), (1, 3));
}

#[tokio::test]
async fn a_relist_that_bears_on_every_selector_keeps_a_few_causes_and_counts_the_rest() {
    let (rig, names) = (Rig::new().await, ["a", "b", "c"]);
    let operator = rig.run(controller()).await;
    for name in names {
        let expression = json!({"key": "app", "operator": "NotIn", "values": [name]});
        let spec = json!({"selector": {"matchExpressions": [expression]}});
        rig.create(root("PodHealthySet", name, spec)).await;
        rig.until_status("PodHealthySet", name, json!({"totalPods": 0})).await;
    }
    rig.until_watching("pods", 1).await;
    operator.until_rest().await;

    rig.proxy.hold_events("pods");
    create_pods(&rig, 100).await;
    rig.proxy.expire_watches("pods");
    for name in names {
        rig.until_status("PodHealthySet", name, json!({"totalPods": 100})).await;
        let report =
            operator.until_why("podhealthyset", name, |report| report.passes.len() == 2).await;
        assert_eq!((report.passes[1].causes.len(), report.passes[1].omitted_causes), (32, 68));
    }
}

#[tokio::test]
async fn a_deleted_root_frees_its_tallies() {
    let rig = Rig::new().await;
    let operator = rig.run(controller()).await;
    rig.create(all_pods()).await;
    rig.until_status("PodHealthySet", "all", json!({"totalPods": 0, "readyPods": 0})).await;
    assert_eq!(operator.metric("trueup_standing_reads").await, 2.0);
    rig.delete("PodHealthySet", "all").await;
    operator.until_metric("trueup_standing_reads", |reads| reads == 0.0).await;
}

#[tokio::test]
async fn a_pod_that_has_ended_is_not_ready_whatever_its_condition_says() {
    let rig = Rig::new().await;
    create_pods(&rig, 2).await;
    let _operator = rig.run(controller()).await;
    rig.create(all_pods()).await;
    for name in ["pod-0", "pod-1"] {
        rig.set_ready("Pod", name, true).await;
    }
    rig.until_status("PodHealthySet", "all", json!({"totalPods": 2, "readyPods": 2})).await;
    for (name, phase, ready) in [("pod-0", "Failed", 1), ("pod-1", "Succeeded", 0)] {
        rig.set_status("Pod", name, json!({"phase": phase})).await;
        let counts = json!({"totalPods": 2, "readyPods": ready});
        let set = rig.until_status("PodHealthySet", "all", counts).await;
        assert_eq!(trueup_tests::condition(&set, "Ready")["status"], "False");
    }
}
