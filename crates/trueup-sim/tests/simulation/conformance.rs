//! One script, run against the model and the real server. Their transcripts must be equal.

use std::collections::BTreeSet;

use futures::{AsyncBufReadExt, StreamExt};
use http::{Method, Request};
use kube::{Client, CustomResourceExt, client::Body};
use serde_json::{Value, json};
use trueup_controllers::pod_set::PodSet;
use trueup_testkit::{ControlPlane, eventually};

use crate::{link, model::version_of, world::Handle};

const PODS: &str = "/api/v1/namespaces/default/pods";
const SETS: &str = "/apis/trueup.dev/v1alpha1/namespaces/default/podsets";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

#[tokio::test]
async fn the_model_answers_as_the_real_server_does() {
    let plane = ControlPlane::builder().crds([PodSet::crd()]).start().await.unwrap();
    // A new CRD's watch cache takes a moment to start.
    let (real, watch) = (plane.client(), format!("{SETS}?watch=true"));
    let open = || async {
        real.send(Request::get(&watch).body(Body::empty()).unwrap()).await.unwrap().status()
    };
    eventually(open, |status| status.is_success()).await.unwrap();

    let (real, model) =
        (script(real.clone()).await, script(link::connect(&Handle::new(false)).1).await);
    assert_eq!(real.len(), model.len());
    for (real, model) in real.iter().zip(&model) {
        assert_eq!(real, model);
    }
}

async fn script(client: Client) -> Vec<String> {
    let mut run = Run { client, seen: Vec::new() };
    let start = version_of(&run.call(Method::GET, SETS, Value::Null).await).unwrap();
    let pod = |name: &str, spec: Value| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
    let containers = json!([{"name": "main", "image": "busybox"}]);
    let only = |object: &Value| json!({"preconditions": {"uid": object["metadata"]["uid"]}});

    let first = run.call(Method::POST, PODS, pod("a", json!({"containers": containers}))).await;
    run.call(Method::POST, PODS, pod("a", json!({"containers": containers}))).await;
    let bound = run
        .call(Method::POST, PODS, pod("b", json!({"containers": containers, "nodeName": "node"})))
        .await;
    run.call(Method::POST, PODS, pod("c", json!({"containers": containers}))).await;
    let page = run.call(Method::GET, &format!("{PODS}?limit=2"), Value::Null).await;
    let (a, b, c) = (format!("{PODS}/a"), format!("{PODS}/b"), format!("{PODS}/c"));
    run.call(Method::DELETE, &c, json!({})).await;
    let token: String =
        form_urlencoded::byte_serialize(page["metadata"]["continue"].as_str().unwrap().as_bytes())
            .collect();
    let rest =
        run.call(Method::GET, &format!("{PODS}?limit=2&continue={token}"), Value::Null).await;
    assert_eq!(version_of(&rest), version_of(&page));
    for (path, options) in [
        (&a, only(&bound)),
        (&a, only(&first)),
        (&a, only(&first)),
        (&b, only(&bound)),
        (&b, only(&bound)),
    ] {
        run.call(Method::DELETE, path, options).await;
    }
    run.call(Method::POST, PODS, pod("b", json!({"containers": containers}))).await;
    for name in ["a", "b"] {
        run.call(Method::GET, &format!("{PODS}/{name}"), Value::Null).await;
        run.call(Method::GET, &format!("{PODS}?fieldSelector=metadata.name%3D{name}"), Value::Null)
            .await;
    }
    run.call(Method::DELETE, &b, json!({"gracePeriodSeconds": 0})).await;
    run.watch(PODS, start, 10).await;
    run.watch(SETS, 1, 1).await;

    let set = json!({"apiVersion": "trueup.dev/v1alpha1", "kind": "PodSet", "metadata": {"name": "web"}, "spec": {"replicas": 1}});
    let (set, status) = (run.call(Method::POST, SETS, set).await, format!("{SETS}/web/status"));
    let patch = |of: &Value| json!([{"op": "test", "path": "/metadata/uid", "value": of["metadata"]["uid"]}, {"op": "add", "path": "/status", "value": {"replicas": 1}}]);
    for patch in [patch(&set), patch(&set), patch(&first)] {
        run.call(Method::PATCH, &status, patch).await;
    }
    run.call(Method::DELETE, &format!("{SETS}/web"), only(&set)).await;
    run.call(Method::PATCH, &status, patch(&set)).await;
    run.watch(SETS, start, 3).await;

    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "leader"}, "spec": {}});
    let mut lease = run.call(Method::POST, LEASES, lease).await;
    for holder in ["a", "b"] {
        lease["spec"]["holderIdentity"] = holder.into();
        run.call(Method::PUT, &format!("{LEASES}/leader"), lease.clone()).await;
    }
    run.transcript()
}

struct Run {
    client: Client,
    seen: Vec<(String, Value)>,
}

impl Run {
    async fn call(&mut self, method: Method, path: &str, body: Value) -> Value {
        let media =
            if body.is_array() { "application/json-patch+json" } else { "application/json" };
        let body =
            if body.is_null() { Body::empty() } else { body.to_string().into_bytes().into() };
        let request = Request::builder()
            .method(&method)
            .uri(path)
            .header("content-type", media)
            .body(body)
            .unwrap();
        let response = self.client.send(request).await.unwrap();
        let heading = format!("{method} {} {}", path.split('?').next().unwrap(), response.status());
        let reply: Value =
            serde_json::from_slice(&response.into_body().collect_bytes().await.unwrap()).unwrap();
        match reply["items"].as_array() {
            Some(items) => {
                self.seen.push((heading, Value::Null));
                self.seen.extend(
                    items
                        .iter()
                        .map(|item| ("item".to_owned(), json!({"metadata": item["metadata"]}))),
                );
            }
            None => self.seen.push((heading, reply.clone())),
        }
        reply
    }

    async fn watch(&mut self, path: &str, from: u64, events: usize) {
        let request = Request::get(format!("{path}?watch=true&resourceVersion={from}"))
            .body(Vec::new())
            .unwrap();
        let lines = self.client.request_stream(request).await.unwrap().lines().take(events);
        for line in lines.collect::<Vec<_>>().await {
            let mut event: Value = serde_json::from_str(&line.unwrap()).unwrap();
            self.seen.push((event["type"].to_string(), event["object"].take()));
        }
    }

    /// All that the runtime looks at, with each version replaced by its rank.
    fn transcript(&self) -> Vec<String> {
        let versions =
            BTreeSet::from_iter(self.seen.iter().filter_map(|(_, object)| version_of(object)));
        let describe = |(heading, object): &(String, Value)| {
            let metadata = &object["metadata"];
            let facts = json!({
                "kind": object["kind"],
                "reason": object["reason"],
                "name": metadata["name"],
                "version": version_of(object).map(|version| versions.range(..version).count()),
                "terminating": metadata["deletionTimestamp"].is_string(),
                "grace": metadata["deletionGracePeriodSeconds"],
                "uid": metadata["uid"].is_string() || (object["status"] == "Success" && object["details"]["uid"].is_string()),
            });
            format!("{heading} {facts}")
        };
        self.seen.iter().map(describe).collect()
    }
}
