//! Leader election.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use trueup::{Manager, ManagerError};
use trueup_controllers::pod_set::controller;
use trueup_testkit::{Fault, Match, Proxy};
use trueup_tests::{Endpoint, Operator, Rig};

use crate::pod_set;

/// A lease that no test outlasts.
const LONG: u64 = 3600;

fn candidate(rig: &Rig, proxy: &Proxy, lease_seconds: u64) -> Operator {
    let mut settings = rig.candidate_settings();
    let election = settings.leader_election.as_mut().unwrap();
    election.lease_duration = Duration::from_secs(lease_seconds);
    election.renew_deadline = election.lease_duration * 2 / 3;
    settings.shutdown_timeout = Duration::from_secs(1);
    Operator::start(proxy.config(), settings, [controller()])
}

async fn until_leading(operator: &Operator) {
    operator.until_metric("leader_election_master_status", |leading| leading == 1.0).await;
}

#[tokio::test]
async fn a_standby_is_ready_without_watching_and_takes_over_at_once_after_a_clean_stop() {
    let rig = Rig::new().await;
    let (leader, second) = (candidate(&rig, &rig.proxy, LONG), rig.plane.proxy().await.unwrap());
    until_leading(&leader).await;
    let standby = candidate(&rig, &second, LONG);
    second.until_forwarded(Match::get("leases"), 2).await.unwrap();
    standby.until_ready().await;
    assert_eq!(
        second.count(
            Match::any().when(|request| !["", "leases"].contains(&request.resource.as_str()))
        ),
        0
    );
    assert_eq!(standby.metric("trueup_store_staleness_seconds").await, 0.0);

    // As when its last renewal lands after the release has read the Lease.
    let is_release = |request: &trueup_testkit::Request| {
        let lease = serde_json::from_slice::<Value>(&request.body).unwrap();
        lease["spec"]["holderIdentity"].as_str().is_none_or(str::is_empty)
    };
    let conflict = Match::writes().resource("leases").when(is_release).first(1);
    let conflict = rig.proxy.inject(conflict, Fault::Status(409));
    leader.stop().await;
    assert_eq!(conflict.hits(), 1);
    rig.create(pod_set("web", 1)).await;
    rig.until_status("PodSet", "web", json!({"replicas": 1})).await;
    let lease = rig.get("Lease", "leader").await;
    assert_eq!(
        (&lease["spec"]["leaseTransitions"], &lease["spec"]["leaseDurationSeconds"]),
        (&json!(1), &json!(LONG))
    );
}

#[tokio::test]
async fn a_leader_that_cannot_renew_starts_no_write_after_the_takeover() {
    let rig = Rig::new().await;
    let (pods, second) = (rig.ledger("Pod").await, rig.plane.proxy().await.unwrap());
    let leader = candidate(&rig, &rig.proxy, 6);
    until_leading(&leader).await;
    let _standby = candidate(&rig, &second, 6);
    let _slow =
        rig.proxy.inject(Match::create("pods"), Fault::DelayReply(Duration::from_millis(700)));
    rig.create(pod_set("web", 200)).await;
    pods.until(|counts| counts.created > 0).await.unwrap();
    let _blocked = rig.proxy.inject(Match::any().resource("leases"), Fault::Block);

    leader.until_metric("leader_election_master_status", |leading| leading == 0.0).await;
    assert!(pods.sync().await.unwrap().created < 200);
    rig.until_status("PodSet", "web", json!({"replicas": 200})).await;
    let takeover = second.requests(Match::update("leases"))[0].at;
    assert!(rig.proxy.requests(Match::writes()).iter().all(|write| write.at < takeover));
    let counts = pods.sync().await.unwrap();
    assert_eq!((counts.created, counts.peak), (200, 200));
}

#[tokio::test]
async fn stuck_writes_starve_no_renewal_and_keep_the_lease_from_being_released() {
    let rig = Rig::new().await;
    let leader = candidate(&rig, &rig.proxy, LONG);
    let stuck = rig.proxy.inject(Match::create("pods"), Fault::HoldRequest);
    for n in 0..20 {
        rig.create(pod_set(&format!("set-{n}"), 5)).await;
    }
    stuck.until_hits(16).await.unwrap();
    let renewals = rig.proxy.count(Match::update("leases"));
    rig.proxy.until_forwarded(Match::update("leases"), renewals + 3).await.unwrap();
    leader.stop().await;
    assert_ne!(rig.get("Lease", "leader").await["spec"]["holderIdentity"], Value::Null);
}

