//! Writes whose outcome is unknown.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::Patch;
use serde_json::{Value, from_value, json};
use trueup::{Action, Context, Controller, Error, Source};
use trueup_controllers::pod_set::{PodSet, controller};
use trueup_testkit::{Fault, Match, eventually};
use trueup_tests::{Rig, pod};

use super::{Cx, Puppet, generated_pod};
use crate::{LAG, examples::quickstart, pod_set};

const SOON: Duration = Duration::from_millis(300);
const FAULTS: [Fault; 4] =
    [Fault::LoseReply, Fault::CommitLate(SOON), Fault::TimeOut, Fault::Block];

fn impatient(settings: &mut trueup::Settings) {
    settings.write_timeout = Duration::from_secs(2);
}

/// Waits until every request that the proxy will let through has been answered by the server.
async fn until_all_landed(rig: &Rig) {
    let late = || async {
        rig.proxy.count(Match::writes().when(|write| {
            matches!(write.fault, Some(Fault::CommitLate(_))) && write.server_status.is_none()
        }))
    };
    eventually(late, |late| *late == 0).await.unwrap();
}

#[tokio::test]
async fn twenty_sets_get_two_hundred_pods_when_every_seventh_create_goes_wrong() {
    for fault in [None, Some(Fault::LoseReply), Some(Fault::CommitLate(SOON))] {
        for controller in [controller, quickstart::controller] {
            let rig = Rig::new().await;
            rig.proxy.delay_events("pods", LAG);
            let rule = fault.map(|fault| rig.proxy.inject(Match::create("pods").every(7), fault));
            let (pods, operator) = (rig.ledger("Pod").await, rig.run(controller()).await);
            let names = Vec::from_iter((0..20).map(|n| format!("set-{n}")));
            join_all(names.iter().map(|name| rig.create(pod_set(name, 10)))).await;
            for name in &names {
                rig.until("PodSet", name, |set| set["status"]["replicas"] == 10).await;
            }
            until_all_landed(&rig).await;
            operator.until_rest().await;
            let counts = pods.sync().await.unwrap();
            assert_eq!((counts.created, counts.deleted), (200, 0), "{fault:?}");
            assert!(rule.is_none_or(|rule| rule.hits() >= 28));
        }
    }
}

