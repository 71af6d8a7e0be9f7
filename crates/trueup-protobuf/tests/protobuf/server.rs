//! Both encodings of the same objects, from a real API server.

use std::collections::BTreeSet;

use bytes::Bytes;
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use kube::core::TypeMeta;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use trueup_protobuf::{CONTENT_TYPE, Schema, event, unwrap};
use trueup_testkit::ControlPlane;

use crate::assert_same;
use crate::vectors::VECTORS;

const JSON: &str = "application/json";

struct Server(Client);

impl Server {
    async fn new() -> Self {
        static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
        Self(PLANE.get_or_try_init(ControlPlane::start).await.unwrap().client())
    }

    async fn send(
        &self,
        method: &str,
        path: &str,
        accept: &str,
        body: &Value,
    ) -> http::Response<Body> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { JSON };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header("accept", accept).header("content-type", content_type);
        self.0.send(request.body(body.into()).unwrap()).await.unwrap()
    }

    async fn write(&self, method: &str, path: &str, body: &Value) {
        let (head, body) = self.send(method, path, JSON, body).await.into_parts();
        let body = body.collect_bytes().await.unwrap();
        assert!(head.status.is_success(), "{method} {path}: {body:?}");
    }

    async fn get(&self, path: &str, accept: &str) -> Bytes {
        self.send("GET", path, accept, &Value::Null)
            .await
            .into_body()
            .collect_bytes()
            .await
            .unwrap()
    }

    async fn json(&self, path: &str) -> Value {
        serde_json::from_slice(&self.get(path, JSON).await).unwrap()
    }

    async fn first_frame(&self, path: &str) -> Vec<u8> {
        let mut body = self.send("GET", path, CONTENT_TYPE, &Value::Null).await.into_body();
        let mut stream = Vec::new();
        loop {
            stream.extend(body.frame().await.unwrap().unwrap().into_data().unwrap());
            if let Some((length, rest)) = stream.split_first_chunk()
                && let Some(frame) = rest.get(..u32::from_be_bytes(*length) as usize)
            {
                return frame.to_vec();
            }
        }
    }

    /// The path of the collection that `object` belongs in.
    async fn collection(&self, object: &Value) -> String {
        let types: TypeMeta = serde_json::from_value(object.clone()).unwrap();
        let root = if types.api_version == "v1" { "/api" } else { "/apis" };
        let root = format!("{root}/{}", types.api_version);
        let resources = self.json(&root).await;
        let resource = resources["resources"].as_array().unwrap().iter().find(|resource| {
            resource["kind"] == types.kind && !resource["name"].as_str().unwrap().contains('/')
        });
        let resource = resource.unwrap();
        let scope = if resource["namespaced"] == true { "/namespaces/default" } else { "" };
        format!("{root}{scope}/{}", resource["name"].as_str().unwrap())
    }
}

fn kind(object: &Value) -> (&str, &str) {
    (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap())
}

#[track_caller]
fn assert_decodes_to(message: &[u8], json: &Value, path: &str) {
    let (api_version, kind) = kind(json);
    assert_same(&Schema::of(api_version, kind).unwrap().decode(message).unwrap(), json, path);
}

#[tokio::test]
async fn every_kind_is_the_same_in_a_get_a_list_and_a_watch() {
    let server = Server::new().await;
    let objects: Vec<Value> = serde_saphyr::from_str(include_str!("objects.yaml")).unwrap();
    let mut untested: BTreeSet<_> = VECTORS.iter().map(|vector| kind(&vector.json)).collect();
    for object in &objects {
        untested.remove(&kind(object));
        let (collection, name) =
            (server.collection(object).await, object["metadata"]["name"].as_str().unwrap());
        let path = format!("{collection}/{name}");
        server.write("POST", &collection, object).await;
        if let Some(status) = object.get("status") {
            server.write("PATCH", &format!("{path}/status"), &json!({"status": status})).await;
        }
        let json = server.json(&path).await;
        assert_decodes_to(unwrap(&server.get(&path, CONTENT_TYPE).await).unwrap(), &json, &path);

        let only = format!("{collection}?fieldSelector=metadata.name%3D{name}");
        let page = server.get(&only, CONTENT_TYPE).await;
        let (items, _) = crate::read_in_chunks(&page, 1000).unwrap();
        let [item] = &items[..] else { panic!("{only} doesn't list one item") };
        assert_decodes_to(item, &json, &only);

        let version = json["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
        let watch = format!("{only}&watch=true&resourceVersion={}", version - 1);
        assert_decodes_to(event(&server.first_frame(&watch).await).unwrap().object, &json, &watch);
    }
    // These two have tests of their own.
    assert_eq!(untested, [("meta.k8s.io/v1", "PartialObjectMetadata"), ("v1", "Status")].into());
}

#[tokio::test]
async fn metadata_alone_is_the_same() {
    let server = Server::new().await;
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/view";
    let accept = |encoding| format!("{encoding};as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
    let json: Value = serde_json::from_slice(&server.get(path, &accept(JSON)).await).unwrap();
    assert_eq!(json["kind"], "PartialObjectMetadata");
    assert_decodes_to(unwrap(&server.get(path, &accept(CONTENT_TYPE)).await).unwrap(), &json, path);
}

#[tokio::test]
async fn an_error_is_the_same() {
    let server = Server::new().await;
    for path in ["/api/v1/nodes/missing", "/api/v1/pods?resourceVersionMatch=Exact"] {
        let json = server.json(path).await;
        assert_eq!(json["status"], "Failure");
        assert_decodes_to(unwrap(&server.get(path, CONTENT_TYPE).await).unwrap(), &json, path);
    }
}

#[tokio::test]
async fn a_watch_that_fails_ends_in_a_status() {
    let server = Server::new().await;
    let from_the_future = "resourceVersionMatch=NotOlderThan&resourceVersion=99999999";
    let watch = format!("/api/v1/pods?watch=true&sendInitialEvents=true&{from_the_future}");
    let frame = server.first_frame(&watch).await;
    let event = event(&frame).unwrap();
    let status: Value = Schema::of("v1", "Status").unwrap().decode(event.object).unwrap();
    assert_eq!((event.kind, &status["status"]), ("ERROR", &json!("Failure")));
}

#[tokio::test]
async fn pages_carry_the_version_and_the_way_on() {
    let server = Server::new().await;
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles?limit=2";
    let first = server.get(path, CONTENT_TYPE).await;
    let (items, first) = crate::read_in_chunks(&first, 1000).unwrap();
    let second = server.json(&format!("{path}&continue={}", first.continue_token)).await;
    assert_eq!(items.len(), 2);
    assert_eq!(second["metadata"]["resourceVersion"], first.resource_version);
}
