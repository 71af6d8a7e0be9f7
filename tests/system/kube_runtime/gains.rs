//! What a kube-rs operator gains, with its reconciler unchanged.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Pod, Secret, ServiceAccount},
    rbac::v1::ClusterRole,
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, Patch},
};
use serde_json::{from_value, json};
use tokio::sync::mpsc;
use trueup::{Manager, ShardBy};
use trueup_kube::{Controller, WatchStreamExt, controller::Action, reflector, watcher};
use trueup_testkit::{Fault, Match};
use trueup_tests::Rig;

use super::{connect, connect_with};
use crate::{LAG, pod_set};

#[expect(dead_code, reason = "the test is the program's main")]
#[path = "../../../examples/kube_rs_podset.rs"]
mod example;

async fn idle<K>(_: Arc<K>, _: Arc<()>) -> Result<Action, Infallible> {
    Ok(Action::await_change())
}

#[test]
fn the_example_is_the_peers_pod_set_but_for_ten_lines() {
    let ours = include_str!("../../../examples/kube_rs_podset.rs");
    let theirs = include_str!("../../../bench/peers/kube-rs/src/pod_set.rs");
    assert!(ours.contains(&theirs[theirs.find("pub async fn run").unwrap()..]));
    let known = BTreeSet::from_iter(theirs.lines());
    assert!(ours.lines().filter(|line| !known.contains(line)).count() <= 10);
}

#[tokio::test]
async fn the_example_makes_200_pods_for_200_under_lag_lost_replies_and_late_commits() {
    for fault in [None, Some(Fault::LoseReply), Some(Fault::CommitLate(Duration::from_secs(1)))] {
        let rig = Rig::new().await;
        let (pods, (client, operator)) = (rig.ledger("Pod").await, connect(&rig));
        rig.proxy.delay_events("pods", LAG);
        let _fault = fault.map(|fault| rig.proxy.inject(Match::create("pods").every(7), fault));
        tokio::spawn(example::run(client, Default::default()));
        let template = json!({"spec": trueup_tests::pod("", json!({}))["spec"]});
        for set in 0..20 {
            let mut set = pod_set(&format!("set-{set}"), 10);
            set["spec"]["template"] = template.clone();
            rig.create(set).await;
        }
        for set in 0..20 {
            rig.until_status("PodSet", &format!("set-{set}"), json!({"replicas": 10})).await;
        }
        operator.until_rest().await;
        assert_eq!(pods.sync().await.unwrap().created, 200, "{fault:?}");
        let report = operator.why("podset", "set-0").await.unwrap();
        let mut causes = report.passes.iter().flat_map(|pass| &pass.causes);
        assert!(causes.any(|cause| cause.to_string().starts_with("Pod ")), "{report:?}");
    }
}

#[tokio::test]
async fn a_store_shows_each_write_when_it_returns_however_far_the_watch_lags() {
    let rig = Rig::new().await;
    rig.proxy.hold_events("configmaps");
    let (client, _operator) = connect(&rig);
    let (maps, (store, writer)) =
        (Api::<ConfigMap>::namespaced(client, &rig.namespace), reflector::store());
    tokio::spawn(
        watcher(maps.clone(), watcher::Config::default().labels("in=yes"))
            .reflect(writer)
            .for_each(async |_| {}),
    );
    store.wait_until_ready().await.unwrap();

    let map = from_value(json!({"metadata": {"name": "a", "labels": {"in": "yes"}}})).unwrap();
    let created = maps.create(&Default::default(), &map).await.unwrap();
    assert_eq!(store.state(), [Arc::new(created)]);
    for (value, held) in [("no", 0), ("yes", 1)] {
        let patch = Patch::Merge(json!({"metadata": {"labels": {"in": value}}}));
        maps.patch("a", &Default::default(), &patch).await.unwrap();
        assert_eq!(store.len(), held);
    }
    maps.delete("a", &Default::default()).await.unwrap();
    assert!(store.is_empty());
}

#[tokio::test]
async fn a_store_that_another_branch_of_the_writers_task_feeds_shows_each_write_too() {
    let rig = Rig::new().await;
    let (client, _operator) = connect(&rig);
    let (maps, (store, writer)) =
        (Api::<ConfigMap>::namespaced(client, &rig.namespace), reflector::store());
    let feed = watcher(maps.clone(), Default::default()).reflect(writer).for_each(async |_| {});
    let work = async {
        store.wait_until_ready().await.unwrap();
        for count in 1..=20 {
            let map = from_value(json!({"metadata": {"name": count.to_string()}})).unwrap();
            maps.create(&Default::default(), &map).await.unwrap();
            assert_eq!(store.len(), count);
        }
    };
    tokio::select! {
        biased;
        () = work => {}
        () = feed => unreachable!(),
    }
}

