use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep_until};
use trueup_controllers::pod_set::controller;
use trueup_testkit::{Fault, Match, PodState, eventually};
use trueup_tests::{Rig, condition, root};

use crate::{LAG, conflicts, pod_set, reads, writes};

#[tokio::test]
async fn twenty_sets_take_exactly_the_writes_needed_at_any_lag() {
    for lag in [Duration::ZERO, Duration::from_millis(200), LAG] {
        let rig = Rig::new().await;
        rig.proxy.delay_events("pods", lag);
        let (pods, operator) = (rig.ledger("Pod").await, rig.run(controller()).await);
        let (names, lists) = (Vec::from_iter((0..20).map(|n| format!("set-{n}"))), reads(&rig));
        join_all(names.iter().map(|name| rig.create(pod_set(name, 10)))).await;
        for name in &names {
            rig.until_status("PodSet", name, json!({"replicas": 10})).await;
            rig.scale("PodSet", name, 3).await;
        }
        for name in &names {
            rig.until_status("PodSet", name, json!({"replicas": 3})).await;
        }
        pods.sync().await.unwrap();
        // This pod's event comes after all others, so the operator has seen them once it holds it.
        rig.create(crate::filler("last")).await;
        operator
            .until_metric(r#"trueup_store_objects{group="",version="v1",resource="pods""#, |pods| {
                pods == 61.0
            })
            .await;
        operator.until_rest().await;

        let counts = pods.sync().await.unwrap();
        assert_eq!((counts.created - 1, counts.deleted), (200, 140), "{lag:?}");
        assert_eq!(
            (writes(&rig), reads(&rig) - lists, conflicts(&rig)),
            (200 + 140 + 40, 0, 0),
            "{lag:?}"
        );
        assert_eq!(operator.passes().await, 40);
    }
}

#[tokio::test]
async fn without_any_pod_event_the_status_is_right_at_once_and_stays_so_past_every_timeout() {
    let rig = Rig::new().await;
    rig.proxy.hold_events("pods");
    let pods = rig.ledger("Pod").await;
    let second = Duration::from_secs(1);
    let operator = rig
        .run_with([controller()], |settings| {
            (settings.watch_timeout, settings.max_backoff) = (second, second)
        })
        .await;
    rig.create(pod_set("web", 3)).await;
    rig.until_status("PodSet", "web", json!({"replicas": 3})).await;
    eventually(|| async { rig.proxy.count(Match::watch("pods")) }, |watches| *watches >= 3)
        .await
        .unwrap();
    operator.poke(&rig, "PodSet", "web").await;
    assert_eq!(pods.sync().await.unwrap().created, 3);

    for replicas in [1, 4] {
        rig.scale("PodSet", "web", replicas).await;
        let set = rig.until_status("PodSet", "web", json!({"replicas": replicas})).await;
        assert_eq!(set["status"]["podNames"], json!(rig.names("Pod").await));
    }
    let counts = pods.sync().await.unwrap();
    assert_eq!((counts.created, counts.deleted), (6, 2));
}

#[tokio::test]
async fn a_root_that_is_edited_under_lag_gets_no_surplus_and_deletes_each_pod_once_by_uid() {
    let rig = Rig::new().await;
    rig.proxy.delay_events("pods", Duration::from_secs(5));
    let (pods, operator) = (rig.ledger("Pod").await, rig.run(controller()).await);
    rig.create(pod_set("web", 10)).await;
    let work = async {
        rig.until_status("PodSet", "web", json!({"replicas": 10})).await;
        operator.until_metric("trueup_unconfirmed_writes{group=\"\"", |writes| writes == 0.0).await;
        assert_eq!(pods.sync().await.unwrap().deleted, 0);
        rig.scale("PodSet", "web", 3).await;
        rig.until_status("PodSet", "web", json!({"replicas": 3})).await;
        let passes = operator.passes().await;
        operator
            .until_metric("controller_runtime_reconcile_total", |now| now as usize > passes + 5)
            .await;
    };
    rig.poking("PodSet", "web", Duration::from_millis(100), work).await;

    assert_eq!(pods.sync().await.unwrap().created, 10);
    let deletes = rig.proxy.requests(Match::delete("pods"));
    assert_eq!(deletes.len(), 7);
    assert!(deletes.iter().all(|delete| delete.json()["preconditions"]["uid"].is_string()));
}

