//! Several replicas at work at once.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, ServiceAccount};
use kube::Api;
use serde_json::{Value, json};
use trueup::{Action, Controller, Error, Manager, Settings, ShardBy, Source};
use trueup_controllers::pod_set::controller;
use trueup_testkit::{Fault, Match, Proxy, eventually};
use trueup_tests::{Operator, Rig, pod};

use super::{Cx, Findings, Puppet, names, root, roots};
use crate::pod_set;

const TABLE: &str = "trueup.dev/shards";

fn settings(rig: &Rig, by: Option<ShardBy>) -> Settings {
    let mut settings = rig.candidate_settings();
    settings.shard_by = by;
    settings
}

fn shard(rig: &Rig, proxy: &Proxy) -> Operator {
    Operator::start(proxy.config(), settings(rig, Some(ShardBy::Root)), [controller()])
}

async fn until_holding(operator: &Operator, buckets: usize) {
    operator.until_metric("trueup_shard_buckets", |held| held == buckets as f64).await;
}

async fn until_stored(operator: &Operator, resource: &str, objects: usize) {
    let series = format!(r#"trueup_store_objects{{group="",version="v1",resource="{resource}""#);
    operator.until_metric(&series, |stored| stored == objects as f64).await;
}

/// `set-0` to `set-11`, of two pods each.
async fn fill_sets(rig: &Rig) {
    for n in 0..12 {
        rig.create(pod_set(&format!("set-{n}"), 2)).await;
    }
    for n in 0..12 {
        rig.until_status("PodSet", &format!("set-{n}"), json!({"replicas": 2})).await;
    }
}

/// The hash, as the manual gives it.
fn bucket(namespace: &str, name: &str) -> u16 {
    let digest = <sha2::Sha256 as sha2::Digest>::digest(format!("{namespace}/{name}"));
    u16::from_be_bytes([digest[0], digest[1]]) % 1024
}

/// A name that the first of two shards keeps, or one that it gives to the second.
fn name_in_half(rig: &Rig, is_kept: bool) -> String {
    let mut names = (0..).map(|n| format!("web-{n}"));
    names.find(|name| (bucket(&rig.namespace, name) < 512) == is_kept).unwrap()
}

#[tokio::test]
async fn a_join_and_a_leave_move_the_roots_with_their_pods_and_write_none() {
    let rig = Rig::new().await;
    let (pods, second) = (rig.ledger("Pod").await, rig.plane.proxy().await.unwrap());
    let first = shard(&rig, &rig.proxy);
    fill_sets(&rig).await;
    until_holding(&first, 1024).await;

    let joiner = shard(&rig, &second);
    until_holding(&joiner, 512).await;
    let kept = (0..12).filter(|n| bucket(&rig.namespace, &format!("set-{n}")) < 512).count();
    until_stored(&first, "pods", 2 * kept).await;
    until_stored(&joiner, "pods", 24 - 2 * kept).await;
    joiner.until_metric("trueup_shard_assigned_buckets", |all| all == 1024.0).await;
    assert_eq!(joiner.metric("leader_election_master_status").await, 0.0);

    first.stop().await;
    until_stored(&joiner, "pods", 24).await;
    joiner.until_metric("leader_election_master_status", |leads| leads == 1.0).await;
    joiner.stop().await;
    let counts = pods.sync().await.unwrap();
    assert_eq!((counts.created, counts.deleted), (24, 0));
    assert_eq!(second.count(Match::writes().when(|write| write.resource != "leases")), 0);
    let lease = rig.get("Lease", "leader").await;
    assert_eq!(
        [&lease["spec"]["holderIdentity"], &lease["metadata"]["annotations"]],
        [&Value::Null; 2]
    );
}

#[tokio::test]
async fn a_bucket_waits_for_its_givers_write_and_no_other_waits_for_it() {
    let rig = Rig::new().await;
    let (pods, second) = (rig.ledger("Pod").await, rig.plane.proxy().await.unwrap());
    let (first, moving) = (shard(&rig, &rig.proxy), name_in_half(&rig, false));
    let stuck = rig.proxy.inject(Match::create("pods").nth(1), Fault::HoldRequest);
    rig.create(pod_set(&moving, 3)).await;
    stuck.until_hits(1).await.unwrap();

    let joiner = shard(&rig, &second);
    until_holding(&joiner, 511).await;
    let renewals = second.count(Match::patch("leases"));
    second.until_forwarded(Match::patch("leases"), renewals + 5).await.unwrap();
    assert_eq!(joiner.metric("trueup_shard_buckets").await, 511.0);
    stuck.remove();
    until_holding(&joiner, 512).await;
    joiner.until_why("podset", &moving, |report| !report.passes.is_empty()).await;
    assert_eq!(pods.sync().await.unwrap().created, 3);
    drop(first);
}

#[tokio::test]
async fn a_replica_serves_its_own_roots_while_it_lists_for_new_ones() {
    let rig = Rig::new().await;
    let (first, second) = (shard(&rig, &rig.proxy), rig.plane.proxy().await.unwrap());
    until_holding(&first, 1024).await;
    let leaver = shard(&rig, &second);
    let [own, new] = [true, false].map(|is_kept| name_in_half(&rig, is_kept));
    until_holding(&leaver, 512).await;
    for name in [&own, &new] {
        rig.create(pod_set(name, 1)).await;
        rig.until_status("PodSet", name, json!({"replicas": 1})).await;
    }

    let list = rig.proxy.inject(Match::list("pods"), Fault::HoldReply);
    leaver.stop().await;
    list.until_hits(1).await.unwrap();
    for name in [&new, &own] {
        rig.scale("PodSet", name, 2).await;
    }
    let pod = rig.until_status("PodSet", &own, json!({"replicas": 2})).await["status"]["podNames"]
        [0]
    .take();
    rig.set_ready("Pod", pod.as_str().unwrap(), true).await;
    rig.until_status("PodSet", &own, json!({"readyReplicas": 1})).await;
    assert_eq!(rig.names("Pod").await.len(), 3);
    list.remove();
    rig.until_status("PodSet", &new, json!({"replicas": 2})).await;
    assert_eq!(rig.names("Pod").await.len(), 4);
}

#[tokio::test]
async fn no_two_schemes_work_at_once_and_each_takes_over_from_the_last() {
    let rig = Rig::new().await;
    let pods = rig.ledger("Pod").await;
    let mut working = Operator::start(rig.proxy.config(), settings(&rig, None), [controller()]);
    rig.create(pod_set("web", 1)).await;
    rig.until_status("PodSet", "web", json!({"replicas": 1})).await;
    let mut proxies = Vec::new();
    for (replicas, by) in (2..).zip([Some(ShardBy::Root), Some(ShardBy::Namespace), None]) {
        let proxy = rig.plane.proxy().await.unwrap();
        let next = Operator::start(proxy.config(), settings(&rig, by), [controller()]);
        proxy.until_forwarded(Match::get("leases"), 3).await.unwrap();
        // Or a rolling update would never stop the old replicas.
        next.until_ready().await;
        assert_eq!(proxy.count(Match::writes()) + proxy.count(Match::list("pods")), 0, "{by:?}");
        std::mem::replace(&mut working, next).stop().await;
        rig.scale("PodSet", "web", replicas).await;
        rig.until_status("PodSet", "web", json!({"replicas": replicas})).await;
        proxies.push(proxy);
    }
    assert_eq!(pods.sync().await.unwrap().created, 4);
}

/// A Lease as format 1 has it, which every later release must join.
#[tokio::test]
async fn a_stored_lease_is_joined_and_its_dead_replica_replaced() {
    let rig = Rig::new().await;
    let table = r#"{"serial":4,"replicas":[
        {"id":"b2c4d6f8g0","host":"alive","seconds":3600,"buckets":[[0,511]]},
        {"id":"h1j3k5l7m9","host":"dead","seconds":1,"buckets":[[512,1023]]}]}"#;
    let annotations = json!({
        TABLE: table,
        "trueup.dev/heartbeat-b2c4d6f8g0": "41",
        "trueup.dev/heartbeat-h1j3k5l7m9": "7",
    });
    let spec = json!({"holderIdentity": "shards-v1-by-root", "leaseDurationSeconds": 3600});
    rig.create(json!({"kind": "Lease", "metadata": {"name": "leader", "annotations": annotations}, "spec": spec})).await;
    let joiner = shard(&rig, &rig.proxy);
    until_holding(&joiner, 512).await;
    let annotations = rig.get("Lease", "leader").await["metadata"]["annotations"].take();
    assert_eq!(annotations["trueup.dev/heartbeat-h1j3k5l7m9"], Value::Null);

    let theirs = name_in_half(&rig, true);
    let query = format!("/why?kind=podset&name={theirs}&namespace={}", rig.namespace);
    let answer = format!("{}/{theirs} is with the replica alive: ask that one", rig.namespace);
    assert_eq!(
        joiner.ask(&query).await.map(|(code, text)| (code, text.trim().to_owned())),
        Some((421, answer))
    );

    // At rest, each request is a heartbeat and leaves the table alone.
    let (requests, patches) = (Match::any().resource("leases"), Match::patch("leases"));
    let others =
        || rig.proxy.count(requests.clone().when(|it| it.verb != trueup_testkit::Verb::Patch));
    let before = others();
    rig.proxy.until_forwarded(patches.clone(), rig.proxy.count(patches) + 4).await.unwrap();
    assert_eq!(others(), before);
    assert_eq!(
        rig.get("Lease", "leader").await["metadata"]["annotations"][TABLE],
        annotations[TABLE]
    );
}

