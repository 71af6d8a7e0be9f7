//! The ways in which a serde type can ask for an object.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use trueup_protobuf::Schema;

use crate::record;

fn pods() -> Schema {
    Schema::of("v1", "Pod").unwrap()
}

fn pod() -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "web", "creationTimestamp": "9999-12-31T23:59:59Z", "labels": {"app": "shop"}},
        "spec": {"containers": null, "volumes": [{"name": "scratch", "emptyDir": {"medium": "Memory"}}]},
        "status": {"phase": "Running", "containerStatuses": [{
            "name": "main", "ready": true, "restartCount": 2, "image": "", "imageID": "",
            "state": {"waiting": {"reason": "Pulling"}}, "lastState": {},
        }]},
    })
}

fn check<T: DeserializeOwned + PartialEq + Debug>() {
    let from_json: T = serde_json::from_str(&pod().to_string()).unwrap();
    assert_eq!(pods().decode::<T>(&pods().encode(&pod()).unwrap()).unwrap(), from_json);
}

#[derive(Debug, Deserialize, PartialEq)]
struct Metadata<T> {
    metadata: T,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Spec<T> {
    spec: T,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Status<T> {
    status: T,
}

#[test]
fn strings_are_borrowed_from_the_message() {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Meta<'a> {
        #[serde(borrow)]
        name: Cow<'a, str>,
        #[serde(borrow)]
        creation_timestamp: Cow<'a, str>,
        labels: BTreeMap<&'a str, &'a str>,
    }
    let message = pods().encode(&pod()).unwrap();
    let Metadata::<Meta> { metadata } = pods().decode(&message).unwrap();
    assert!(matches!(metadata.name, Cow::Borrowed("web")));
    assert_eq!(metadata.creation_timestamp, "9999-12-31T23:59:59Z");
    assert_eq!(metadata.labels, [("app", "shop")].into());
}

#[test]
fn enums_decode_from_strings_and_from_objects_with_one_key() {
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "camelCase")]
    struct View {
        phase: Phase,
        container_statuses: Vec<Container>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    enum Phase {
        Pending,
        Running,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Container {
        state: State,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "camelCase")]
    enum State {
        Running {},
        Waiting { reason: String },
    }
    check::<Status<View>>();
}

#[test]
fn flattened_untagged_aliased_and_newtype_fields_decode() {
    #[derive(Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
    struct Key(String);
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(untagged)]
    enum Either {
        Number(u8),
        Text(String),
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Flat {
        kind: Either,
        #[serde(flatten)]
        rest: BTreeMap<String, Value>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Aliased {
        #[serde(alias = "name")]
        id: Key,
        labels: BTreeMap<Key, Option<Key>>,
        uid: Option<String>,
    }
    check::<Flat>();
    check::<Metadata<Aliased>>();
    check::<BTreeMap<Key, Value>>();
}

#[test]
fn a_struct_finds_fields_of_an_inlined_message() {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Volumes {
        volumes: Vec<Volume>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "camelCase")]
    struct Volume {
        empty_dir: Value,
    }
    check::<Spec<Volumes>>();
}

#[test]
fn a_raw_value_gets_json_text() {
    let Spec::<Box<RawValue>> { spec } = pods().decode(&pods().encode(&pod()).unwrap()).unwrap();
    assert_eq!(serde_json::from_str::<Value>(spec.get()).unwrap(), pod()["spec"]);
}

