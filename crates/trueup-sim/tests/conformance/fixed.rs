//! What random sequences don't reach.

use kube::Client;
use serde_json::{Value, json};

use crate::{
    sides::{model, real},
    transcript::{JSON, Transcript},
};

async fn compare(script: impl AsyncFn(&mut Transcript)) -> Result<(), String> {
    let run = async |client: Client| {
        let mut transcript = Transcript::new(client);
        script(&mut transcript).await;
        transcript
    };
    Transcript::compare(&run(real().await).await, &run(model().1).await)
}

#[tokio::test]
async fn every_common_kind_gets_the_same_defaults_and_is_deleted_in_the_same_way() {
    let objects = include_str!("../../../trueup-protobuf/tests/protobuf/objects.yaml");
    let mut failures = Vec::new();
    for mut object in serde_saphyr::from_str::<Vec<Value>>(objects).unwrap() {
        // The model takes an empty list for an absent one, which nobody owns.
        object.as_object_mut().unwrap().retain(|_, value| *value != json!([]));
        let version = object["apiVersion"].as_str().unwrap();
        let group = format!("/{}/{version}", if version == "v1" { "api" } else { "apis" });
        let resources = Transcript::new(model().1).get(&group).await["resources"].take();
        let resource = resources
            .as_array()
            .unwrap()
            .iter()
            .find(|resource| resource["kind"] == object["kind"])
            .unwrap();
        let home = if resource["namespaced"] == true { "/namespaces/default" } else { "" };
        let path = format!("{group}{home}/{}", resource["name"].as_str().unwrap());
        let script = async |transcript: &mut Transcript| {
            transcript.send("POST", &path, JSON, &object).await;
            let named = format!("{path}/{}", object["metadata"]["name"].as_str().unwrap());
            transcript
                .send("DELETE", &named, JSON, &json!({"propagationPolicy": "Background"}))
                .await;
        };
        failures.extend(compare(script).await.err());
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[tokio::test]
async fn watches_expire_and_get_bookmarks() {
    let script = async |transcript: &mut Transcript| {
        let path = "/apis/example.com/v1/namespaces/kube-public/gadgets";
        transcript.watch(&format!("{path}?watch=true&resourceVersion=1"), |_| false).await;
        let gadget =
            json!({"apiVersion": "example.com/v1", "kind": "Gadget", "metadata": {"name": "a"}});
        transcript.send("POST", path, JSON, &gadget).await;
        transcript.watch(&format!("{path}?watch=true&resourceVersion=0"), |_| true).await;
    };
    compare(script).await.unwrap_or_else(|why| panic!("{why}"));

    // No other test writes ControllerRevisions in this namespace, but a bookmark's version may be of theirs.
    for client in [real().await, model().1] {
        let path = "/apis/apps/v1/namespaces/kube-public/controllerrevisions";
        let mut writer = Transcript::new(client.clone());
        let version = |object: &Value| {
            object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap()
        };
        let start = version(&writer.get(path).await);
        let query = format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds=5&labelSelector=none&resourceVersion={start}"
        );
        let request =
            http::Request::get(format!("{path}?{query}")).body(Vec::new().into()).unwrap();
        let watch = client.send(request).await.unwrap().into_body();
        let unseen = json!({"metadata": {"name": "unseen"}, "revision": 1, "data": {}});
        let written = version(&writer.send("POST", path, JSON, &unseen).await);
        let lines = watch.collect_bytes().await.unwrap();
        let last: Value =
            serde_json::Deserializer::from_slice(&lines).into_iter().last().unwrap().unwrap();
        assert!(last["type"] == "BOOKMARK" && version(&last["object"]) >= written, "{last}");
    }
}

#[tokio::test]
async fn namespaces_bindings_evictions_and_wrong_addresses() {
    let script = async |transcript: &mut Transcript| {
        let pods = "/api/v1/namespaces/ending/pods";
        let pod = |name| json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "a", "image": "b"}]}});
        transcript.send("POST", pods, JSON, &pod("a")).await;
        transcript
            .send("POST", "/api/v1/namespaces", JSON, &json!({"metadata": {"name": "ending"}}))
            .await;
        for name in ["a", "Not-Valid", ""] {
            transcript.send("POST", pods, JSON, &pod(name)).await;
        }
        let binding = json!({"metadata": {"name": "a"}, "target": {"name": "node"}});
        for _ in 0..2 {
            transcript.send("POST", &format!("{pods}/a/binding"), JSON, &binding).await;
            transcript.get(&format!("{pods}/a")).await;
        }
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "a"}});
        for _ in 0..2 {
            transcript.send("POST", &format!("{pods}/a/eviction"), JSON, &eviction).await;
            transcript.send("DELETE", "/api/v1/namespaces/ending", JSON, &Value::Null).await;
        }
        transcript.send("POST", pods, JSON, &pod("b")).await;
        transcript.send("DELETE", "/api/v1/namespaces/default", JSON, &Value::Null).await;
        for body in [
            json!([]),
            json!({"metadata": 1}),
            json!({"metadata": {"name": "a", "namespace": "other"}}),
        ] {
            transcript.send("POST", "/api/v1/namespaces/kube-system/configmaps", JSON, &body).await;
        }
        for path in [
            "/apis/absent.example.com/v1/things",
            "/apis/absent.example.com/v1",
            "/apis/example.com",
        ] {
            transcript.get(path).await;
        }
    };
    compare(script).await.unwrap_or_else(|why| panic!("{why}"));
}

#[tokio::test]
async fn a_field_that_the_stored_version_lacks_is_lost() {
    let script = async |transcript: &mut Transcript| {
        let gizmo = json!({"apiVersion": "example.com/v2", "kind": "Gizmo", "metadata": {"name": "a"}, "both": 1, "new": 2});
        transcript.send("POST", "/apis/example.com/v2/gizmos", JSON, &gizmo).await;
        for version in ["v1", "v2"] {
            transcript.get(&format!("/apis/example.com/{version}/gizmos/a")).await;
        }
    };
    compare(script).await.unwrap_or_else(|why| panic!("{why}"));
}

#[tokio::test]
async fn quantities_come_back_in_the_same_form() {
    let script = async |transcript: &mut Transcript| {
        for amount in
            "0.5 1000m 1500m 0.1Ki 1.5Gi 1024Mi 1000Ki 2000M 1e3 12e2 1E 0 0Mi 0.0001 100u 5x 1.2.3"
                .split(' ')
        {
            let quota = json!({"metadata": {"name": "a"}, "spec": {"hard": {"memory": amount}}});
            transcript
                .send(
                    "POST",
                    "/api/v1/namespaces/kube-system/resourcequotas?dryRun=All",
                    JSON,
                    &quota,
                )
                .await;
        }
    };
    compare(script).await.unwrap_or_else(|why| panic!("{why}"));
}