#[tokio::test]
async fn a_deleted_lease_stops_every_shard_and_holds_off_their_successors() {
    let rig = Rig::new().await;
    let shards = [shard(&rig, &rig.proxy), shard(&rig, &rig.proxy)];
    until_holding(&shards[0], 512).await;
    until_holding(&shards[1], 512).await;
    rig.delete("Lease", "leader").await;
    for shard in &shards {
        until_holding(shard, 0).await;
    }
    let proxy = rig.plane.proxy().await.unwrap();
    let _successor = shard(&rig, &proxy);
    proxy.until_forwarded(Match::get("leases"), 3).await.unwrap();
    assert_eq!(proxy.count(Match::writes()), 0);
    for shard in shards {
        shard.stop().await;
    }
}

#[tokio::test]
async fn one_shard_runs_the_leaders_tasks_and_may_write_outside_passes() {
    let rig = Rig::new().await;
    let (findings, mut clients, mut shards) = (Findings::default(), Vec::new(), Vec::new());
    for (name, buckets) in [("first", 1024), ("second", 512)] {
        let findings = findings.clone();
        let build = |manager: Manager| {
            clients.push(Api::<ConfigMap>::namespaced(manager.client(), &rig.namespace));
            manager.leader_task("note", async move |_| {
                findings.note(name.into());
                Ok(())
            })
        };
        shards.push(Operator::build(
            rig.proxy.config(),
            settings(&rig, Some(ShardBy::Root)),
            build,
        ));
        until_holding(shards.last().unwrap(), buckets).await;
    }
    let map = serde_json::from_value(json!({"metadata": {"generateName": "map-"}})).unwrap();
    let create = async |shard: usize| clients[shard].create(&Default::default(), &map).await;
    create(0).await.unwrap();
    assert!(matches!(create(1).await.map_err(Error::from), Err(Error::NotLeading)));
    assert_eq!(findings.all(), ["first"]);
    shards.remove(0).stop().await;
    findings.until("second").await;
    create(1).await.unwrap();
}

