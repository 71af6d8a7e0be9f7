//! Sources that hold only what passes read.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::api::Patch;
use serde_json::{Value, json};
use trueup::{Action, Controller, Error, Manager, Selector, Settings, ShardBy, Source, rbac};
use trueup_testkit::{Fault, Match};
use trueup_tests::{Operator, Rig};

use super::{Cx, Findings, Puppet, names, root, roots};

const WATCHES: &str = r#"trueup_store_watches{group="",version="v1",resource="secrets""#;

fn secret(name: &str, value: &str) -> Value {
    let metadata = json!({"name": name, "labels": {"value": value}});
    json!({"kind": "Secret", "metadata": metadata, "stringData": {"key": value}})
}

/// Each root reads the Secret of its own name.
fn reader(findings: &Findings) -> Controller {
    let findings = findings.clone();
    let reconcile = move |_: Arc<ServiceAccount>, cx: Cx| {
        let findings = findings.clone();
        async move {
            let (name, found) = (cx.key().name(), cx.fetch::<Secret>(cx.key().name()).await);
            findings.note(match &found {
                Ok(found) => {
                    format!("{name}: {:?}", found.as_ref().and_then(|it| it.label("value")))
                }
                Err(error) => format!("{name}: {error}"),
            });
            Ok::<_, Error>(Action::await_change())
        }
    };
    Controller::with_roots(roots(), reconcile).reads(Source::<Secret>::on_demand())
}

