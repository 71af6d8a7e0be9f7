//! A kind, a cloud and a few words that the tests here share.

use std::sync::Arc;

use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trueup::{Action, Context, Controller, Error};
use trueup_sim::{Check, Failure, Outside, Sim, Unanswered};

pub type Cx = Context<Database>;
pub type Outcome = Result<Action, Error>;

#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Database", namespaced)]
#[kube(status = "Status", derive = "PartialEq")]
pub struct DatabaseSpec {
    pub size: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Status {
    pub size: u8,
    pub resizes: u8,
}

/// The instances that exist, by name. It lets two have the same.
#[derive(Clone, Default)]
pub struct Cloud(pub Vec<String>);

pub fn orders(size: u8) -> Database {
    Database::new("orders", DatabaseSpec { size })
}

pub fn pod_set(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "trueup.dev/v1alpha1", "kind": "PodSet", "metadata": {"name": name}, "spec": spec})
}

pub fn config_map(name: &str, value: impl ToString) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value.to_string()}})
}

/// A test of one reconciler, which gets a connection to the cloud. `declare` adds sources and rights.
pub fn sim<Fut: Future<Output = Outcome> + Send + 'static>(
    declare: fn(Controller) -> Controller,
    reconcile: impl Fn(Arc<Database>, Cx, Outside<Cloud>) -> Fut + Copy + Send + Sync + 'static,
) -> Sim {
    let controller = move || {
        let cloud = Outside::connect();
        declare(Controller::new(move |root, cx| reconcile(root, cx, cloud.clone())))
    };
    Sim::new(controller).crd(Database::crd())
}

pub fn done() -> Outcome {
    Ok(Action::await_change())
}

pub fn unanswered(error: Unanswered) -> Error {
    Error::transient("CloudFailed", error)
}

/// The failure, which must be of this check and say all of these things.
#[track_caller]
pub fn fails(sim: Sim, check: Check, says: &[&str]) -> Failure {
    let failure = sim.try_run().expect_err("a check fails");
    let story = failure.to_string();
    println!("{story}");
    assert_eq!(failure.check(), check);
    says.iter().for_each(|words| assert!(story.contains(words), "it doesn't say {words:?}"));
    failure
}
