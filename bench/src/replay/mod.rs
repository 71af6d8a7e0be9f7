//! A stand-in for the API server, for more pods than a real one can hold on one machine.
//!
//! It serves discovery, lists and watches of pods and PodHealthySets, status patches and a Lease, over
//! plain HTTP on loopback.

mod discovery;
mod lease;
mod pods;
mod query;
mod sets;
mod wire;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, atomic::Ordering};

use anyhow::Result;
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::fleet::{Count, Encoding, Fleet};
use lease::Lease;
pub use pods::Pods;
use query::Query;
pub use sets::Sets;
use wire::Reply;

/// The server. It stops when dropped.
pub struct Replay {
    pub pods: Arc<Pods>,
    pub sets: Arc<Sets>,
    kubeconfig: PathBuf,
    _folder: tempfile::TempDir,
    _server: AbortOnDropHandle<()>,
}

impl Replay {
    pub async fn start(fleet: Arc<Fleet>) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let folder = tempfile::tempdir()?;
        let kubeconfig = folder.path().join("kubeconfig");
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "replay",
            "clusters": [{"name": "replay", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
            "contexts": [{"name": "replay", "context": {"cluster": "replay", "user": "replay"}}],
            "users": [{"name": "replay", "user": {}}],
        });
        std::fs::write(&kubeconfig, config.to_string())?;
        let (sets, pods) = (Arc::new(Sets::new(&fleet)), Arc::new(Pods::new(fleet)));
        let server = tokio::spawn(serve(listener, pods.clone(), sets.clone()));
        Ok(Self {
            pods,
            sets,
            kubeconfig,
            _folder: folder,
            _server: AbortOnDropHandle::new(server),
        })
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A test of whether every set's status is right for the pods as they are now.
    pub fn is_right(&self) -> impl Fn() -> bool {
        let right: Vec<Count> = self.pods.counts();
        move || self.sets.say(&right)
    }
}

async fn serve(listener: TcpListener, pods: Arc<Pods>, sets: Arc<Sets>) {
    let (mut connections, lease) = (JoinSet::new(), Arc::<Lease>::default());
    while let Ok((stream, _)) = listener.accept().await {
        let _ = stream.set_nodelay(true);
        let (pods, sets, lease) = (pods.clone(), sets.clone(), lease.clone());
        let service = hyper::service::service_fn(move |request| {
            let (pods, sets, lease) = (pods.clone(), sets.clone(), lease.clone());
            async move { Ok::<_, Infallible>(route(request, pods, sets, &lease).await) }
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn route(
    request: Request<Incoming>,
    pods: Arc<Pods>,
    sets: Arc<Sets>,
    lease: &Lease,
) -> Reply {
    let (head, body) = request.into_parts();
    let accept = head.headers.get("accept").and_then(|accept| accept.to_str().ok()).unwrap_or("");
    let protobuf = accept.starts_with(trueup_protobuf::CONTENT_TYPE)
        && !pods.only_json.load(Ordering::Relaxed);
    let query = Query {
        parameters: form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes())
            .into_owned()
            .collect(),
        encoding: if protobuf { Encoding::Protobuf } else { Encoding::Json },
    };
    if ["labelSelector", "fieldSelector"]
        .iter()
        .any(|name| query.parameters.get(*name).is_some_and(|value| !value.is_empty()))
    {
        return wire::failure(StatusCode::NOT_IMPLEMENTED, "the replay server has no selectors");
    }
    let path: Vec<_> = head.uri.path().split('/').skip(1).collect();
    match (&head.method, &path[..]) {
        (&Method::GET, ["api", "v1", "pods"]) if query.is("watch") => pods.watch(&query),
        (&Method::GET, ["api", "v1", "pods"]) => pods.list(&query),
        (&Method::GET, ["apis", _, _, "podhealthysets"]) if query.is("watch") => sets.watch(&query),
        (&Method::GET, ["apis", _, _, "podhealthysets"]) => sets.list(),
        (&Method::PATCH, ["apis", _, _, "namespaces", _, "podhealthysets", name, "status"]) => {
            let patch = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
            sets.patch_status(name, &patch)
        }
        (method, ["apis", _, _, "namespaces", _, "leases", ..]) => lease
            .answer(method, &body.collect().await.map(|body| body.to_bytes()).unwrap_or_default()),
        (&Method::GET, path) if let Some(document) = discovery::document(path) => {
            wire::json(&document)
        }
        _ => wire::failure(StatusCode::NOT_FOUND, "the replay server has no such path"),
    }
}
