//! Garbage collection, on random graphs of owners, against the real collector.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures::future::join_all;
use kube::Client;
use serde_json::{Value, json};
use trueup_sim::internals::round;
use trueup_testkit::{ControlPlane, eventually};

use crate::{
    sides::model,
    transcript::{JSON, Transcript},
};

const OBJECTS: usize = 6;

#[tokio::test]
async fn the_same_objects_are_left_after_a_deletion() {
    let plane = ControlPlane::builder().garbage_collector().start().await.unwrap();
    let graphs = (0..40).map(async |seed| {
        let (calm, client) = model();
        for client in [client.clone(), plane.client()] {
            build_and_delete(client, seed).await;
        }
        for _ in 0..4 * OBJECTS {
            round(&mut calm.lock().0.server, &[]).unwrap();
        }
        let expected = left(client, seed).await;
        let outcome = eventually(|| left(plane.client(), seed), |left| *left == expected).await;
        outcome
            .map(|_| expected.len())
            .map_err(|error| format!("seed {seed}: the model has {expected:#?}: {error}"))
    });
    let sizes = Vec::from_iter(
        join_all(graphs).await.into_iter().map(|size| size.unwrap_or_else(|why| panic!("{why}"))),
    );
    assert!(sizes.contains(&0) && sizes.contains(&OBJECTS), "{sizes:?}");
}

async fn build_and_delete(client: Client, seed: u64) {
    let (mut random, mut transcript) = (Rng::with_seed(seed), Transcript::new(client));
    let (namespace, path) =
        (format!("/api/v1/namespaces/g{seed}"), format!("/api/v1/namespaces/g{seed}/configmaps"));
    transcript
        .send(
            "POST",
            "/api/v1/namespaces",
            JSON,
            &json!({"metadata": {"name": format!("g{seed}")}}),
        )
        .await;
    let mut references: Vec<Value> = Vec::new();
    for position in 0..OBJECTS {
        // With two owners that both go, the real outcome depends on their timing. So a second one stays.
        let mut owners =
            Vec::from_iter(random.choice(references.get(1..).unwrap_or_default()).cloned());
        owners.extend(references.first().filter(|_| position > 1 && random.u8(..4) == 0).cloned());
        let finalizers = Vec::from_iter((random.u8(..6) == 0).then_some("example.com/hold"));
        let metadata = json!({"name": format!("c{position}"), "ownerReferences": owners, "finalizers": finalizers});
        let made = transcript.send("POST", &path, JSON, &json!({"metadata": metadata})).await;
        references.push(json!({
            "apiVersion": "v1", "kind": "ConfigMap", "name": made["metadata"]["name"], "uid": made["metadata"]["uid"],
            "blockOwnerDeletion": true,
        }));
    }
    let policy = random.choice(["Background", "Foreground", "Orphan"]);
    let target =
        if seed.is_multiple_of(8) { namespace } else { format!("{path}/c{}", random.u8(1..3)) };
    transcript.send("DELETE", &target, JSON, &json!({"propagationPolicy": policy})).await;
}

/// For each object: whether it is terminating, its finalizers and its owners.
async fn left(client: Client, seed: u64) -> BTreeMap<String, String> {
    let list = Transcript::new(client).get(&format!("/api/v1/namespaces/g{seed}/configmaps")).await;
    let describe = |object: &Value| {
        let metadata = &object["metadata"];
        let owners = metadata["ownerReferences"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|owner| &owner["name"]);
        let is_terminating = metadata["deletionTimestamp"].is_string();
        // Whether a terminating object has lost an owner yet depends on timing too.
        let owners = Vec::from_iter(owners.filter(|_| !is_terminating));
        (
            metadata["name"].to_string(),
            json!([is_terminating, metadata["finalizers"], owners]).to_string(),
        )
    };
    list["items"].as_array().unwrap().iter().map(describe).collect()
}
