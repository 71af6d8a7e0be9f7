//! Stores that are read outside passes.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde::{Deserialize, Serialize};
use serde_json::json;
use trueup::{Change, Changes, Error, Selector, Settings, Source, Store, View};
use trueup_controllers::pod_set::controller;
use trueup_testkit::{Fault, Match, Proxy};
use trueup_tests::{Operator, Rig};

use super::names;
use crate::pod_set;

/// A ConfigMap with no data doesn't fit.
#[derive(Debug, Deserialize, Serialize, PartialEq)]
struct Data {
    data: serde_json::Map<String, serde_json::Value>,
}

impl View for Data {
    type Of = ConfigMap;
}

impl Data {
    fn value(&self) -> &str {
        self.data["key"].as_str().unwrap()
    }
}

fn start<V: View>(proxy: &Proxy, settings: Settings) -> (Operator, Store<V>)
where
    V::Of: kube::Resource<DynamicType = (), Scope: 'static>,
{
    let mut store = None;
    let operator = Operator::build(proxy.config(), settings, |manager| {
        store = Some(manager.store(Source::all()));
        manager.controller(controller())
    });
    (operator, store.unwrap())
}

async fn next(changes: &mut Changes<Data>) -> String {
    let batch =
        tokio::time::timeout(std::time::Duration::from_secs(60), changes.next()).await.unwrap();
    let describe = |change| match change {
        Change::Applied(map) => format!("{}={}", Data::value(&map), map.name()),
        Change::Deleted(key) => format!("-{}", key.name()),
        Change::Unreadable(key, _) => format!("?{}", key.name()),
    };
    batch.map_or("end".into(), |batch| Vec::from_iter(batch.into_iter().map(describe)).join(" "))
}

#[tokio::test]
async fn a_store_is_an_error_until_it_is_full_and_then_gives_each_change_once() {
    let rig = Rig::new().await;
    let add = async |name: &str| {
        rig.create(json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": "1"}}))
            .await
    };
    add("a").await;
    add("b").await;
    let held = rig.proxy.inject(Match::any().resource("configmaps"), Fault::HoldRequest);
    let (operator, store) = start::<Data>(&rig.proxy, rig.settings());
    operator.until_readiness(503, "ConfigMap").await;
    assert!(matches!(store.list(Selector::default()), Err(Error::Rebuilding { .. })));
    held.remove();
    let mut changes = store.follow();
    assert_eq!(next(&mut changes).await, "1=a 1=b");
    assert!(matches!(store.get("a"), Err(Error::NoNamespace { .. })));
    assert_eq!(store.namespace(&rig.namespace).get("a").unwrap().unwrap().value(), "1");

    // Neither a change outside the view nor an object that came and went is news.
    rig.poke("ConfigMap", "b").await;
    add("brief").await;
    rig.delete("ConfigMap", "brief").await;
    for value in ["2", "3"] {
        rig.patch("ConfigMap", "a", json!({"data": {"key": value}})).await;
    }
    let value =
        || async { store.namespace(&rig.namespace).get("a").unwrap().unwrap().value().to_owned() };
    trueup_testkit::eventually(value, |value| value == "3").await.unwrap();
    assert_eq!(next(&mut changes).await, "3=a");

    rig.patch("ConfigMap", "a", json!({"data": null})).await;
    assert_eq!(next(&mut changes).await, "?a");
    rig.proxy.hold_events("configmaps");
    rig.delete("ConfigMap", "b").await;
    rig.proxy.expire_watches("configmaps");
    assert_eq!(next(&mut changes).await, "-b");

    operator.stop().await;
    assert_eq!(next(&mut changes).await, "end");
    assert!(matches!(store.list(Selector::default()), Err(Error::Unavailable { .. })));
}

#[tokio::test]
async fn a_standby_keeps_its_stores_and_its_takeover_still_starts_from_the_server() {
    let rig = Rig::new().await;
    let pods = rig.ledger("Pod").await;
    let (leader, _) = start::<Pod>(&rig.proxy, rig.candidate_settings());
    rig.create(pod_set("web", 1)).await;
    rig.until_status("PodSet", "web", json!({"replicas": 1})).await;
    let second = rig.plane.proxy().await.unwrap();
    let (standby, store) = start::<Pod>(&second, rig.candidate_settings());
    store.ready().await.unwrap();
    assert_eq!(
        names(store.list(Selector::default()).unwrap()),
        format!("{:?}", rig.names("Pod").await)
    );
    assert_eq!(second.count(Match::any().resource("podsets")), 0);

    second.hold_events("pods");
    rig.scale("PodSet", "web", 4).await;
    rig.until_status("PodSet", "web", json!({"replicas": 4})).await;
    leader.stop().await;
    standby.until_why("podset", "web", |report| !report.passes.is_empty()).await;
    assert_eq!(store.list(Selector::default()).unwrap().len(), 4);
    assert_eq!((second.count(Match::create("pods")), pods.sync().await.unwrap().created), (0, 4));
}
