//! What a client asks before it lists.

use serde_json::{Value, json};

pub fn document(path: &[&str]) -> Option<Value> {
    let resources = |group_version, name, kind| {
        json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group_version, "resources": [
            {"name": name, "singularName": "", "kind": kind, "namespaced": true, "verbs": ["list", "watch"]},
        ]})
    };
    let ours = json!({"groupVersion": "trueup.dev/v1alpha1", "version": "v1alpha1"});
    Some(match path {
        ["version"] | ["version", ""] => json!({
            "major": "1", "minor": "34", "gitVersion": "v1.34.0", "gitCommit": "", "gitTreeState": "",
            "buildDate": "", "goVersion": "", "compiler": "", "platform": "",
        }),
        ["api"] => {
            json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})
        }
        ["apis"] => json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": [
            {"name": "trueup.dev", "versions": [ours], "preferredVersion": ours},
        ]}),
        ["api", "v1"] => resources("v1", "pods", "Pod"),
        ["apis", "trueup.dev", "v1alpha1"] => {
            resources("trueup.dev/v1alpha1", "podhealthysets", "PodHealthySet")
        }
        _ => return None,
    })
}