#[tokio::test]
async fn a_stream_that_writes_or_that_nobody_polls_holds_up_no_write_for_ever() {
    let rig = Rig::new().await;
    let (client, _operator) = connect(&rig);
    let maps = Api::<ConfigMap>::namespaced(client, &rig.namespace);
    let create = |name: &str| {
        let (maps, map) = (maps.clone(), from_value(json!({"metadata": {"name": name}})).unwrap());
        async move { maps.create(&Default::default(), &map).await.unwrap() }
    };
    let mut events = watcher(maps.clone(), Default::default()).boxed();
    events.next().await.unwrap().unwrap();
    create("on-the-streams-task").await;
    tokio::spawn(create("on-another")).await.unwrap();
    let names = events
        .applied_objects()
        .map(|map| map.unwrap().name_any())
        .filter(|name| std::future::ready(name.starts_with("on-")));
    assert_eq!(names.take(2).collect::<Vec<_>>().await, ["on-the-streams-task", "on-another"]);
}

#[tokio::test]
async fn a_slow_stream_holds_up_writes_only_for_a_while() {
    let rig = Rig::new().await;
    let (client, _operator) = connect(&rig);
    for name in 0..100 {
        rig.create(json!({"kind": "ConfigMap", "metadata": {"name": name.to_string()}})).await;
    }
    let (maps, (sender, mut taken)) =
        (Api::<ConfigMap>::namespaced(client, &rig.namespace), mpsc::unbounded_channel());
    let slowly = move |_| {
        _ = sender.send(());
        tokio::time::sleep(Duration::from_secs(1))
    };
    tokio::spawn(watcher(maps.clone(), Default::default()).for_each(slowly));
    taken.recv().await;
    maps.delete("0", &Default::default()).await.unwrap();
    assert!(taken.len() < 90);
}

#[tokio::test]
async fn only_the_leader_or_the_roots_shard_reconciles_and_its_successor_does_after_it() {
    for shard_by in [None, Some(ShardBy::Namespace)] {
        let (rig, (sender, mut reconciled)) = (Rig::new().await, mpsc::unbounded_channel());
        let mut replicas = Vec::from_iter((0..2).map(|replica| {
            let mut settings = rig.candidate_settings();
            settings.shard_by = shard_by;
            let ((client, operator), sender) =
                (connect_with(rig.proxy.config(), settings), sender.clone());
            let secrets = Api::<Secret>::namespaced(client.clone(), &rig.namespace);
            let reconcile = move |_: Arc<ServiceAccount>, secrets: Arc<Api<Secret>>| {
                let (sender, secret) =
                    (sender.clone(), from_value(json!({"metadata": {"generateName": "made-"}})));
                async move {
                    _ = sender.send((
                        replica,
                        secrets.create(&Default::default(), &secret.unwrap()).await.is_ok(),
                    ));
                    Ok::<_, Infallible>(Action::await_change())
                }
            };
            let controller =
                Controller::new(Api::all(client), watcher::Config::default().labels("role=root"));
            tokio::spawn(
                controller
                    .run(reconcile, |_, _, _| unreachable!(), Arc::new(secrets))
                    .for_each(async |_| {}),
            );
            operator
        }));
        for replica in &replicas {
            replica.until_ready().await;
            replica
                .until_metric("trueup_shard_buckets", |held| shard_by.is_none() || held == 512.0)
                .await;
        }
        rig.create(json!({"kind": "ServiceAccount", "metadata": {"name": "a", "labels": {"role": "root"}}})).await;
        let (first, has_written) = reconciled.recv().await.unwrap();
        replicas.remove(first).stop().await;
        assert_eq!((has_written, reconciled.recv().await), (true, Some((1 - first, true))));
        assert_eq!(rig.names("Secret").await.len(), 2);
    }
}

#[tokio::test]
async fn its_rules_cover_what_it_watches_and_declares_and_a_stream_has_none() {
    let rig = Rig::new().await;
    let (client, _operator) = connect(&rig);
    let controller =
        Controller::<ServiceAccount>::new(Api::all(client.clone()), Default::default())
            .owns(Api::<Pod>::all(client.clone()), Default::default())
            .declare(|it| it.writes::<Pod>(&["delete"]));
    let rules = controller.rules(&Default::default()).unwrap().cluster;
    let verbs = |resource: &str| {
        rules
            .iter()
            .find(|rule| rule.resources == Some(vec![resource.into()]))
            .unwrap()
            .verbs
            .join(" ")
    };
    assert_eq!(
        [verbs("pods"), verbs("serviceaccounts")],
        ["delete get list watch", "get list watch"]
    );
    let secrets = watcher(Api::<Secret>::all(client), Default::default()).touched_objects();
    assert!(controller.owns_stream(secrets).rules(&Default::default()).is_err());
}

