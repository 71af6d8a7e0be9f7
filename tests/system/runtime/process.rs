//! The user's own tasks, metrics, checks and routes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use trueup::{
    Manager, ManagerError,
    http::{Request, Response},
    prometheus_client::{metrics::counter::Counter, registry::Registry},
};
use trueup_tests::{Operator, Rig};

use super::Findings;

#[tokio::test]
async fn tasks_run_on_every_replica_or_on_the_leader_and_end_before_the_handover() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let replica = |name: &'static str| {
        let (all, leader) = (findings.clone(), findings.clone());
        Operator::build(rig.proxy.config(), rig.candidate_settings(), |manager| {
            let everywhere = async move |_| {
                all.note(format!("{name} runs"));
                std::future::pending().await
            };
            let client = manager.client();
            let namespace = rig.namespace.clone();
            let leading = async move |stop: trueup::Stop| {
                leader.note(format!("{name} leads"));
                stop.await;
                let map = serde_json::from_value(serde_json::json!({"metadata": {"name": name}}))?;
                let maps = kube::Api::<k8s_openapi::api::core::v1::ConfigMap>::namespaced(
                    client, &namespace,
                );
                maps.create(&Default::default(), &map).await?;
                leader.note(format!("{name} is done"));
                Ok(())
            };
            manager
                .task("everywhere", everywhere)
                .leader_task("leading", leading)
                .task("short", async |_| Ok(()))
        })
    };
    let a = replica("a");
    findings.until("a leads").await;
    let _b = replica("b");
    findings.until("b runs").await;
    a.stop().await;
    findings.until("b leads").await;
    assert_eq!(findings.all(), ["a runs", "a leads", "b runs", "a is done", "b leads"]);
    assert_eq!(rig.names("ConfigMap").await, ["a"]);
}

#[tokio::test]
async fn a_tasks_error_or_panic_stops_the_manager_and_is_named() {
    let rig = Rig::new().await;
    for (panics, expected) in [(false, "no disk"), (true, "panicked: no disk")] {
        let task = async move |_| if panics { panic!("no disk") } else { Err("no disk".into()) };
        let mut operator = Operator::build(rig.proxy.config(), rig.settings(), |manager| {
            manager.task("sweeper", task)
        });
        let Err(ManagerError::Task { name, source, .. }) = operator.ended().await else { panic!() };
        assert_eq!([name, source.to_string()], ["sweeper", expected]);
    }
}

#[tokio::test]
async fn metrics_checks_and_routes_join_the_managers_ports() {
    let (rig, is_up) = (Rig::new().await, Arc::new(AtomicBool::new(false)));
    let (mut registry, orders) = (Registry::default(), Counter::<u64>::default());
    registry.register("shop_orders", "Orders taken", orders.clone());
    let seen = is_up.clone();
    let check = move || {
        std::future::ready(seen.load(Ordering::Relaxed).then_some(()).ok_or("it is down".into()))
    };
    let echo = async |request: Request<Vec<u8>>| {
        Response::new(format!("{} {}", request.uri(), request.body().len()))
    };
    let operator = Operator::build(rig.proxy.config(), rig.settings(), |manager| {
        let manager = manager.metrics(registry).ready_when("database", check).route("/shop/", echo);
        manager.route("/shop/broken", async |_| -> Response<String> { panic!("a bug") })
    });
    operator.until_readiness(503, "database: it is down").await;
    is_up.store(true, Ordering::Relaxed);
    operator.until_ready().await;

    orders.inc_by(3);
    assert_eq!(operator.metric("shop_orders_total").await, 3.0);
    for usual in [
        "resident_memory_bytes",
        "virtual_memory_bytes",
        "open_fds",
        "max_fds",
        "start_time_seconds",
        "cpu_seconds_total",
    ] {
        assert!(operator.metric(&format!("process_{usual}")).await > 0.0, "{usual}");
    }
    assert_eq!(operator.scrape().await.matches("# EOF").count(), 1);

    let status = async |path, bytes| operator.post(path, "x".repeat(bytes)).await.unwrap().0;
    assert_eq!(
        [
            status("/shop/broken", 0).await,
            status("/shop/", (1 << 20) + 1).await,
            status("/other", 0).await
        ],
        [500, 413, 404]
    );
    assert_eq!(operator.post("/shop/a?b", "abc".into()).await, Some((200, "/shop/a?b 3".into())));
}

#[tokio::test]
async fn a_route_that_could_never_be_reached_is_refused_at_start() {
    let rig = Rig::new().await;
    for paths in [&["/metrics"][..], &["shop"], &["/a", "/a"]] {
        let add = |manager: Manager, path: &&str| manager.route(path, async |_| Response::new(""));
        let mut operator = Operator::build(rig.proxy.config(), rig.settings(), |manager| {
            paths.iter().fold(manager, add)
        });
        let error = operator.ended().await.unwrap_err().to_string();
        assert!(error.contains(paths[0]), "{error}");
    }
}

#[tokio::test]
async fn the_scaffolds_dashboard_and_alerts_name_only_metrics_that_are_served() {
    let rig = Rig::new().await;
    let mut settings = rig.settings();
    settings.leader_election = Some(trueup::LeaderElection::new("metrics"));
    let controller = trueup_controllers::pod_set::controller();
    let operator =
        trueup_tests::Operator::build(rig.proxy.config(), settings, |it| it.controller(controller));
    operator.until_ready().await;
    let queries = concat!(
        include_str!("../../../crates/trueup-cli/templates/dashboard.json.j2"),
        include_str!("../../../crates/trueup-cli/templates/monitoring.yaml.j2"),
    );
    let before = queries.match_indices("{job=").map(|(at, _)| &queries[..at]);
    let names = Vec::from_iter(before.filter_map(|text| text.rsplit('(').next()));
    assert_eq!(names.len(), 13);
    let has_all = |served: &String| names.iter().all(|name| served.contains(&format!("\n{name}")));
    trueup_testkit::eventually(|| operator.scrape(), has_all).await.unwrap();
}
