//! The defaults that the server's own code gives to built-in types.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{quantity, schema::Schema};
use crate::json::{entries, fill, items, items_mut, set, take, text};

static PLAIN: LazyLock<Value> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("defaults.yaml")).expect("valid YAML"));

pub fn fill_in(schema: &Schema, value: &mut Value) {
    if value.is_object() && !schema.name.is_empty() {
        for (key, default) in entries(&PLAIN[&schema.name]) {
            // A required string is there, and empty, when it wasn't given.
            if value[key].is_null() || value[key] == "" {
                value[key] = default.clone();
            }
        }
        fill_in_dependent(&schema.name, value);
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| fill_in(schema.item(), item)),
        Value::Object(fields) => {
            for (key, value) in fields {
                schema.fields.get(key).inspect(|field| fill_in(field, value));
                if schema.item().name == "api.resource.Quantity" {
                    *value = quantity::canonical(text(value), true).into();
                }
            }
        }
        _ => {}
    }
}

/// The times that a type has as null, and not absent, when they aren't set.
pub fn unset_times(schema: &Schema) -> impl Iterator<Item = &'static String> + use<> {
    entries(&PLAIN[&schema.name]).filter(|(_, default)| default.is_null()).map(|(key, _)| key)
}

fn fill_in_dependent(type_: &str, value: &mut Value) {
    match type_ {
        "apps.v1.DaemonSetUpdateStrategy" | "apps.v1.DeploymentStrategy"
            if value["type"] == "RollingUpdate" =>
        {
            fill(value, "rollingUpdate", json!({}));
        }
        "apps.v1.DaemonSet" => {
            fill(
                &mut value["metadata"]["annotations"],
                "deprecated.daemonset.template.generation",
                "1",
            );
        }
        "apps.v1.StatefulSetUpdateStrategy" if value["type"].is_null() => {
            value["type"] = "RollingUpdate".into();
            fill(value, "rollingUpdate", json!({}));
        }
        "batch.v1.Job" => job(value),
        "core.v1.Container" => {
            let image = text(&value["image"]).rsplit('/').next().unwrap_or_default();
            let is_latest = image.ends_with(":latest") || !image.is_empty() && !image.contains(':');
            fill(value, "imagePullPolicy", if is_latest { "Always" } else { "IfNotPresent" });
        }
        "core.v1.Namespace" => {
            if let Value::String(name) = value["metadata"]["name"].clone() {
                value["metadata"]["labels"]["kubernetes.io/metadata.name"] = name.into();
            }
        }
        "core.v1.NodeSpec" => fill(value, "podCIDR", value["podCIDRs"][0].clone()),
        "core.v1.NodeStatus" => fill(value, "allocatable", value["capacity"].clone()),
        "core.v1.Pod" => pod(&mut value["spec"]),
        "core.v1.PodSpec" => {
            let names = ["serviceAccountName", "serviceAccount"];
            let name = names.iter().find_map(|key| value.get(key)).cloned().unwrap_or_default();
            names.into_iter().for_each(|key| set(value, key, name.clone()));
        }
        "core.v1.ReplicationController" => {
            let labels = value["spec"]["template"]["metadata"]["labels"].clone();
            fill(&mut value["spec"], "selector", labels.clone());
            fill(&mut value["metadata"], "labels", labels);
        }
        "core.v1.Secret" => {
            for (key, plain) in entries(&take(value, "stringData")) {
                value["data"][key] = BASE64_STANDARD.encode(text(plain)).into();
            }
        }
        "core.v1.ServicePort"
            if [json!(null), json!(0), json!("")].contains(&value["targetPort"]) =>
        {
            value["targetPort"] = value["port"].clone();
        }
        "core.v1.ServiceSpec" => service(value),
        "core.v1.Volume" if entries(value).all(|(key, _)| key == "name") => {
            value["emptyDir"] = json!({});
        }
        "networking.v1.NetworkPolicySpec" => {
            let types = &["Ingress", "Egress"][..=usize::from(!items(&value["egress"]).is_empty())];
            fill(value, "policyTypes", types);
        }
        "rbac.v1.Subject" if value["kind"] != "ServiceAccount" => {
            fill(value, "apiGroup", "rbac.authorization.k8s.io");
        }
        _ => {}
    }
}

/// These hold for a Job, and not for a CronJob's template of one.
fn job(job: &mut Value) {
    let labels = job["spec"]["template"]["metadata"]["labels"].clone();
    fill(&mut job["metadata"], "labels", labels);
    let spec = &mut job["spec"];
    if spec["parallelism"].is_null() {
        fill(spec, "completions", 1);
    }
    let retries = if spec["backoffLimitPerIndex"].is_null() { 6 } else { i32::MAX };
    let replaces =
        if spec["podFailurePolicy"].is_null() { "TerminatingOrFailed" } else { "Failed" };
    let defaults = json!({
        "parallelism": 1, "backoffLimit": retries, "completionMode": "NonIndexed", "suspend": false,
        "manualSelector": false, "podReplacementPolicy": replaces,
    });
    entries(&defaults).for_each(|(key, default)| fill(spec, key, default.clone()));
}

/// These hold for a pod, and not for a template.
fn pod(spec: &mut Value) {
    fill(spec, "enableServiceLinks", true);
    let is_on_host = spec["hostNetwork"] == true;
    for list in ["containers", "initContainers"] {
        for container in items_mut(spec, list) {
            for (resource, limit) in entries(&container["resources"]["limits"].clone()) {
                fill(&mut container["resources"]["requests"], resource, limit.clone());
            }
            for port in items_mut(container, "ports").iter_mut().filter(|_| is_on_host) {
                fill(port, "hostPort", port["containerPort"].clone());
            }
        }
    }
}

fn service(spec: &mut Value) {
    let type_ = text(&spec["type"]).to_owned();
    if type_ != "ExternalName" {
        fill(spec, "internalTrafficPolicy", "Cluster");
    }
    if type_ == "NodePort" || type_ == "LoadBalancer" || spec["externalIPs"].is_array() {
        fill(spec, "externalTrafficPolicy", "Cluster");
    }
    if type_ == "LoadBalancer" {
        fill(spec, "allocateLoadBalancerNodePorts", true);
    }
    if spec["sessionAffinity"] == "ClientIP" {
        fill(&mut spec["sessionAffinityConfig"]["clientIP"], "timeoutSeconds", 10800);
    } else {
        take(spec, "sessionAffinityConfig");
    }
}