#[tokio::test]
async fn a_pass_runs_only_when_something_that_it_read_has_changed() {
    let rig = Rig::new().await;
    let operator = rig.run(controller()).await;
    rig.create(pod_set("web", 5)).await;
    rig.until_status("PodSet", "web", json!({"replicas": 5})).await;
    operator.until_rest().await;
    assert_eq!(operator.passes().await, 1);

    let names = rig.names("Pod").await;
    for name in names.iter().cycle().take(200) {
        rig.poke("Pod", name).await;
    }
    rig.set_ready("Pod", &names[0], true).await;
    rig.until_status("PodSet", "web", json!({"readyReplicas": 1})).await;
    operator.until_rest().await;

    let report = operator.why("podset", "web").await.unwrap();
    assert_eq!((report.passes.len(), report.absorbed_events), (2, 200));
    let cause = format!(
        "Pod {}/{} changed by tester: status.conditions[type=Ready].status",
        rig.namespace, names[0]
    );
    assert_eq!(Vec::from_iter(report.passes[1].causes.iter().map(ToString::to_string)), [cause]);
    assert_eq!(report.passes[1].writes, ["patch podsets/web/status: 200 OK"]);
}

#[tokio::test]
async fn scale_down_takes_the_least_useful_pods_first() {
    let rig = Rig::new().await;
    let (nodes, _operator) = (rig.nodes(PodState::Unscheduled).await, rig.run(controller()).await);
    rig.create(pod_set("web", 5)).await;
    rig.until_status("PodSet", "web", json!({"replicas": 5})).await;
    let mut names = rig.names("Pod").await;
    names.reverse();
    let cheap =
        json!({"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-5"}}});
    rig.patch("Pod", &names[3], cheap).await;
    for (name, state) in names[1..].iter().zip([
        PodState::Pending,
        PodState::Running,
        PodState::Ready,
        PodState::Ready,
    ]) {
        nodes
            .set(&serde_json::from_value(rig.get("Pod", name).await).unwrap(), state)
            .await
            .unwrap();
    }
    rig.until_status("PodSet", "web", json!({"readyReplicas": 2})).await;

    for replicas in (1..5).rev() {
        rig.scale("PodSet", "web", replicas).await;
        rig.until_status("PodSet", "web", json!({"replicas": replicas})).await;
    }
    assert_eq!(
        Vec::from_iter(
            rig.proxy.requests(Match::delete("pods")).into_iter().map(|delete| delete.name)
        ),
        names[..4]
    );
}