#[tokio::test]
async fn a_read_that_a_shard_could_answer_short_is_an_error_even_with_one_replica() {
    let rig = Rig::new().await;
    rig.create(root("root")).await;
    rig.create(pod("stranger", json!({}))).await;
    let (pods, everything) =
        (Source::<Pod>::all().only_children(), "".parse::<trueup::Selector>().unwrap());
    for by in [ShardBy::Root, ShardBy::Namespace] {
        let (puppet, passes) = Puppet::controller();
        let puppet = puppet.reads(pods.clone()).reads(Source::<ConfigMap>::all().unsharded());
        let operator = Operator::start(rig.proxy.config(), settings(&rig, Some(by)), [puppet]);
        let mut puppet = Puppet { operator, passes };
        let pass = puppet.pass().await;
        let cx = &pass.cx;
        assert!(cx.owned::<Pod>().unwrap().is_empty());
        assert!(cx.get::<ServiceAccount>("root").unwrap().is_some());
        cx.read::<ConfigMap>().all_namespaces().list(&everything).unwrap();
        let (listed, other_root) =
            (cx.read::<Pod>().list(&everything), cx.get::<ServiceAccount>("other"));
        let anywhere = cx.read::<Pod>().all_namespaces().list(&everything);
        if by == ShardBy::Root {
            assert!(listed.unwrap_err().to_string().contains("only `owned`"));
            assert!(matches!(other_root, Err(Error::Sharded { .. })));
        } else {
            assert_eq!(names(listed.unwrap()), r#"["stranger"]"#);
            assert!(other_root.unwrap().is_none());
            assert!(anywhere.unwrap_err().to_string().contains("unless the source is `unsharded`"));
        }
        drop(pass);
        puppet.operator.stop().await;
    }
}

#[tokio::test]
async fn a_slot_that_a_stranger_holds_is_passed_over_though_no_store_shows_it() {
    let rig = Rig::new().await;
    let _shard = shard(&rig, &rig.proxy);
    rig.create(pod_set("web", 1)).await;
    let first =
        rig.until_status("PodSet", "web", json!({"replicas": 1})).await["status"]["podNames"]
            .take();
    let name = first[0].as_str().unwrap();
    rig.patch("Pod", name, json!({"metadata": {"ownerReferences": null}})).await;
    rig.until("Pod", name, |pod| pod["metadata"]["ownerReferences"].is_array()).await;
    rig.patch("Pod", name, json!({"metadata": {"ownerReferences": null, "annotations": null}}))
        .await;
    let is_replaced =
        |set: &Value| set["status"]["replicas"] == 1 && set["status"]["podNames"] != first;
    rig.until("PodSet", "web", is_replaced).await;
    assert_eq!(rig.names("Pod").await.len(), 2);
}

#[tokio::test]
async fn a_controller_that_starts_later_and_needs_all_of_a_store_gets_all_of_it() {
    let rig = Rig::new().await;
    rig.create(root("root")).await;
    rig.create(pod("stranger", json!({}))).await;
    let (mut handle, findings) = (None, Findings::default());
    let owned = findings.controller(|cx| cx.owned::<Pod>().map(names));
    let operator =
        Operator::build(rig.proxy.config(), settings(&rig, Some(ShardBy::Root)), |manager| {
            handle = Some(manager.handle());
            manager.controller(owned.name("owned").reads(Source::<Pod>::all().only_children()))
        });
    findings.until("[]").await;
    until_stored(&operator, "pods", 0).await;
    let all = Findings::default();
    let lister =
        all.controller(|cx| cx.read::<Pod>().list(&"".parse::<trueup::Selector>()?).map(names));
    handle.unwrap().start(lister.reads(Source::<Pod>::all())).await.unwrap();
    let seen = eventually(|| async { all.all() }, |seen| !seen.is_empty()).await.unwrap();
    assert_eq!(seen[0], r#"["stranger"]"#);
}

#[tokio::test]
async fn a_root_in_a_member_can_look_for_its_children_in_every_namespace() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    rig.create(root("root")).await;
    let noted = findings.clone();
    let reconcile = move |_: Arc<ServiceAccount>, cx: Cx| {
        let found = cx.read::<Pod>().all_namespaces().list(trueup::Selector::default());
        noted.note(found.map_or_else(|error| error.to_string(), names));
        std::future::ready(Ok::<_, Error>(Action::await_change()))
    };
    let pods = Source::<Pod>::all().in_members().namespaces([&rig.namespace]);
    let roots = roots().in_members().namespaces([&rig.namespace]);
    let controllers = [Controller::with_roots(roots, reconcile).reads(pods)];
    let operator =
        Operator::start(rig.proxy.config(), settings(&rig, Some(ShardBy::Namespace)), controllers);
    operator.handle.add_cluster("edge", rig.proxy.config()).unwrap();
    findings.until("[]").await;
}

#[tokio::test]
async fn cluster_scoped_roots_are_refused_by_namespace_at_start() {
    let rig = Rig::new().await;
    let idle = Controller::new(async |_: Arc<Namespace>, _| Ok::<_, Error>(Action::await_change()));
    let mut operator =
        Operator::start(rig.proxy.config(), settings(&rig, Some(ShardBy::Namespace)), [idle]);
    assert_eq!(
        operator.ended().await.unwrap_err().to_string(),
        "invalid settings: controller namespace: Namespace is cluster-scoped, \
         so it can't be sharded by namespace: shard by root"
    );
}
