//! The runtime, the controllers and the examples, on a real API server and behind a fault proxy.
//!
//! Counts come from the server's own history or from the proxy's log, since an end state hides
//! most races.

mod cache_operator;
mod controllers;
#[path = "../cut_short.rs"]
mod cut_short;
mod database;
#[path = "../estate.rs"]
mod estate;
mod examples;
mod kube_runtime;
mod replica_set;
mod runtime;
mod upgrade;
mod webhooks;

use std::time::Duration;

use serde_json::{Value, json};
use trueup_testkit::{Match, Request, Verb};
use trueup_tests::{Rig, root};

const CHILD_OF: &str = "trueup.dev/child-of";
const LAG: Duration = Duration::from_secs(2);

fn pod_set(name: &str, replicas: usize) -> Value {
    root("PodSet", name, json!({"replicas": replicas}))
}

/// Every write but Events, which are advice.
fn writes(rig: &Rig) -> usize {
    rig.proxy.count(Match::writes().when(|request| request.resource != "events"))
}

/// A pod that PodSet's source holds, though it is no set's.
fn filler(name: &str) -> Value {
    trueup_tests::pod(name, json!({CHILD_OF: "podset.trueup.dev"}))
}

/// Whether it is a process's one list of a kind for children that lack their label.
fn is_search(request: &Request) -> bool {
    request.query("labelSelector").is_some_and(|it| it.starts_with(&format!("{CHILD_OF}!=")))
}

/// An object's labels, but for the one that every child has.
fn given_labels(object: &Value) -> Value {
    let mut labels = object["metadata"]["labels"].clone();
    assert!(labels.as_object_mut().unwrap().remove(CHILD_OF).is_some());
    labels
}

/// Gets and lists but those searches, the ones that fill the stores included.
fn reads(rig: &Rig) -> usize {
    rig.proxy.count(Match::any().when(|request| {
        matches!(request.verb, Verb::Get | Verb::List)
            && !request.resource.is_empty()
            && !is_search(request)
    }))
}

fn conflicts(rig: &Rig) -> usize {
    rig.proxy.count(Match::any().when(|request| request.server_status == Some(409)))
}
