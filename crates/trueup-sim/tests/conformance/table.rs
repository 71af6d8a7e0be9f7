//! The model's table of built-in kinds, from the real server's discovery and OpenAPI.
//!
//! With `TRUEUP_WRITE_TABLE=1` the test writes the table, as after a move to a newer Kubernetes.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::{sides::real, transcript::Transcript};

const TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/model/builtin.json");
const KEYWORDS: &str = "type default required x-kubernetes-list-type x-kubernetes-list-map-keys x-kubernetes-map-type \
    x-kubernetes-patch-strategy x-kubernetes-patch-merge-key";

#[tokio::test]
async fn the_table_of_kinds_is_the_real_servers() {
    let mut server = Transcript::new(real().await);
    let groups = server.get("/apis").await;
    let versions = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
    let versions = versions
        .map(|version| text(&version["groupVersion"]))
        .filter(|version| !version.starts_with("example.com"));
    let (mut resources, mut types) = (BTreeMap::new(), BTreeMap::new());
    for version in versions.chain(["v1"]) {
        let path = format!("/{}/{version}", if version == "v1" { "api" } else { "apis" });
        let (discovery, openapi) =
            (server.get(&path).await, server.get(&format!("/openapi/v3{path}")).await);
        let schemas = openapi["components"]["schemas"].as_object().unwrap();
        let all = items(&discovery["resources"]);
        for resource in all.iter().filter(|resource| !text(&resource["name"]).contains('/')) {
            let (plural, (group, own)) =
                (text(&resource["name"]), version.split_once('/').unwrap_or(("", version)));
            let kind = json!({"group": group, "version": own, "kind": resource["kind"]});
            let (name, _) = schemas
                .iter()
                .find(|(_, schema)| {
                    items(&schema["x-kubernetes-group-version-kind"]).contains(&kind)
                })
                .unwrap();
            let subresources = all
                .iter()
                .filter_map(|other| text(&other["name"]).strip_prefix(plural)?.strip_prefix('/'));
            let mut verbs = Vec::from_iter(items(&resource["verbs"]).iter().map(text));
            verbs.sort_unstable();
            let entry = json!({
                "kind": resource["kind"], "namespaced": resource["namespaced"], "type": add(name, schemas, &mut types),
                "verbs": verbs.join(" "), "subresources": Vec::from_iter(subresources).join(" "),
            });
            resources.insert(format!("{version}/{plural}"), entry);
        }
    }
    let lines = |entries: BTreeMap<String, Value>| {
        Vec::from_iter(entries.into_iter().map(|(name, entry)| format!("{}: {entry}", json!(name))))
            .join(",\n")
    };
    let table = format!(
        "{{\"resources\": {{\n{}\n}}, \"types\": {{\n{}\n}}}}\n",
        lines(resources),
        lines(types)
    );
    if std::env::var_os("TRUEUP_WRITE_TABLE").is_some() {
        std::fs::write(TABLE, &table).unwrap();
    }
    let kept = std::fs::read_to_string(TABLE).unwrap();
    assert_eq!(kept.lines().zip(table.lines()).find(|(kept, real)| kept != real), None);
}

/// Adds a type and those that it refers to, and returns its short name.
fn add(name: &str, schemas: &Map<String, Value>, types: &mut BTreeMap<String, Value>) -> String {
    let short = Vec::from_iter(name.rsplitn(4, '.').take(3))
        .into_iter()
        .rev()
        .collect::<Vec<_>>()
        .join(".");
    if !types.contains_key(&short) {
        let definition = &schemas[name];
        // The first is recursive, and the others hold any JSON.
        let is_open = short.ends_with("JSONSchemaProps")
            || definition["type"] == "object" && definition["properties"].is_null();
        let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "x-kubernetes-map-type": "atomic"});
        let trimmed = if is_open { open } else { trim(definition, schemas, types) };
        types.insert(short.clone(), trimmed);
    }
    short
}

fn trim(
    definition: &Value,
    schemas: &Map<String, Value>,
    types: &mut BTreeMap<String, Value>,
) -> Value {
    let keywords = KEYWORDS.split(' ').filter_map(|key| Some((key, definition.get(key)?.clone())));
    let mut trimmed = Value::from_iter(keywords);
    if let Some(reference) = definition["$ref"].as_str().or(definition["allOf"][0]["$ref"].as_str())
    {
        trimmed["$ref"] = add(reference.rsplit('/').next().unwrap(), schemas, types).into();
    }
    for key in
        ["items", "additionalProperties"].into_iter().filter(|key| definition[key].is_object())
    {
        trimmed[key] = trim(&definition[key], schemas, types);
        // An item is never absent, so its default says nothing.
        trimmed[key].as_object_mut().unwrap().remove("default");
    }
    for (key, field) in definition["properties"].as_object().into_iter().flatten() {
        trimmed["properties"][key] = trim(field, schemas, types);
    }
    trimmed
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
