//! Labels, wherever a store keeps their values, against plain maps.

use std::collections::BTreeMap;

use serde_json::json;

use super::server::store;
use crate::{
    Key, Selector,
    engine::{Criterion, Input, Question, Readers, Store},
    object::{Raw, Version},
};

type Map = BTreeMap<String, String>;

fn put(store: &mut Store, version: u128, key: &Key, owner: Option<usize>, labels: &Map) {
    let owners =
        Vec::from_iter(owner.map(|uid| json!({"uid": uid.to_string(), "controller": true})));
    let metadata = json!({
        "namespace": key.namespace(), "name": key.name(), "resourceVersion": version.to_string(),
        "labels": labels, "ownerReferences": owners,
    });
    let raw = Raw::json(json!({"metadata": metadata}).to_string().into());
    let (version, mut record) = store.collection.decode(&raw).unwrap();
    // As a list's objects are, before the store sees them.
    record.share_with_neighbour(store.records().nth(1).map(|(_, other)| &**other));
    store.event(version, Some(Input::Present(record)));
}

fn select(store: &mut Store, namespace: Option<&str>, selector: &Selector) -> Vec<Key> {
    let (namespace, criterion) = (namespace.map(Into::into), Criterion::Labels(selector.clone()));
    let question = Question { column: 0, namespace, criterion, tally: None };
    let records = Readers::default().peek(store, &question).unwrap();
    let mut keys = Vec::from_iter(records.iter().map(|record| record.key()));
    keys.sort();
    keys
}

#[test]
fn selectors_find_what_they_match_whenever_a_key_is_first_named() {
    let (keys, values) = (["a", "b", "c"], ["", "x", "y", "z", "x,y", "é"]);
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut store, mut model) = (store(None), BTreeMap::<Key, Map>::new());
        for version in 1..100 {
            let namespace = ["one", "two"][random.usize(..2)];
            let key = Key::namespaced(namespace, &random.u8(..6).to_string());
            if random.u8(..4) == 0 {
                model.remove(&key);
                store.event(Version::from(version), Some(Input::Absent(key)));
            } else {
                let label =
                    |key: &str| Some((key.into(), (*values.get(random.usize(..8))?).into()));
                let labels = Map::from_iter(keys.into_iter().filter_map(label));
                put(&mut store, version, &key, random.choice([None, Some(1)]).unwrap(), &labels);
                model.insert(key, labels);
            }
            for (_, record) in store.records() {
                let labels = model[&record.key()].iter().map(|(key, value)| (&**key, &**value));
                assert!(record.labels().eq(labels), "seed {seed}");
            }
            let [a, b] = [(); 2].map(|()| random.choice(keys).unwrap());
            let forms = [format!("{a}=x"), format!("{a} in (y,z),{b}!=x"), format!("{a},{b}=")];
            let Some(selector) = forms.get(random.usize(..20)) else { continue };
            let (selector, scope) =
                (selector.parse::<Selector>().unwrap(), random.bool().then_some("one"));
            let matching = model.iter().filter(|(key, labels)| {
                selector.matches(labels) && (scope.is_none() || key.namespace() == scope)
            });
            let expected = Vec::from_iter(matching.map(|(key, _)| key.clone()));
            assert_eq!(select(&mut store, scope, &selector), expected, "seed {seed}: {selector}");
        }
        for (version, key) in (100..).zip(model.into_keys()) {
            store.event(Version::from(version), Some(Input::Absent(key)));
        }
        assert_eq!(store.profiles().size(), [0; 3], "seed {seed}");
    }
}

#[test]
fn a_pods_own_labels_take_no_profile_and_no_index_until_a_read_names_them() {
    let mut store = store(None);
    // The two sets' pods arrive in turns, as they do from a watch.
    for pod in 0..100 {
        let (name, set) = (format!("pod-{pod}"), pod % 2);
        let labels = [("app", format!("app-{set}")), ("pod-name", name.clone())];
        let labels = Map::from_iter(labels.map(|(key, value)| (key.into(), value)));
        put(&mut store, pod as u128 + 1, &Key::namespaced("ns", &name), Some(set), &labels);
    }
    assert_eq!(select(&mut store, None, &"app=app-1".parse().unwrap()).len(), 50);
    assert_eq!(store.profiles().size(), [4, 0, 1], "each set's first pod, and all its others");
    let one = select(&mut store, None, &"pod-name=pod-7".parse().unwrap());
    assert_eq!((one, store.profiles().size()), (vec![Key::namespaced("ns", "pod-7")], [4, 196, 2]));
}
