//! Selectors, indexes, tallies, and the kinds of source.

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{
    api::{DynamicObject, ListParams},
    core::{ApiResource, discovery::Scope},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};
use trueup::{Error, Index, Metadata, Object, Selector, Source, View};
use trueup_testkit::Match;
use trueup_tests::Rig;

use super::Puppet;

#[derive(Debug, Deserialize, Serialize, PartialEq)]
struct Weighed {
    data: Data,
}

#[derive(Debug, Deserialize, Serialize, PartialEq)]
struct Data {
    owner: String,
    weight: String,
}

impl View for Weighed {
    type Of = ConfigMap;
}

fn weight(map: &Object<Weighed>) -> i64 {
    map.data.weight.parse().expect("a number")
}

async fn weighed(rig: &Rig, name: &str, owner: &str, weight: &str) {
    rig.create(json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": {"owner": owner, "weight": weight}})).await;
}

#[tokio::test]
async fn selector_reads_and_tallies_equal_the_servers_answer() {
    let (rig, mut random) = (Rig::new().await, fastrand::Rng::with_seed(1));
    let (keys, values) = (["a", "b", "example.com/c"], ["", "x", "y"]);
    for n in 0..40 {
        let mut label = |key: &str| {
            random
                .choice(values.iter().map(Some).chain([None]).collect::<Vec<_>>())?
                .map(|value| (key.to_owned(), json!(value)))
        };
        let labels: Map<_, _> = keys.into_iter().filter_map(&mut label).collect();
        rig.create(json!({"kind": "ConfigMap", "metadata": {"name": format!("map-{n}"), "labels": labels}})).await;
    }
    let mut puppet =
        Puppet::start(&rig, |controller| controller.reads(Source::<Metadata<ConfigMap>>::all()))
            .await;
    let pass = puppet.pass().await;
    for _ in 0..150 {
        let clauses = (0..random.usize(..4)).map(|_| {
            let (key, [a, b]) =
                (random.choice(keys).unwrap(), [(); 2].map(|()| random.choice(values).unwrap()));
            let forms = [
                key.into(),
                format!("!{key}"),
                format!("{key}={a}"),
                format!("{key}!={a}"),
                format!("{key} in ({a},{b})"),
                format!("{key} notin ({a},{b})"),
            ];
            random.choice(forms).unwrap()
        });
        let text = clauses.collect::<Vec<String>>().join(",");
        let (selector, maps) =
            (text.parse::<Selector>().unwrap(), pass.cx.read::<Metadata<ConfigMap>>());
        let ours =
            Vec::from_iter(maps.list(&selector).unwrap().iter().map(|map| map.name().to_owned()));
        for text in [text, selector.to_string()] {
            let theirs =
                rig.api("ConfigMap").list(&ListParams::default().labels(&text)).await.unwrap();
            assert_eq!(
                ours,
                Vec::from_iter(theirs.into_iter().map(|map| map.metadata.name.unwrap())),
                "{text}"
            );
        }
        assert_eq!(maps.count(&selector, |_| true).unwrap(), ours.len());
    }
    let list = &rig.proxy.requests(Match::list("configmaps"))[0];
    assert!(list.headers["accept"].to_str().unwrap().contains("as=PartialObjectMetadataList"));
}

#[tokio::test]
async fn a_sum_over_an_index_wakes_its_reader_only_when_it_changes() {
    let rig = Rig::new().await;
    weighed(&rig, "a", "ann", "2").await;
    weighed(&rig, "b", "bob", "5").await;
    let by_owner = Index::new("owner", |map: &Object<Weighed>| [map.data.owner.clone()]);
    let mut puppet =
        Puppet::start(&rig, |controller| controller.reads(Source::<Weighed>::all())).await;
    let mut next_sum =
        async || puppet.pass().await.cx.read::<Weighed>().sum(by_owner.key("ann"), weight);
    assert_eq!(next_sum().await.unwrap(), 2);

    weighed(&rig, "weightless", "ann", "0").await;
    rig.patch("ConfigMap", "b", json!({"data": {"weight": "6"}})).await;
    rig.patch("ConfigMap", "b", json!({"data": {"owner": "ann"}})).await;
    assert_eq!(next_sum().await.unwrap(), 8);

    // Neither an object that doesn't fit the view nor one that makes the function panic is absent.
    for broken in [json!("heavy"), json!(null)] {
        rig.patch("ConfigMap", "a", json!({"data": {"weight": broken}})).await;
        let error = next_sum().await.unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("cannot read ConfigMap {}/a: ", rig.namespace)),
            "{error}"
        );
        rig.patch("ConfigMap", "a", json!({"data": {"weight": "1"}})).await;
        assert_eq!(next_sum().await.unwrap(), 7);
    }
}

#[tokio::test]
async fn a_read_that_no_source_can_answer_is_an_error_that_says_why() {
    let rig = Rig::new().await;
    let [red, blue] = ["colour=red", "colour=blue"]
        .map(|text| Source::<ConfigMap>::all().matching(text.parse().unwrap()));
    rig.create(
        json!({"kind": "ConfigMap", "metadata": {"name": "a", "labels": {"colour": "red"}}}),
    )
    .await;
    let mut puppet = Puppet::start(&rig, |controller| {
        controller.reads(red.clone()).reads(blue.clone()).reads(Source::<Pod>::all())
    })
    .await;
    let pass = puppet.pass().await;
    let cx = &pass.cx;
    let undeclared =
        "no source of Secret is declared: add `.reads(Source::<Secret>::all())` to the controller";
    assert_eq!(cx.owned::<Secret>().unwrap_err().to_string(), undeclared);
    assert!(matches!(cx.get::<ConfigMap>("a"), Err(Error::AmbiguousSource { .. })));
    assert!(matches!(
        cx.read::<Pod>().namespace("elsewhere").get("a"),
        Err(Error::UnwatchedNamespace { .. })
    ));
    assert!(matches!(cx.read::<Pod>().all_namespaces().get("a"), Err(Error::NoNamespace { .. })));
    assert_eq!(
        [&red, &blue].map(|source| cx.read_from(source).get("a").unwrap().is_some()),
        [true, false]
    );
}

#[tokio::test]
async fn a_dynamic_source_spans_its_namespaces() {
    let (rig, other) = (Rig::new().await, Rig::new().await);
    weighed(&rig, "a", "ann", "1").await;
    let source =
        Source::<DynamicObject>::dynamic(ApiResource::erase::<ConfigMap>(&()), Scope::Namespaced);
    let mut puppet = Puppet::start(&rig, |controller| {
        controller.reads(source.namespaces([&rig.namespace, &other.namespace]))
    })
    .await;
    let mut owners = async || {
        let maps = puppet
            .pass()
            .await
            .cx
            .read::<DynamicObject>()
            .all_namespaces()
            .list(Selector::default())
            .unwrap();
        assert!(maps.iter().all(|map| map.types.as_ref().unwrap().kind == "ConfigMap"));
        std::collections::BTreeSet::from_iter(
            maps.iter().map(|map| map.data["data"]["owner"].as_str().unwrap().to_owned()),
        )
    };
    assert_eq!(Vec::from_iter(owners().await), ["ann"]);
    weighed(&other, "a", "bob", "1").await;
    assert_eq!(Vec::from_iter(owners().await), ["ann", "bob"]);
}
