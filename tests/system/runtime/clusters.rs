//! Roots and children in member clusters.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Pod, ServiceAccount};
use kube::api::DeleteParams;
use serde_json::{Value, from_value, json};
use trueup::{Action, Controller, Error, Replicas, Source};
use trueup_testkit::{ControlPlane, Fault, Match};
use trueup_tests::{Operator, Rig};

use super::{Cx, Puppet, generated_pod, root, roots};
use crate::examples::config_sync;

/// Home, and a member that has a namespace of the same name.
pub async fn pair() -> (Rig, Rig) {
    let home = Rig::new().await;
    let member = Rig::bare().await.beside(&home).await;
    (home, member)
}

pub fn synced(name: &str, value: &str) -> Value {
    let metadata = json!({"name": name, "labels": {"example.com/sync": ""}});
    json!({"kind": "ConfigMap", "metadata": metadata, "data": {"k": value}})
}

/// The obvious way to keep five pods.
pub async fn five_pods(cx: Cx) -> Result<Action, Error> {
    for _ in cx.owned::<Pod>()?.len()..5 {
        cx.create_owned(generated_pod()).await?;
    }
    Ok(Action::await_change())
}

#[tokio::test]
async fn two_servers_whose_versions_overlap_are_each_exact_and_a_restore_of_one_is_its_own() {
    let (a, b) = tokio::try_join!(ControlPlane::start(), ControlPlane::start()).unwrap();
    let home = Rig::on(a).await;
    let member = Rig::on(b).await.beside(&home).await;
    let version = |object: &Value| {
        object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap()
    };
    let mut versions = [0_u64; 2];
    while versions[0] == 0 || versions[0].abs_diff(versions[1]) > 2 {
        let behind = usize::from(versions[1] < versions[0]);
        let filler = json!({"kind": "ConfigMap", "metadata": {"generateName": "filler-"}});
        versions[behind] = version(&[&home, &member][behind].create(filler).await);
    }
    let snapshot = member.plane.snapshot().await.unwrap();
    let controller = |name, roots| {
        Controller::with_roots(roots, |_: Arc<ServiceAccount>, cx| five_pods(cx))
            .name(name)
            .reads(Source::<Pod>::all())
    };
    let operator = home
        .run_with([controller("here", roots()), controller("there", roots().in_members())], |_| {})
        .await;
    operator.handle.add_cluster("edge", member.proxy.config()).unwrap();
    operator.until_all_ready().await;

    let mut ranges = Vec::new();
    for rig in [&home, &member] {
        rig.proxy.hold_events("pods");
        let lost = rig.proxy.inject(Match::create("pods").every(3), Fault::LoseReply);
        let pods = rig.ledger("Pod").await;
        for name in ["a", "b", "c", "d", "e", "f"] {
            rig.create(root(name)).await;
        }
        pods.until(|counts| counts.created >= 30).await.unwrap();
        operator.until_idle().await;
        rig.proxy.release_events("pods");
        operator.until_rest().await;
        assert_eq!(pods.sync().await.unwrap().created, 30);
        assert!(lost.hits() >= 10);
        let versions = Vec::from_iter(rig.list("Pod").await.iter().map(version));
        ranges.push(*versions.iter().min().unwrap()..*versions.iter().max().unwrap());
    }
    assert!(ranges[0].start < ranges[1].end && ranges[1].start < ranges[0].end, "{ranges:?}");
    assert_eq!(operator.metric("trueup_relists_total").await, 0.0);
    assert_eq!(operator.why("there", "a").await.unwrap().cluster.as_deref(), Some("edge"));
    // Several of the lost replies can be those of one write.
    let settled = r#"trueup_doubts_total{outcome="settled",cluster="edge"}"#;
    assert!(operator.metric(settled).await > 0.0);

    member.plane.restore(&snapshot).await.unwrap();
    operator.until_why("there", "a", |report| report.depends_on.is_empty()).await;
    member.create(root("a")).await;
    operator.until_metric("trueup_store_objects", |objects| objects == 36.0 + 6.0).await;
    let metrics = operator.scrape().await;
    let mut relists = metrics.lines().filter(|line| line.starts_with("trueup_relists_total"));
    assert!(relists.all(|line| line.contains("edge") != line.ends_with(" 0")), "{metrics}");
}

