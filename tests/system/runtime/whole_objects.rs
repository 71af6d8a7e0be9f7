//! Sources that keep objects as bytes: whole objects, and whatever is packed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, from_value, json};
use trueup::{Error, Index, Object, Selector, Source, View};
use trueup_tests::{Rig, pod};

use super::{Findings, Puppet, root};

/// By `TEST`, so that each test counts its own.
static DECODED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

#[derive(Debug, PartialEq, Serialize)]
struct Numbered<const TEST: usize>(u8);

impl<const TEST: usize> View for Numbered<TEST> {
    type Of = ConfigMap;
}

impl<'de, const TEST: usize> Deserialize<'de> for Numbered<TEST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let map = Value::deserialize(deserializer)?;
        let number = map["data"]["number"].as_str().unwrap_or_default();
        // The runtime also asks a view what it reads, with no object.
        DECODED[TEST].fetch_add(usize::from(!number.is_empty()), Relaxed);
        number.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

async fn numbered(rig: &Rig, group: &str, numbers: &[&str]) {
    for number in numbers {
        let metadata = json!({"name": format!("{group}-{number}"), "labels": {"group": group}});
        rig.create(json!({"kind": "ConfigMap", "metadata": metadata, "data": {"number": number}}))
            .await;
    }
}

fn selector(text: &str) -> Selector {
    text.parse().unwrap()
}

#[tokio::test]
async fn tallies_that_go_together_decode_an_object_once_and_its_metadata_takes_no_decoding() {
    let rig = Rig::new().await;
    numbered(&rig, "a", &["1", "2"]).await;
    numbered(&rig, "b", &["3", "4", "6"]).await;
    let source = Source::<Numbered<0>>::all().packed();
    let mut puppet = Puppet::start(&rig, |controller| controller.reads(source)).await;
    let pass = puppet.pass().await;
    let (maps, decoded) = (pass.cx.read::<Numbered<0>>(), || DECODED[0].swap(0, Relaxed));
    let tallies = |text| {
        let even = maps.count(selector(text), |map| map.0 % 2 == 0).unwrap();
        (even, maps.sum(selector(text), |map| map.0.into()).unwrap())
    };
    assert_eq!(decoded(), 0);
    assert_eq!((tallies("group=a"), decoded()), ((1, 3), 4));
    assert_eq!((tallies("group=b"), decoded()), ((2, 13), 3));
    assert_eq!((tallies("group"), decoded()), ((3, 16), 0));

    let all = maps.list(selector("group")).unwrap();
    assert_eq!((all.iter().filter(|map| !map.is_terminating()).count(), decoded()), (5, 0));
    assert_eq!((all.first().unwrap().0, decoded()), (1, 1));
    let by_parity = Index::new("parity", |map: &Object<Numbered<0>>| [map.0 % 2]);
    assert_eq!(maps.list(by_parity.key(1)).unwrap().len(), 2);
    decoded();
    assert_eq!((maps.list(by_parity.key(0)).unwrap().len(), decoded()), (3, 0));
}

#[tokio::test]
async fn a_misfit_or_a_panic_fails_only_the_reads_that_cover_it() {
    let rig = Rig::new().await;
    numbered(&rig, "a", &["1"]).await;
    numbered(&rig, "b", &["0"]).await;
    numbered(&rig, "c", &["many"]).await;
    let source = Source::<Numbered<1>>::all().packed();
    let mut puppet = Puppet::start(&rig, |controller| controller.reads(source)).await;
    let pass = puppet.pass().await;
    let maps = pass.cx.read::<Numbered<1>>();
    let count = |text| maps.count(selector(text), |_| true);
    let shares = |text| maps.sum(selector(text), |map| (100 / map.0).into());
    assert_eq!((count("group=a").unwrap(), shares("group=a").unwrap()), (1, 100));
    assert_eq!(count("group=b").unwrap(), 1);
    assert!(matches!(shares("group=b"), Err(Error::Unreadable { .. })));
    assert!(matches!(count("group=c"), Err(Error::Unreadable { .. })));
    assert!(matches!(maps.get("c-many"), Err(Error::Unreadable { .. })));
}