#[tokio::test]
async fn a_controller_that_cannot_start_stops_the_manager_and_another_client_panics() {
    let rig = Rig::new().await;
    let run = |client, labels| {
        let controller =
            Controller::<Pod>::new(Api::all(client), watcher::Config::default().labels(labels));
        controller.run(idle, |_, _, _| unreachable!(), Arc::new(())).for_each(async |_| {})
    };
    let manager = Manager::new(rig.proxy.config()).unwrap();
    let invalid = run(manager.client(), "a b");
    let error = manager.run_until(invalid).await.unwrap_err().to_string();
    assert!(error.contains("a watcher of Pod: invalid label selector"), "{error}");

    let panic = tokio::spawn(run(rig.proxy.client(), "")).await.unwrap_err().to_string();
    assert!(panic.contains("Manager::client()"), "{panic}");
}

#[tokio::test]
async fn a_shutdown_during_the_first_lists_waits_for_none_and_starts_nothing() {
    let rig = Rig::new().await;
    let (client, operator) = connect(&rig);
    rig.create(json!({"kind": "ServiceAccount", "metadata": {"name": "a"}})).await;
    let _held = rig.proxy.inject(Match::list("secrets"), Fault::HoldRequest);
    let (stop, stopped) = tokio::sync::oneshot::channel();
    let results = Controller::<ServiceAccount>::new(Api::all(client.clone()), Default::default())
        .owns(Api::<Secret>::all(client), Default::default())
        .graceful_shutdown_on(async { stopped.await.unwrap() })
        .run(idle, |_, _, _| unreachable!(), Arc::new(()));
    let results = tokio::spawn(results.count());
    operator.until_metric("controller_runtime_active_workers", |workers| workers > 0.0).await;
    stop.send(()).unwrap();
    let ended = tokio::time::timeout(Duration::from_secs(20), results).await;
    assert_eq!(ended.unwrap().unwrap(), 0);
}

#[tokio::test]
async fn the_managers_namespaces_narrow_a_dynamic_kind_too_unless_it_has_none() {
    let (rig, other) = (Rig::new().await, Rig::new().await);
    let (client, _operator) = connect(&rig);
    let marked = json!({"name": rig.namespace, "labels": {"of": rig.namespace}});
    for rig in [&other, &rig] {
        rig.create(json!({"kind": "ConfigMap", "metadata": marked})).await;
    }
    rig.create(json!({"kind": "ClusterRole", "metadata": marked})).await;
    for kind in [ApiResource::erase::<ConfigMap>(&()), ApiResource::erase::<ClusterRole>(&())] {
        let api = Api::<DynamicObject>::all_with(client.clone(), &kind);
        let config = watcher::Config::default().labels(&format!("of={}", rig.namespace));
        let controller = Controller::new_with(api, config, kind);
        let store = controller.store();
        let mut results = controller.run(idle, |_, _, _| unreachable!(), Arc::new(())).boxed();
        let (root, _) = results.next().await.unwrap().unwrap();
        assert!(store.len() == 1 && root.namespace.is_none_or(|it| it == rig.namespace));
    }
}

#[tokio::test]
async fn two_controllers_of_a_kind_need_names_only_if_one_marks_children_whichever_starts_first() {
    for marks in [[false, false], [true, false], [false, true]] {
        let rig = Rig::new().await;
        rig.create(json!({"kind": "ServiceAccount", "metadata": {"name": "a"}})).await;
        let manager = Manager::new(rig.proxy.config()).unwrap().settings(rig.settings());
        let [mut first, mut second] = marks.map(|marks| {
            Controller::<ServiceAccount>::new(Api::all(manager.client()), Default::default())
                .declare(move |it| match marks {
                    true => it.applies::<Secret>(),
                    false => it.reads(trueup::Source::<Secret>::on_demand()),
                })
                .run(idle, |_, _, _| unreachable!(), Arc::new(()))
                .boxed()
        });
        let ended =
            manager.run_until(async { _ = (first.next().await, second.next().await) }).await;
        let is_refused = ended.is_err_and(|error| error.to_string().contains("rename one"));
        assert_eq!(is_refused, marks.contains(&true), "{marks:?}");
    }
}
