//! Members that are down, or are removed in mid-write.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use serde_json::{Value, json};
use trueup::{Controller, Error, Source};
use trueup_testkit::{Fault, Match, eventually};
use trueup_tests::Rig;

use super::{
    Cx, Puppet,
    clusters::{five_pods, pair, synced},
    generated_pod, root, roots,
};
use crate::examples::config_sync;

#[tokio::test]
async fn a_member_that_is_removed_with_a_create_in_doubt_gets_no_twin_when_it_is_back() {
    // The create has landed, or lands only after the new store has been listed.
    for fault in [Fault::HoldReply, Fault::HoldRequest] {
        let (home, member) = pair().await;
        let mut puppet =
            Puppet::start(&home, |controller| controller.reads(Source::<Pod>::all().in_members()))
                .await;
        let (handle, pods) = (puppet.operator.handle.clone(), member.ledger("Pod").await);
        handle.add_cluster("edge", member.proxy.config()).unwrap();
        puppet.operator.until_all_ready().await;
        member.proxy.hold_events("pods");

        let (pass, held) =
            (puppet.pass().await, member.proxy.inject(Match::create("pods").first(1), fault));
        let edge = pass.cx.cluster("edge").unwrap();
        let remove = async {
            held.until_hits(1).await.unwrap();
            handle.remove_cluster("edge");
        };
        let (created, ()) = tokio::join!(edge.create_owned(generated_pod()), remove);
        assert!(matches!(created, Err(Error::InDoubt { .. })), "{created:?}");
        assert!(matches!(edge.owned::<Pod>(), Err(Error::Unavailable { .. })));
        assert!(!puppet.operator.scrape().await.contains("edge"));

        handle.add_cluster("edge", member.proxy.config()).unwrap();
        puppet.operator.until_all_ready().await;
        held.remove();
        pods.until(|counts| counts.created == 1).await.unwrap();
        drop(pass);
        let pass = puppet.pass().await;
        let edge = pass.cx.cluster("edge").unwrap();
        if edge.owned::<Pod>().unwrap().is_empty() {
            assert_eq!(fault, Fault::HoldRequest);
            edge.create_owned(generated_pod()).await.unwrap();
        }
        assert_eq!(
            (edge.owned::<Pod>().unwrap().len(), pods.sync().await.unwrap().created),
            (1, 1)
        );
    }
}

#[tokio::test]
async fn a_black_hole_holds_no_worker_fails_only_its_own_passes_and_is_caught_up_with() {
    let (home, dark) = pair().await;
    let lit = Rig::new().await;
    let pods_there = |_: Arc<ServiceAccount>, cx: Cx| async move {
        five_pods(cx.cluster(cx.key().name())?).await
    };
    let source = Source::<Pod>::all().namespaces([&home.namespace]).in_members();
    let controller = Controller::with_roots(roots(), pods_there).reads(source);
    let operator = home.run_with([controller], |settings| settings.concurrency = 1).await;
    operator.handle.add_cluster("dark", dark.proxy.config()).unwrap();
    operator.handle.add_cluster("lit", lit.proxy.config()).unwrap();
    operator.until_all_ready().await;
    let (dark_pods, lit_pods) = (dark.ledger("Pod").await, home.ledger("Pod").await);

    // With its probes still answered, only the stalled pass's worker can serve the other key.
    let writes = dark.proxy.inject(Match::writes(), Fault::Block);
    home.create(root("dark")).await;
    writes.until_hits(1).await.unwrap();
    home.create(root("lit")).await;
    lit_pods.until(|counts| counts.created == 5).await.unwrap();
    assert_eq!(writes.hits(), 1);

    let all = dark.proxy.inject(Match::any(), Fault::Block);
    operator.until_readiness(200, "cluster dark: no reply").await;
    let fails_at_once = |pass: &trueup::why::Pass| {
        pass.writes.is_empty() && pass.result.contains("cluster dark is unavailable")
    };
    operator
        .until_why("serviceaccount", "dark", |report| report.passes.iter().any(fails_at_once))
        .await;
    let up = async |name| operator.metric(&format!("trueup_cluster_up{{cluster={name:?}}}")).await;
    assert_eq!([up("dark").await, up("lit").await], [0.0, 1.0]);

    writes.remove();
    all.remove();
    dark_pods.until(|counts| counts.created == 5).await.unwrap();
    operator.until_rest().await;
    assert_eq!(dark_pods.sync().await.unwrap().created, 5);
}

#[tokio::test]
async fn a_member_that_is_down_stops_no_other_and_holds_a_deletion_until_it_is_removed() {
    let (home, member) = pair().await;
    let operator = home.run(config_sync::controller()).await;
    let down = member.plane.proxy().await.unwrap();
    down.inject(Match::any(), Fault::Cut);
    operator.handle.add_cluster("a-down", down.config()).unwrap();
    operator.handle.add_cluster("b-up", member.proxy.config()).unwrap();
    home.create(synced("app", "one")).await;
    member.until("ConfigMap", "app", Value::is_object).await;

    home.delete("ConfigMap", "app").await;
    member.until("ConfigMap", "app", Value::is_null).await;
    let passes = operator.passes().await;
    eventually(|| operator.passes(), |now| *now > passes + 1).await.unwrap();
    assert_eq!(home.get("ConfigMap", "app").await["data"], json!({"k": "one"}));
    operator.handle.remove_cluster("a-down");
    home.until("ConfigMap", "app", Value::is_null).await;
}

#[tokio::test]
async fn a_standby_neither_reads_nor_writes_a_member_and_starts_from_a_list() {
    let (home, member) = pair().await;
    let pods = member.ledger("Pod").await;
    let start = async |proxy: &trueup_testkit::Proxy| {
        let reconcile = |_: Arc<ServiceAccount>, cx| five_pods(cx);
        let controller =
            Controller::with_roots(roots().in_members(), reconcile).reads(Source::<Pod>::all());
        let mut election = trueup::LeaderElection::new("leader");
        (election.namespace, election.retry_period) =
            (Some(home.namespace.clone()), std::time::Duration::from_millis(200));
        let operator =
            home.run_with([controller], |settings| settings.leader_election = Some(election)).await;
        operator.handle.add_cluster("edge", proxy.config()).unwrap();
        operator
    };
    let (leader, second) = (start(&member.proxy).await, member.plane.proxy().await.unwrap());
    leader.until_metric("leader_election_master_status", |leads| leads == 1.0).await;
    let standby = start(&second).await;
    member.create(root("a")).await;
    pods.until(|counts| counts.created == 5).await.unwrap();
    assert_eq!(second.count(Match::any()), 0);

    leader.stop().await;
    member.create(root("b")).await;
    pods.until(|counts| counts.created >= 10).await.unwrap();
    standby.until_rest().await;
    assert_eq!(pods.sync().await.unwrap().created, 10);
}
