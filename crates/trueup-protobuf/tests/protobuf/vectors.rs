//! Every field of every kind, as Kubernetes' Go code encodes it. `generator/` writes the vectors.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::{apps, batch, core, networking};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trueup_protobuf::{Metadata, Schema};

use crate::assert_same;

pub struct Vector {
    pub name: String,
    pub schema: Schema,
    pub protobuf: Vec<u8>,
    pub json: Value,
}

pub static VECTORS: LazyLock<Vec<Vector>> = LazyLock::new(|| {
    let lines = flate2::read::GzDecoder::new(&include_bytes!("../vectors.jsonl.gz")[..]);
    let lines = std::io::read_to_string(lines).unwrap();
    let vector = |line: &str| {
        let mut line: Value = serde_json::from_str(line).unwrap();
        let json = line["json"].take();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        Vector {
            name: format!("{} with {}", text(&json["kind"]), text(&line["name"])),
            schema: Schema::of(&text(&json["apiVersion"]), &text(&json["kind"])).unwrap(),
            protobuf: BASE64_STANDARD.decode(text(&line["protobuf"])).unwrap(),
            json,
        }
    };
    lines.lines().map(vector).collect()
});

#[test]
fn every_field_decodes_to_its_json() {
    assert!(!VECTORS.is_empty());
    for vector in VECTORS.iter() {
        assert_same(&vector.schema.decode(&vector.protobuf).unwrap(), &vector.json, &vector.name);
    }
}

#[test]
fn the_short_cut_to_metadata_agrees_with_json() {
    for vector in VECTORS.iter().filter(|vector| vector.json["kind"] != "Status") {
        let (ours, theirs) = (Metadata::of(&vector.protobuf).unwrap(), &vector.json["metadata"]);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let each = |field: &str, pick: &dyn Fn(&Value) -> Value| {
            Value::from_iter(theirs[field].as_array().into_iter().flatten().map(pick))
        };
        let created =
            text(&theirs["creationTimestamp"]).parse().map_or(0, jiff::Timestamp::as_second);
        let expected = json!([
            (["name", "namespace", "uid", "resourceVersion"].map(|field| text(&theirs[field]))),
            created,
            !theirs["deletionTimestamp"].is_null(),
            Vec::from_iter(theirs["labels"].as_object().into_iter().flatten()),
            each("ownerReferences", &|it| json!([it["name"], it["uid"], it["controller"] == true])),
            each("managedFields", &|it| json!([text(&it["manager"]), it["fieldsV1"]])),
        ]);
        let tree = |json| serde_json::from_slice::<Value>(json).ok();
        let found = json!([
            [ours.name, ours.namespace, ours.uid, ours.resource_version],
            ours.created,
            ours.is_terminating,
            Vec::from_iter(ours.labels().map(|it| it.unwrap().map(String::from_utf8_lossy))),
            Vec::from_iter(ours.owners()),
            Vec::from_iter(ours.managers().map(|it| it.map(|(name, json)| (name, tree(json))))),
        ]);
        assert_same(&found, &expected, &vector.name);
    }
}

#[test]
fn every_field_encodes_to_the_same_bytes() {
    for vector in VECTORS.iter() {
        assert!(vector.schema.encode(&vector.json).unwrap() == vector.protobuf, "{}", vector.name);
    }
}

#[test]
fn k8s_openapi_types_decode_as_from_json() {
    fn check<K: k8s_openapi::Resource + DeserializeOwned + PartialEq>() {
        let mut decoded = 0;
        for vector in VECTORS.iter().filter(|vector| vector.json["kind"] == K::KIND) {
            // These types refuse a null where they require a time, and must do so from both.
            let expected = serde_json::from_str::<K>(&vector.json.to_string()).ok();
            assert!(vector.schema.decode(&vector.protobuf).ok() == expected, "{}", vector.name);
            decoded += usize::from(expected.is_some());
        }
        assert!(decoded >= 2, "{}", K::KIND);
    }
    check::<core::v1::Pod>();
    check::<core::v1::Secret>();
    check::<core::v1::Service>();
    check::<apps::v1::ControllerRevision>();
    check::<apps::v1::StatefulSet>();
    check::<batch::v1::Job>();
    check::<networking::v1::Ingress>();
}