#[tokio::test]
async fn a_create_a_delete_and_a_status_each_take_effect_once_with_no_nudge() {
    let check = async |fault: Fault| {
        let rig = Rig::new().await;
        rig.proxy.hold_events("pods");
        let writes = [Match::create("pods"), Match::delete("pods"), Match::patch("podsets/status")];
        let rules = writes.map(|write| rig.proxy.inject(write.first(1), fault));
        let (pods, operator) =
            (rig.ledger("Pod").await, rig.run_with([quickstart::controller()], impatient).await);
        rig.create(pod_set("web", 1)).await;
        for replicas in [1, 0] {
            rig.scale("PodSet", "web", replicas).await;
            rig.until("PodSet", "web", |set| set["status"]["replicas"] == replicas).await;
            until_all_landed(&rig).await;
        }
        operator.until_idle().await;
        let counts = pods.sync().await.unwrap();
        assert_eq!(
            (counts.created, counts.deleted, rules.map(|rule| rule.hits())),
            (1, 1, [1, 1, 1]),
            "{fault:?}"
        );
        assert_eq!(operator.metric(r#"trueup_doubts_total{outcome="settled"}"#).await, 3.0);
    };
    join_all(FAULTS.map(check)).await;
}

#[tokio::test]
async fn a_name_in_doubt_is_reused_so_a_very_late_create_makes_no_twin() {
    let rig = Rig::new().await;
    rig.proxy.hold_events("pods");
    let late =
        rig.proxy.inject(Match::create("pods"), Fault::CommitLate(Duration::from_secs(3600)));
    let (pods, operator) = (rig.ledger("Pod").await, rig.run(quickstart::controller()).await);
    rig.create(pod_set("web", 2)).await;
    operator
        .until_metric(r#"trueup_doubts_total{outcome="unsettled"}"#, |doubts| doubts >= 2.0)
        .await;
    late.remove();
    rig.until("PodSet", "web", |set| set["status"]["replicas"] == 2).await;
    until_all_landed(&rig).await;
    assert_eq!(pods.sync().await.unwrap().created, 2);
}

#[tokio::test]
async fn a_taken_slot_that_cannot_be_read_is_not_skipped() {
    let rig = Rig::new().await;
    rig.proxy.hold_events("pods");
    let (pods, operator) = (rig.ledger("Pod").await, rig.run(controller()).await);
    let _lost = rig.proxy.inject(Match::create("pods").first(1), Fault::LoseReply);
    let _unread = [Match::get("pods"), Match::list("pods")]
        .map(|read| rig.proxy.inject(read.first(1), Fault::Cut));
    rig.create(pod_set("web", 1)).await;
    rig.until_status("PodSet", "web", json!({"replicas": 1})).await;
    operator.until_idle().await;
    assert_eq!(pods.sync().await.unwrap().created, 1);
}

#[tokio::test]
async fn a_slot_in_doubt_is_filled_before_a_lower_one_that_came_free() {
    let rig = Rig::new().await;
    let (pods, operator) = (rig.ledger("Pod").await, rig.run(controller()).await);
    rig.create(pod_set("web", 1)).await;
    rig.until_status("PodSet", "web", json!({"replicas": 1})).await;
    let first = rig.names("Pod").await.remove(0);
    rig.patch("Pod", &first, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    let late =
        rig.proxy.inject(Match::create("pods"), Fault::CommitLate(Duration::from_secs(3600)));
    rig.delete("Pod", &first).await;
    let unsettled = r#"trueup_doubts_total{outcome="unsettled"}"#;
    operator.until_metric(unsettled, |doubts| doubts >= 1.0).await;
    rig.patch("Pod", &first, json!({"metadata": {"finalizers": null}})).await;
    operator.until_metric(r#"trueup_store_objects{group="""#, |pods| pods == 0.0).await;
    let before = operator.metric(unsettled).await;
    operator.until_metric(unsettled, |doubts| doubts >= before + 2.0).await;

    late.remove();
    until_all_landed(&rig).await;
    assert_eq!(pods.sync().await.unwrap().created, 2);
}

#[tokio::test]
async fn a_pod_that_is_deleted_while_its_create_is_in_doubt_is_replaced() {
    let rig = Rig::new().await;
    rig.proxy.hold_events("pods");
    let _operator = rig.run(quickstart::controller()).await;
    let _lost = rig.proxy.inject(Match::create("pods").first(1), Fault::LoseReply);
    let look = rig.proxy.inject(Match::get("pods").first(1), Fault::HoldRequest);
    rig.create(pod_set("web", 1)).await;
    look.until_hits(1).await.unwrap();
    let name = rig.names("Pod").await.remove(0);
    rig.patch("Pod", &name, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    rig.delete("Pod", &name).await;
    look.remove();
    rig.until_status("PodSet", "web", json!({"replicas": 1})).await;
}

#[tokio::test]
async fn the_sight_of_a_first_attempt_that_was_deleted_does_not_settle_its_resend() {
    let rig = Rig::new().await;
    let mut puppet = Puppet::start(&rig, |controller| controller.reads(Source::<Pod>::all())).await;
    let pass = puppet.pass().await;
    let uids = |cx: &Cx| Vec::from_iter(cx.owned::<Pod>().unwrap().iter().map(|pod| pod.uid()));
    let resend = rig.proxy.inject(Match::create("pods").nth(2), Fault::HoldRequest);
    let _lost = rig.proxy.inject(Match::create("pods").first(1), Fault::LoseReply);
    let _unread = rig.proxy.inject(Match::get("pods"), Fault::Cut);
    assert!(uids(&pass.cx).is_empty());

    // The test makes the second pod itself. To the operator it is the re-send's.
    let (created, second) = tokio::join!(pass.cx.create_owned(generated_pod()), async {
        resend.until_hits(1).await.unwrap();
        eventually(|| async { uids(&pass.cx) }, |uids| uids.len() == 1).await.unwrap();
        rig.proxy.hold_events("pods");
        let mut first = rig.list("Pod").await.remove(0);
        rig.delete("Pod", first["metadata"]["name"].as_str().unwrap()).await;
        (first["kind"], first["metadata"]["resourceVersion"]) = ("Pod".into(), Value::Null);
        let second = rig.create(first).await;
        resend.remove();
        second
    });
    assert!(matches!(created, Err(Error::InDoubt { .. })));
    drop(pass);
    assert_eq!(json!(uids(&puppet.pass().await.cx)), json!([second["metadata"]["uid"]]));
}

#[tokio::test]
async fn a_create_that_filled_the_quota_is_a_success_though_its_resend_is_refused() {
    let rig = Rig::new().await;
    rig.limit_pods(1, 0).await;
    let mut puppet = Puppet::start(&rig, |controller| controller).await;
    let pass = puppet.pass().await;
    let _lost = rig.proxy.inject(Match::create("pods").first(1), Fault::LoseReply);
    let create = async |name: &str| {
        pass.cx.create_owned::<Pod>(from_value(pod(name, json!({}))).unwrap()).await
    };
    assert!(create("fits").await.unwrap().metadata.uid.is_some());
    assert_eq!(create("does-not").await.unwrap_err().code(), Some(403));
    assert_eq!(
        Vec::from_iter(
            rig.proxy
                .requests(Match::create("pods"))
                .iter()
                .map(|create| create.server_status.unwrap())
        ),
        [201, 403, 403]
    );
}

#[tokio::test]
async fn a_write_that_is_unsafe_to_repeat_is_sent_once_and_the_store_learns_its_fate() {
    let rig = Rig::new().await;
    rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"owner": "them"}}))
        .await;
    rig.proxy.hold_events("configmaps");
    let mut puppet =
        Puppet::start(&rig, |controller| controller.reads(Source::<ConfigMap>::all())).await;
    let pass = puppet.pass().await;
    let (maps, _lost) =
        (pass.cx.api::<ConfigMap>(), rig.proxy.inject(Match::writes().first(2), Fault::LoseReply));

    let result =
        maps.patch("a", &Default::default(), &Patch::Merge(json!({"data": {"key": "b"}}))).await;
    assert!(matches!(result.map_err(Error::from), Err(Error::InDoubt { .. })));
    assert_eq!(rig.proxy.count(Match::writes()), 1);
    assert_eq!(pass.cx.get::<ConfigMap>("a").unwrap().unwrap().data.as_ref().unwrap()["key"], "b");

    // The lost reply was a refusal, and someone else's object must not pass for ours.
    let ours = from_value(json!({"metadata": {"name": "a"}, "data": {"owner": "us"}})).unwrap();
    assert_eq!(
        Error::from(maps.create(&Default::default(), &ours).await.unwrap_err()).code(),
        Some(409)
    );
}

#[tokio::test]
async fn a_create_that_carries_a_version_is_refused_once_and_is_no_doubt() {
    let rig = Rig::new().await;
    let mut puppet = Puppet::start(&rig, |controller| controller).await;
    let clone = from_value(json!({"metadata": {"name": "a", "resourceVersion": "5"}})).unwrap();
    let error = puppet.pass().await.cx.create_owned::<ConfigMap>(clone).await.unwrap_err();
    assert_eq!((error.code(), rig.proxy.count(Match::writes())), (Some(400), 1), "{error}");
}

fn finalizing() -> Controller {
    Controller::new(async |_: Arc<PodSet>, cx: Context<PodSet>| {
        _ = cx.finalizer("example.com/ours", async { Ok::<_, Error>(()) }).await?;
        Ok::<_, Error>(Action::await_change())
    })
}

#[tokio::test]
async fn a_finalizer_in_doubt_is_added_once_and_removed_once() {
    let check = async |fault: Fault| {
        let rig = Rig::new().await;
        let (sets, operator) =
            (rig.ledger("PodSet").await, rig.run_with([finalizing()], impatient).await);
        let _adding = rig.proxy.inject(Match::patch("podsets").first(1), fault);
        rig.create(pod_set("web", 0)).await;
        rig.until("PodSet", "web", |set| {
            set["metadata"]["finalizers"] == json!(["example.com/ours"])
        })
        .await;
        operator.until_idle().await;
        let removing = rig.proxy.inject(Match::patch("podsets").first(1), fault);
        rig.delete("PodSet", "web").await;
        rig.until("PodSet", "web", Value::is_null).await;
        operator.until_metric("trueup_store_objects", |objects| objects == 0.0).await;
        until_all_landed(&rig).await;
        let counts = sets.sync().await.unwrap();
        assert_eq!(
            (counts.created, counts.modified, counts.deleted, removing.hits()),
            (1, 2, 1, 1),
            "{fault:?}"
        );
    };
    join_all(FAULTS.map(check)).await;
}

#[tokio::test]
async fn another_clients_finalizer_is_neither_lost_nor_brought_back() {
    let rig = Rig::new().await;
    let _operator = rig.run(finalizing()).await;
    let adding = rig.proxy.inject(Match::patch("podsets").first(1), Fault::HoldRequest);
    rig.create(pod_set("web", 0)).await;
    adding.until_hits(1).await.unwrap();
    rig.patch("PodSet", "web", json!({"metadata": {"finalizers": ["example.com/theirs"]}})).await;
    adding.remove();
    rig.until("PodSet", "web", |set| {
        set["metadata"]["finalizers"] == json!(["example.com/theirs", "example.com/ours"])
    })
    .await;

    let removing = rig.proxy.inject(Match::patch("podsets").first(1), Fault::HoldRequest);
    rig.delete("PodSet", "web").await;
    removing.until_hits(1).await.unwrap();
    rig.patch("PodSet", "web", json!({"metadata": {"finalizers": ["example.com/ours"]}})).await;
    removing.remove();
    rig.until("PodSet", "web", Value::is_null).await;
}
