//! The two servers, each behind a client.

use std::{sync::Arc, time::Duration};

use http::Request;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, client::Body};
use serde_json::json;
use tokio::sync::OnceCell;
use trueup_sim::internals::{
    Answer, Call, Cluster, Director, Event, Fate, Passage, Reply, Server, Shared, connect,
};
use trueup_testkit::{ControlPlane, eventually};

/// A network in which nothing goes wrong.
pub struct Calm(pub Cluster);

impl Director for Calm {
    type Ticket = ();

    fn cluster(&mut self) -> &mut Cluster {
        &mut self.0
    }

    fn sending(&mut self, _: usize, _: &Arc<Call>) -> Option<(Fate, ())> {
        Some((Fate { there: Duration::ZERO, back: Duration::ZERO, loss: None }, ()))
    }

    fn landing(&mut self, (): &(), call: &Arc<Call>) -> Option<Answer> {
        let gap = |gap| {
            Answer::Reply((501, json!({"kind": "Status", "reason": format!("{gap:?}")}).into()))
        };
        Some(self.0.server.handle(call).unwrap_or_else(gap))
    }

    fn replying(&mut self, (): &(), _: &Call, _: Option<&Reply>) -> bool {
        true
    }

    fn passage(&mut self, _: usize, _: &str, _: &Event) -> Passage {
        Passage::After(Duration::ZERO)
    }

    fn delivering(&mut self, _: usize, _: &str, _: &Event) -> bool {
        true
    }
}

pub fn model() -> (Shared<Calm>, Client) {
    let server = Server::new(&Vec::from_iter(crds().iter().map(|crd| json!(crd)))).unwrap();
    let calm = Shared::new(Calm(Cluster::new(server)).into());
    let client = connect(&calm, 0);
    (calm, client)
}

/// A server with no controllers beside it, which the tests share.
pub async fn real() -> Client {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    let start = || async { ControlPlane::builder().crds(crds()).start().await.unwrap() };
    let client = PLANE.get_or_init(start).await.client();
    // A new CRD's watch cache takes a moment to start.
    for plural in ["widgets", "gadgets"] {
        let watch = || {
            Request::get(format!("/apis/example.com/v1/{plural}?watch=true&resourceVersion=0"))
                .body(Body::empty())
                .unwrap()
        };
        let open = || async { client.send(watch()).await.unwrap().status() };
        eventually(open, |status| status.is_success()).await.unwrap();
    }
    client
}

fn crds() -> Vec<CustomResourceDefinition> {
    serde_saphyr::from_multiple(include_str!("crds.yaml")).unwrap()
}