#[test]
fn embedded_json_is_borrowed_as_it_is() {
    #[derive(Deserialize)]
    struct Revision<'a> {
        #[serde(borrow)]
        data: &'a RawValue,
    }
    let message = record(2, &record(1, br#"{"b": 1, "a": 2}"#));
    let schema = Schema::of("apps/v1", "ControllerRevision").unwrap();
    assert_eq!(schema.decode::<Revision>(&message).unwrap().data.get(), r#"{"b": 1, "a": 2}"#);
}

#[test]
fn what_is_not_asked_for_is_not_read() {
    let message = [record(2, b"\xff\xff\xff"), record(3, &record(1, b"Running"))].concat();
    assert!(pods().decode::<Value>(&message).is_err());
    assert!(pods().decode::<Spec<IgnoredAny>>(&message).is_ok());
    let Status::<Value> { status } = pods().decode(&message).unwrap();
    assert_eq!(status, json!({"phase": "Running"}));
}

#[test]
fn fields_from_a_later_release_are_skipped() {
    let later =
        [&record(3, &record(1, b"Running"))[..], &record(9, b"new"), b"\x55four\x59eight..."];
    let pod: Value = pods().decode(&later.concat()).unwrap();
    assert_eq!(pod, json!({"apiVersion": "v1", "kind": "Pod", "status": {"phase": "Running"}}));
}

#[test]
fn each_byte_of_bad_utf8_is_replaced() {
    let pod: Value = pods().decode(&record(3, &record(3, b"cut \xe2\x82"))).unwrap();
    assert_eq!(pod["status"]["message"], "cut \u{fffd}\u{fffd}");
}

#[test]
fn an_error_names_the_field_and_hides_the_value() {
    #[derive(Debug, Deserialize)]
    struct View<T> {
        #[serde(rename = "phase")]
        _phase: T,
    }
    #[derive(Debug, Deserialize)]
    enum Phase {
        Pending,
    }
    #[derive(Debug, Deserialize)]
    #[serde(try_from = "String")]
    struct Quoting;
    impl TryFrom<String> for Quoting {
        type Error = String;
        fn try_from(text: String) -> Result<Self, String> {
            Err(text)
        }
    }
    let message = record(3, &record(1, b"hunter2"));
    for error in [
        pods().decode::<Status<View<u8>>>(&message).unwrap_err(),
        pods().decode::<Status<View<char>>>(&message).unwrap_err(),
        pods().decode::<Status<View<Phase>>>(&message).unwrap_err(),
        pods().decode::<Status<View<Quoting>>>(&message).unwrap_err(),
    ] {
        assert!(error.to_string().starts_with("status.phase: "), "{error}");
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}

#[test]
#[expect(dead_code, reason = "the types are only looked at")]
fn a_type_could_see_a_newer_field_only_if_it_names_one_or_takes_any() {
    use std::collections::BTreeMap;

    use k8s_openapi::api::{
        apps::v1::Deployment,
        core::v1::{Node, Pod, Secret, Service},
    };

    #[derive(serde::Deserialize)]
    struct View<T> {
        spec: Spec<T>,
    }
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec<T> {
        restart_policy: Policy,
        node_selector: BTreeMap<String, String>,
        volumes: Option<Vec<T>>,
    }
    #[derive(serde::Deserialize)]
    enum Policy {
        Always,
    }
    #[derive(serde::Deserialize)]
    struct Inlined {
        name: String,
        secret: Option<Nothing>,
    }
    #[derive(serde::Deserialize)]
    struct Nothing {}
    #[derive(serde::Deserialize)]
    struct Newer {
        teleport: Option<bool>,
    }
    #[derive(serde::Deserialize)]
    struct Flat {
        #[serde(flatten)]
        known: Inlined,
    }

    fn sight<T: serde::de::DeserializeOwned>(api_version: &str, kind: &str) -> [bool; 2] {
        let sight = trueup_protobuf::Schema::of(api_version, kind).unwrap().sight_of::<T>();
        [sight.unknown_fields, sight.managed_fields]
    }
    assert_eq!(sight::<View<Inlined>>("v1", "Pod"), [false, false]);
    assert_eq!(sight::<View<Newer>>("v1", "Pod"), [true, false]);
    assert_eq!(sight::<View<Flat>>("v1", "Pod"), [true, false]);
    assert_eq!(sight::<View<serde_json::Value>>("v1", "Pod"), [true, false]);
    assert_eq!(sight::<serde_json::Value>("v1", "Pod"), [true, true]);
    assert_eq!(sight::<Pod>("v1", "Pod"), [false, true]);
    assert_eq!(sight::<Node>("v1", "Node"), [false, true]);
    assert_eq!(sight::<Secret>("v1", "Secret"), [false, true]);
    assert_eq!(sight::<Service>("v1", "Service"), [false, true]);
    assert_eq!(sight::<Deployment>("apps/v1", "Deployment"), [false, true]);
}