#[tokio::test]
async fn client_go_and_trueup_respect_each_others_lease() {
    let rig = Rig::new().await;
    let leader = candidate(&rig, &rig.proxy, LONG);
    until_leading(&leader).await;
    let ours = rig.get("Lease", "leader").await["spec"]["holderIdentity"].take();

    let theirs = rig.plane.proxy().await.unwrap();
    let mut command =
        rig.plane.controller_manager(theirs.kubeconfig(), &["ttl-controller"]).unwrap();
    command.args([
        "--leader-elect=true",
        "--leader-elect-resource-name=leader",
        "--leader-elect-retry-period=200ms",
    ]);
    command.args(["--leader-elect-lease-duration=5s", "--leader-elect-renew-deadline=4s"]);
    let mut process = trueup_testkit::Process::spawn(
        command.arg(format!("--leader-elect-resource-namespace={}", rig.namespace)),
    )
    .unwrap();
    theirs.until_forwarded(Match::get("leases"), 3).await.unwrap();
    assert_eq!(theirs.count(Match::update("leases")), 0);
    leader.stop().await;
    rig.until("Lease", "leader", |lease| {
        lease["spec"]["holderIdentity"].is_string() && lease["spec"]["holderIdentity"] != ours
    })
    .await;

    let (looks, standby) =
        (rig.proxy.count(Match::get("leases")), candidate(&rig, &rig.proxy, LONG));
    rig.proxy.until_forwarded(Match::get("leases"), looks + 3).await.unwrap();
    assert_eq!(standby.metric("leader_election_master_status").await, 0.0);
    process.kill();
    until_leading(&standby).await;
}

#[tokio::test]
async fn a_leader_that_loses_the_lease_keeps_its_stores_and_its_tasks_and_stands_again() {
    /// Says when it is dropped.
    struct Life(&'static str, mpsc::UnboundedSender<String>);

    impl Drop for Life {
        fn drop(&mut self) {
            _ = self.1.send(format!("{} ends", self.0));
        }
    }

    let rig = Rig::new().await;
    let (mut settings, (sender, mut said)) = (rig.candidate_settings(), mpsc::unbounded_channel());
    let election = settings.leader_election.as_mut().unwrap();
    (election.lease_duration, election.renew_deadline) =
        (Duration::from_secs(5), Duration::from_secs(4));
    let task = |name| {
        let sender = sender.clone();
        move |_| async move {
            _ = sender.send(format!("{name} starts"));
            let _life = Life(name, sender);
            std::future::pending().await
        }
    };
    let leader = Operator::build(rig.proxy.config(), settings, |manager| {
        manager
            .controller(controller())
            .task("server", task("server"))
            .leader_task("job", task("job"))
    });
    rig.create(pod_set("web", 2)).await;
    rig.until_status("PodSet", "web", json!({"replicas": 2})).await;

    let outage = rig.proxy.inject(Match::any().resource("leases"), Fault::Block);
    leader.until_readiness(503, "Lease leader").await;
    let writes = || rig.proxy.count(Match::writes().when(|write| write.resource != "leases"));
    let before = writes();
    rig.scale("PodSet", "web", 3).await;
    assert_eq!(leader.metric("trueup_store_objects").await, 3.0);
    assert_eq!(writes(), before);

    outage.remove();
    rig.until_status("PodSet", "web", json!({"replicas": 3})).await;
    assert_eq!(rig.proxy.count(Match::create("pods")), 3);
    for line in ["server starts", "job starts", "job ends", "job starts"] {
        assert_eq!(said.recv().await.unwrap(), line);
    }
    leader.stop().await;
}

#[tokio::test]
async fn a_new_process_waits_for_a_server_that_is_away_but_not_with_wrong_credentials() {
    let rig = Rig::new().await;
    for fault in [Fault::Status(503), Fault::Cut] {
        let outage = rig.proxy.inject(Match::any(), fault);
        let operator = Operator::start(rig.proxy.config(), rig.settings(), [controller()]);
        operator.until_readiness(503, "cannot reach the API server").await;
        outage.remove();
        operator.until_ready().await;
    }

    for (held, awaited) in [(Match::any(), "the API server"), (Match::get("leases"), "the Lease")] {
        let silence = rig.proxy.inject(held, Fault::HoldRequest);
        let operator = candidate(&rig, &rig.proxy, LONG);
        silence.until_hits(1).await.unwrap();
        let (status, said) = operator.probe("/readyz").await.unwrap();
        assert!(status == 503 && said.contains(awaited), "{status}: {said}");
        operator.stop().await;
        silence.remove();
    }

    let closed = format!("https://{}", Endpoint::unused().metrics());
    let away = kube::Config::new(closed.parse().unwrap());
    Operator::start(away, rig.settings(), [controller()])
        .until_readiness(503, "Connection refused")
        .await;

    let (mut wrong_token, mut wrong_name) = (rig.plane.config(), rig.plane.config());
    wrong_token.auth_info.token = Some("wrong".into());
    wrong_name.tls_server_name = Some("wrong.example".into());
    let mut wrong_path = rig.plane.config();
    wrong_path.cluster_url = format!("{}wrong", wrong_path.cluster_url).parse().unwrap();
    for (config, complaint) in
        [(wrong_token, "(401)"), (wrong_name, "certificate"), (wrong_path, "(404)")]
    {
        let error = Manager::new(config).unwrap().run().await.unwrap_err();
        assert!(
            matches!(&error, ManagerError::Unreachable { reason, .. } if reason.contains(complaint)),
            "{error}"
        );
    }
}