#[tokio::test]
async fn a_name_is_watched_while_it_is_read_and_each_change_makes_one_pass() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    rig.create(secret("other", "x")).await;
    let operator = rig.run(reader(&findings)).await;
    assert_eq!(rig.proxy.count(Match::any().resource("secrets")), 0);

    rig.create(root("a")).await;
    findings.until("a: None").await;
    rig.create(secret("a", "1")).await;
    findings.until(r#"a: Some("1")"#).await;
    rig.patch("Secret", "other", secret("other", "y")).await;
    rig.patch("Secret", "a", secret("a", "2")).await;
    findings.until(r#"a: Some("2")"#).await;
    operator.until_idle().await;
    assert_eq!(findings.all().len(), 3);
    let requests = rig.proxy.requests(Match::any().resource("secrets"));
    let selectors = Vec::from_iter(requests.iter().map(|request| request.query("fieldSelector")));
    assert_eq!(selectors, [(); 2].map(|()| Some("metadata.name=a".into())));

    assert_eq!(operator.metric(WATCHES).await, 1.0);
    rig.delete("ServiceAccount", "a").await;
    operator.until_metric(WATCHES, |watches| watches == 0.0).await;
    assert!(!operator.scrape().await.contains("secrets"));
}

#[tokio::test]
async fn a_refused_name_fails_only_its_readers_and_says_which_right_is_missing() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let rules = |names: &[&str]| {
        let mut rules = json!(
            rbac::rules(&[reader(&findings)], &rig.settings()).unwrap().namespaces[&rig.namespace]
        );
        let rule = rules
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .find(|rule| rule["resources"][0] == "secrets")
            .unwrap();
        assert_eq!(rule["verbs"], json!(["list", "watch"]));
        rule["resourceNames"] = json!(names);
        rules
    };
    let operator =
        Operator::start(rig.grant(false, rules(&["a"])).await, rig.settings(), [reader(&findings)]);
    operator.until_ready().await;
    for name in ["a", "b"] {
        rig.create(secret(name, name)).await;
    }
    rig.create(root("b")).await;
    findings.until(r#"cannot list resource "secrets""#).await;
    rig.create(root("a")).await;
    findings.until(r#"a: Some("a")"#).await;
    assert_eq!(operator.probe("/readyz").await.unwrap().0, 200);

    rig.grant(false, rules(&["a", "b"])).await;
    findings.until(r#"b: Some("b")"#).await;
}

#[tokio::test]
async fn a_slow_first_read_holds_no_worker_and_still_gets_its_answer() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let is_slow = |list: &trueup_testkit::Request| list.uri.to_string().contains("slow");
    let held = rig.proxy.inject(Match::list("secrets").when(is_slow), Fault::HoldRequest);
    let _operator = rig.run(reader(&findings).concurrency(1)).await;
    rig.create(root("slow")).await;
    held.until_hits(1).await.unwrap();
    rig.create(root("quick")).await;
    findings.until("quick").await;
    held.remove();
    findings.until("slow").await;
    assert_eq!(findings.all(), ["quick: None", "slow: None"]);
}

#[tokio::test]
async fn own_writes_show_and_a_lagging_watch_never_shows_what_another_has_outdated() {
    let rig = Rig::new().await;
    rig.create(secret("a", "1")).await;
    rig.proxy.hold_events("secrets");
    let mut puppet = Puppet::start(&rig, |it| it.reads(Source::<Secret>::on_demand())).await;
    let pass = puppet.pass().await;
    let (cx, labelled) = (&pass.cx, "value".parse::<Selector>().unwrap());
    let value =
        async || cx.fetch::<Secret>("a").await.unwrap().unwrap().label("value").unwrap().to_owned();
    assert_eq!(value().await, "1");

    rig.patch("Secret", "a", secret("a", "2")).await;
    let listed = cx.read::<Secret>().fetch_all(&labelled).await.unwrap();
    assert_eq!((listed.first().unwrap().label("value"), &*value().await), (Some("2"), "2"));

    let before = rig.proxy.count(Match::list("secrets"));
    let patch = Patch::Merge(json!({"metadata": {"labels": {"value": "3"}}}));
    cx.api::<Secret>().patch("a", &Default::default(), &patch).await.unwrap();
    cx.create_owned::<Secret>(serde_json::from_value(secret("b", "1")).unwrap()).await.unwrap();
    assert_eq!(value().await, "3");
    assert_eq!(names(cx.read::<Secret>().list(&labelled).unwrap()), r#"["a", "b"]"#);
    assert_eq!(rig.proxy.count(Match::list("secrets")), before);
}

#[tokio::test]
async fn text_from_a_root_stays_a_name_and_a_plain_read_waits_for_another_pass() {
    let rig = Rig::new().await;
    rig.create(secret("a", "1")).await;
    let mut puppet = Puppet::start(&rig, |it| it.reads(Source::<Secret>::on_demand())).await;
    let pass = puppet.pass().await;
    for name in ["", "a,type!=x", "../a", "a&watch=1", "é\\"] {
        assert!(pass.cx.fetch::<Secret>(name).await.unwrap().is_none(), "{name}");
    }
    let elsewhere = pass.cx.read::<Secret>().namespace("default").fetch("a").await;
    assert!(matches!(elsewhere, Err(Error::UnwatchedNamespace { .. })));
    assert!(matches!(pass.cx.get::<Secret>("a"), Err(Error::Rebuilding { .. })));
    drop(pass);
    assert!(puppet.pass().await.cx.get::<Secret>("a").unwrap().is_some());
}

#[tokio::test]
async fn a_shard_and_a_member_are_read_on_demand_too() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let look = |cx: &Cx| {
        let found = cx.cluster("edge")?.get::<Secret>("a")?;
        Ok(format!("{:?}", found.as_ref().and_then(|it| it.label("value"))))
    };
    let mut settings = rig.candidate_settings();
    settings.shard_by = Some(ShardBy::Root);
    let controller = findings.controller(look).reads(Source::<Secret>::on_demand().in_members());
    let operator = Operator::start(rig.proxy.config(), settings, [controller]);
    operator.handle.add_cluster("edge", rig.plane.config()).unwrap();
    rig.create(root("root")).await;
    findings.until("None").await;
    rig.create(secret("a", "1")).await;
    findings.until(r#"Some("1")"#).await;
    operator.handle.remove_cluster("edge");
    findings.until("not a member").await;
    assert_eq!(operator.metric(WATCHES).await, 0.0);
}

#[tokio::test]
async fn children_and_stores_outside_passes_cannot_be_on_demand() {
    let rig = Rig::new().await;
    let idle = || Findings::default().controller(|_| Ok(String::new()));
    let manager = || Manager::new(rig.proxy.config()).unwrap().settings(Settings::default());
    let owning = manager().controller(idle().owns(Source::<Secret>::on_demand()));
    let storing = manager();
    let _store = storing.store(Source::<Secret>::on_demand());
    for (manager, complaint) in
        [(owning, "Source::<Secret>::children()"), (storing, "must be `Source::all()`")]
    {
        let error = manager.run().await.unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[tokio::test]
async fn two_selectors_that_come_to_the_same_watch_can_end_together() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let look = |cx: &Cx| {
        let lists =
            ["b", "a,b"].map(|it| cx.read::<Secret>().list(it.parse::<Selector>().unwrap()));
        Ok(format!("{} listed", lists.iter().flatten().count()))
    };
    let source = Source::<Secret>::on_demand().matching("a".parse().unwrap());
    let operator = rig.run(findings.controller(look).reads(source)).await;
    rig.create(root("root")).await;
    findings.until("2 listed").await;
    operator.until_metric(WATCHES, |watches| watches == 1.0).await;
    rig.delete("ServiceAccount", "root").await;
    operator.until_metric(WATCHES, |watches| watches == 0.0).await;
    operator.stop().await;
}

#[tokio::test]
async fn asking_whether_a_kind_is_served_takes_one_watch_and_no_right() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let look = |cx: &Cx| Ok(format!("{}: {}", cx.key().name(), cx.read::<Secret>().is_served()?));
    let controller = findings.controller(look).reads(Source::<Secret>::on_demand().optional());
    let rule = json!({"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["*"]});
    let _operator =
        Operator::start(rig.grant(false, json!([rule])).await, rig.settings(), [controller]);
    for name in ["a", "b"] {
        rig.create(root(name)).await;
        findings.until(&format!("{name}: true")).await;
    }
    let requests = rig.proxy.requests(Match::any().resource("secrets"));
    let selectors = requests.iter().map(|request| request.query("fieldSelector"));
    assert_eq!(std::collections::BTreeSet::from_iter(selectors).len(), 1);
}