#[tokio::test]
async fn a_tally_sees_each_pods_own_managed_fields() {
    let rig = Rig::new().await;
    let labels = [json!({"a": ""}), json!({"a": ""}), json!({"a": "", "bb": ""}), json!({})];
    for (n, labels) in labels.iter().cycle().take(8).enumerate() {
        rig.create(pod(&format!("pod-{n}"), labels.clone())).await;
    }
    rig.poke("Pod", "pod-1").await;
    fn size(pod: &Pod) -> i64 {
        json!(pod.metadata.managed_fields).to_string().len() as i64
    }
    let mut puppet = Puppet::start(&rig, |controller| controller.reads(Source::<Pod>::all())).await;
    let sum = puppet.pass().await.cx.read::<Pod>().sum(Selector::default(), |pod| size(pod));
    let stored = rig.list("Pod").await.into_iter().map(|pod| size(&from_value(pod).unwrap()));
    assert_eq!(sum.unwrap(), stored.sum::<i64>());
}

#[tokio::test]
async fn a_whole_pod_is_the_servers_and_a_relist_wakes_only_for_a_change() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    rig.create(root("root")).await;
    rig.create(pod("a", json!({}))).await;
    let look = |cx: &super::Cx| {
        let scheduled = cx.read::<Pod>().count(Selector::default(), |pod| pod.spec.is_some())?;
        Ok(format!("{scheduled} {}", json!(cx.get::<Pod>("a")?)))
    };
    let operator = rig.run(findings.controller(look).reads(Source::<Pod>::all())).await;
    let stored: Pod = from_value(rig.get("Pod", "a").await).unwrap();
    assert!(stored.metadata.managed_fields.is_some());
    findings.until(&format!("1 {}", json!(stored))).await;

    rig.until_watching("pods", 1).await;
    rig.proxy.expire_watches("pods");
    rig.until_watching("pods", 2).await;
    operator.until_idle().await;
    assert_eq!(findings.all().len(), 1);
    rig.proxy.hold_events("pods");
    rig.create(pod("b", json!({}))).await;
    rig.proxy.expire_watches("pods");
    findings.until(&format!("2 {}", json!(stored))).await;
}

#[tokio::test]
async fn a_pass_that_keeps_walking_more_than_is_kept_decoded_stops_decoding() {
    static DECODED: AtomicUsize = AtomicUsize::new(0);

    #[derive(PartialEq, Serialize)]
    struct Counted(u8);

    impl<'de> Deserialize<'de> for Counted {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            DECODED.fetch_add(1, Relaxed);
            serde::de::IgnoredAny::deserialize(deserializer).map(|_| Self(1))
        }
    }

    #[derive(kube::Resource, Deserialize, Serialize, PartialEq)]
    #[resource(inherit = trueup_controllers::pod_set::PodSet)]
    struct Large {
        metadata: kube::api::ObjectMeta,
        spec: Counted,
    }

    let rig = Rig::new().await;
    let template = json!({"metadata": {"annotations": {"a": "x".repeat(1 << 20)}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    for n in 0..20 {
        rig.create(trueup_tests::root(
            "PodSet",
            &format!("set-{n}"),
            json!({"replicas": 0, "template": template}),
        ))
        .await;
    }
    let mut puppet =
        Puppet::start(&rig, |controller| controller.reads(Source::<Large>::all())).await;
    let pass = puppet.pass().await;
    DECODED.store(0, Relaxed);
    let walk = |()| {
        let sum: u8 = pass
            .cx
            .read::<Large>()
            .list(Selector::default())
            .unwrap()
            .iter()
            .map(|set| set.spec.0)
            .sum();
        (sum, DECODED.swap(0, Relaxed))
    };
    let [first, _, third] = [(); 3].map(walk);
    assert_eq!((first, third), ((20, 40), (20, 0)));
}
