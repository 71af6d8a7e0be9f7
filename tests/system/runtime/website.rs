//! A kind like the tutorial's, whose list of conditions isn't keyed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trueup_tests::{Rig, root};

#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "trueup.dev", version = "v1alpha1", kind = "Website", namespaced)]
#[kube(status = "Status", derive = "PartialEq")]
pub struct WebsiteSpec {
    pub replicas: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub running: i64,
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
}

/// A rig whose CRD allows more than the type does: any number of replicas, and more status fields.
pub async fn rig() -> Rig {
    let (rig, mut crd) = (Rig::new().await, json!(Website::crd()));
    let fields = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    fields["spec"]["properties"]["replicas"] = json!({"type": "integer"});
    let status = &mut fields["status"]["properties"];
    assert_eq!(status["conditions"]["x-kubernetes-list-type"], Value::Null);
    // With the default that the type gives `running`, it could never be absent.
    for field in ["running", "certificates", "visits"] {
        status[field] = json!({"type": "integer"});
    }
    rig.install(crd).await;
    rig
}

pub fn website(name: &str, replicas: usize) -> Value {
    root("Website", name, json!({"replicas": replicas}))
}

/// Adds a condition `Theirs` and the field `visits`, as a third party would.
pub async fn add_theirs(rig: &Rig, name: &str) {
    let theirs = json!({"type": "Theirs", "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let mut conditions = rig.get("Website", name).await["status"]["conditions"].take();
    conditions.as_array_mut().unwrap().push(theirs);
    rig.set_status("Website", name, json!({"visits": 9, "conditions": conditions})).await;
}