#[tokio::test]
async fn the_example_keeps_a_copy_in_a_member_and_deletes_it_first_under_the_generated_rights() {
    let (home, member) = pair().await;
    let rules = trueup::rbac::rules(&[config_sync::controller()], &home.settings()).unwrap();
    let config = home.grant(false, json!(rules.namespaces[&home.namespace])).await;
    let operator = Operator::start(config, home.settings(), [config_sync::controller()]);
    let uid = home.create(synced("app", "one")).await["metadata"]["uid"].take();
    operator.until_why("config-sync", "app", |report| !report.passes.is_empty()).await;
    operator.handle.add_cluster("edge", member.grant(true, json!(rules.members)).await).unwrap();

    // These marks are stored in clusters.
    let copy = member.until("ConfigMap", "app", |copy| copy["data"]["k"] == "one").await;
    let seal = trueup::names::hash(format!("ConfigMap {}/app", home.namespace));
    assert_eq!(
        crate::given_labels(&copy),
        json!({"trueup.dev/owner": uid, "trueup.dev/child": seal})
    );
    assert_eq!(
        home.get("ConfigMap", "app").await["metadata"]["finalizers"],
        json!(["children.trueup.dev/config-sync"])
    );
    assert_eq!(copy["metadata"]["ownerReferences"], Value::Null);

    home.patch("ConfigMap", "app", json!({"data": {"k": "two"}})).await;
    member.until("ConfigMap", "app", |copy| copy["data"]["k"] == "two").await;
    operator.until_rest().await;
    member.patch("ConfigMap", "app", json!({"data": {"k": "drift"}})).await;
    member.until("ConfigMap", "app", |copy| copy["data"]["k"] == "two").await;
    let says = |pass: &trueup::why::Pass| {
        pass.causes
            .iter()
            .any(|cause| cause.to_string().contains("app in cluster edge changed by tester"))
            && pass.writes.iter().any(|write| write.contains("configmaps/app in cluster edge"))
    };
    operator.until_why("config-sync", "app", |report| report.passes.iter().any(says)).await;

    member
        .patch("ConfigMap", "app", json!({"metadata": {"finalizers": ["example.com/slow"]}}))
        .await;
    home.delete("ConfigMap", "app").await;
    member
        .until("ConfigMap", "app", |copy| copy["metadata"]["deletionTimestamp"].is_string())
        .await;
    operator.until_rest().await;
    assert!(home.get("ConfigMap", "app").await.is_object());
    member.patch("ConfigMap", "app", json!({"metadata": {"finalizers": []}})).await;
    home.until("ConfigMap", "app", Value::is_null).await;
}

#[tokio::test]
async fn a_members_own_object_is_left_alone_and_an_orphaning_delete_leaves_the_copy() {
    let (home, member) = (Rig::bare().await, Rig::new().await);
    let member = member.beside(&home).await;
    let operator = home.run(config_sync::controller()).await;
    operator.handle.add_cluster("edge", member.proxy.config()).unwrap();
    member.create(json!({"kind": "ConfigMap", "metadata": {"name": "theirs"}})).await;
    home.create(synced("theirs", "ours")).await;
    let is_blocked =
        |pass: &trueup::why::Pass| pass.result.contains("already exists in cluster edge");
    operator
        .until_why("config-sync", "theirs", |report| report.passes.iter().any(is_blocked))
        .await;
    home.delete("ConfigMap", "theirs").await;
    home.until("ConfigMap", "theirs", Value::is_null).await;

    home.create(synced("kept", "ours")).await;
    member.until("ConfigMap", "kept", Value::is_object).await;
    home.api("ConfigMap").delete("kept", &DeleteParams::orphan()).await.unwrap();
    home.until("ConfigMap", "kept", |root| root["metadata"]["finalizers"] == json!(["orphan"]))
        .await;
    assert_eq!(member.names("ConfigMap").await, ["kept", "theirs"]);
    assert_eq!(member.get("ConfigMap", "theirs").await["data"], Value::Null);
}

