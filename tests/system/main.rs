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
mod replica_set;
mod runtime;
mod upgrade;
mod webhooks;

use std::time::Duration;

use serde_json::{Value, json};
use trueup_testkit::{Match, Verb};
use trueup_tests::{Rig, root};

const LAG: Duration = Duration::from_secs(2);

fn pod_set(name: &str, replicas: usize) -> Value {
    root("PodSet", name, json!({"replicas": replicas}))
}

/// Every write but Events, which are advice.
fn writes(rig: &Rig) -> usize {
    rig.proxy.count(Match::writes().when(|request| request.resource != "events"))
}

/// Gets and lists, the ones that fill the stores included.
fn reads(rig: &Rig) -> usize {
    rig.proxy.count(Match::any().when(|request| {
        matches!(request.verb, Verb::Get | Verb::List) && !request.resource.is_empty()
    }))
}

fn conflicts(rig: &Rig) -> usize {
    rig.proxy.count(Match::any().when(|request| request.server_status == Some(409)))
}