#[tokio::test]
async fn a_terminating_pod_is_replaced_at_once_and_from_the_current_template() {
    let rig = Rig::new().await;
    let (nodes, _operator) = (rig.nodes(PodState::Ready).await, rig.run(controller()).await);
    nodes.hold_deletions();
    let template = |image: &str| {
        let container =
            json!({"name": "main", "image": image, "resources": {"limits": {"cpu": 1}}});
        json!({"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}, "spec": {"containers": [container]}})
    };
    let name = format!("{}.x", "w".repeat(251));
    rig.create(root("PodSet", &name, json!({"template": template("old")}))).await;
    let set = rig.until_status("PodSet", &name, json!({"readyReplicas": 1})).await;
    let old = set["status"]["podNames"][0].as_str().unwrap();
    rig.patch("PodSet", &name, json!({"spec": {"template": template("new")}})).await;
    rig.until_status("PodSet", &name, json!({"podNames": [old]})).await;

    rig.delete("Pod", old).await;
    let set = rig
        .until("PodSet", &name, |set| {
            set["status"]["podNames"][0].as_str().is_some_and(|new| new != old)
        })
        .await;
    let new = rig.get("Pod", set["status"]["podNames"][0].as_str().unwrap()).await;
    assert_eq!(
        [
            &new["spec"]["containers"][0]["image"],
            &new["metadata"]["labels"]["a"],
            &new["metadata"]["annotations"]["c"]
        ],
        ["new", "b", "d"]
    );
    let selected =
        kube::api::ListParams::default().labels(set["status"]["selector"].as_str().unwrap());
    assert_eq!(rig.api("Pod").list(&selected).await.unwrap().items.len(), 2);
}

#[tokio::test]
async fn a_scale_up_stops_at_the_batch_in_which_the_roots_deletion_is_seen() {
    let rig = Rig::new().await;
    let operator = rig.run(controller()).await;
    let first = rig.proxy.inject(Match::create("pods").first(1), Fault::HoldReply);
    rig.create(pod_set("web", 100)).await;
    first.until_hits(1).await.unwrap();
    rig.delete("PodSet", "web").await;
    operator.until_metric(r#"trueup_store_objects{group="trueup.dev""#, |sets| sets == 0.0).await;
    first.remove();
    operator.until_idle().await;
    assert_eq!(rig.proxy.count(Match::create("pods")), 1);
}

/// The two share one test because each must watch for a whole minute.
#[tokio::test]
async fn neither_a_full_quota_nor_failing_pods_cause_a_storm() {
    tokio::join!(a_full_quota(), failing_pods());
}

async fn a_full_quota() {
    let rig = Rig::new().await;
    rig.limit_pods(5, 0).await;
    let default = trueup::Settings::default().max_backoff;
    let (pods, operator) = (
        rig.ledger("Pod").await,
        rig.run_with([controller()], |settings| settings.max_backoff = default).await,
    );
    rig.create(pod_set("web", 500)).await;
    sleep_until(Instant::now() + Duration::from_secs(60)).await;

    let refusals =
        rig.proxy.count(Match::create("pods").when(|request| request.server_status == Some(403)));
    assert!((1..30).contains(&refusals), "{refusals}");
    assert_eq!(pods.sync().await.unwrap().created, 5);
    let set = rig.until_status("PodSet", "web", json!({"replicas": 5})).await;
    assert!(
        condition(&set, "Reconciled")["message"].as_str().unwrap().contains("exceeded quota"),
        "{set}"
    );
    assert!(
        rig.list("Event")
            .await
            .iter()
            .any(|event| event["message"].as_str().unwrap().contains("exceeded quota"))
    );

    rig.delete("ResourceQuota", "pods").await;
    _ = eventually(|| rig.try_create(trueup_tests::pod("trial", json!({})), true), Result::is_ok)
        .await
        .unwrap();
    rig.poke("PodSet", "web").await;
    let set = rig.until_status("PodSet", "web", json!({"replicas": 500})).await;
    operator.until_idle().await;
    assert_eq!(
        (pods.sync().await.unwrap().created, condition(&set, "Reconciled")["status"].as_str()),
        (500, Some("True"))
    );
}

async fn failing_pods() {
    let rig = Rig::new().await;
    let (_nodes, pods, _operator) =
        (rig.nodes(PodState::Failed).await, rig.ledger("Pod").await, rig.run(controller()).await);
    rig.create(pod_set("web", 8)).await;
    sleep_until(Instant::now() + Duration::from_secs(60)).await;

    let counts = pods.sync().await.unwrap();
    assert!((3..=15).contains(&counts.created) && counts.live <= 6, "{counts:?}");
    rig.until("PodSet", "web", |set| condition(set, "Ready")["reason"] == "ReplicasFailing").await;
}