#[tokio::test]
async fn replicas_live_in_a_member_and_a_members_root_reaches_home() {
    let (home, member) = pair().await;
    let replicas = |_: Arc<ServiceAccount>, cx: Cx| async move {
        Ok::<_, Error>(
            Replicas::<Pod>::new(3, generated_pod())
                .keep(&cx.cluster("edge")?, |_| 0)
                .await?
                .into(),
        )
    };
    let report = |_: Arc<ServiceAccount>, cx: Cx| async move {
        cx.home().apply::<ConfigMap>([json!({"metadata": {"name": cx.cluster_name()}})]).await?;
        Ok::<_, Error>(Action::await_change())
    };
    let controllers = [
        Controller::with_roots(roots(), replicas).reads(Source::<Pod>::all().in_members()),
        Controller::with_roots(roots().in_members(), report)
            .name("report")
            .applies_to(Source::<ConfigMap>::all().in_home()),
    ];
    let (operator, pods) = (home.run_with(controllers, |_| {}).await, member.ledger("Pod").await);
    operator.handle.add_cluster("edge", member.proxy.config()).unwrap();
    for rig in [&home, &member] {
        rig.create(root("root")).await;
    }
    pods.until(|counts| counts.created == 3).await.unwrap();
    home.until("ConfigMap", "edge", Value::is_object).await;
    for rig in [&home, &member] {
        rig.delete("ServiceAccount", "root").await;
        rig.until("ServiceAccount", "root", Value::is_null).await;
    }
    let counts = pods.sync().await.unwrap();
    assert_eq!((counts.created, counts.deleted, home.names("ConfigMap").await), (3, 3, vec![]));
}

#[tokio::test]
async fn what_is_not_declared_for_members_is_neither_read_nor_made_there() {
    let (home, member) = pair().await;
    let mut puppet =
        Puppet::start(&home, |controller| controller.reads(Source::<Pod>::all())).await;
    puppet.operator.handle.add_cluster("edge", member.proxy.config()).unwrap();
    let pass = puppet.pass().await;
    let edge = pass.cx.cluster("edge").unwrap();
    let error = edge.owned::<Pod>().unwrap_err().to_string();
    assert!(
        error.ends_with("add `.reads(Source::<Pod>::all().in_members())` to the controller"),
        "{error}"
    );
    let child: ConfigMap = from_value(json!({"metadata": {"name": "lost"}})).unwrap();
    assert!(matches!(edge.create_owned(child).await, Err(Error::Child { .. })));
    assert!(matches!(pass.cx.cluster("other").map(drop), Err(Error::Unavailable { .. })));
    assert_eq!(member.proxy.count(Match::writes()) + home.proxy.count(Match::writes()), 0);
}

#[tokio::test]
async fn only_a_members_lists_are_asked_for_compressed() {
    let (home, member) = pair().await;
    // The server compresses nothing under 128 KiB.
    let large = "x".repeat(200 << 10);
    member.create(synced("large", &large)).await;
    home.create(root("root")).await;
    let findings = super::Findings::default();
    let look = |cx: &Cx| {
        Ok(json!(cx.cluster("edge")?.get::<ConfigMap>("large")?)["data"]["k"]
            .to_string()
            .len()
            .to_string())
    };
    let operator =
        home.run(findings.controller(look).reads(Source::<ConfigMap>::all().in_members())).await;
    operator.handle.add_cluster("edge", member.proxy.config()).unwrap();
    findings.until(&(large.len() + 2).to_string()).await;
    let compressed =
        || Match::any().when(|request| request.headers.contains_key("accept-encoding"));
    assert_eq!([&home, &member].map(|rig| rig.proxy.count(compressed())), [0, 1]);
}
