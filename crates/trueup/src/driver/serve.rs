//! The HTTP endpoints: metrics, `why`, health and readiness.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    convert::Infallible,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, Uri, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{Shared, plan::Declaration};
use crate::{Key, ManagerError, why::Report};

const TEXT: &str = "text/plain; charset=utf-8";
/// One more closes the oldest, so that idle connections can't keep a probe out.
const MOST_CONNECTIONS: usize = 64;
const LONGEST_HEAD: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub enum Port {
    Metrics,
    Health,
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener, ManagerError> {
    let listener = match TcpListener::bind(address).await {
        // All addresses, on a host that has no IPv6.
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        result => result,
    };
    listener.map_err(|source| ManagerError::Listen { address, source })
}

pub async fn serve(shared: Arc<Shared>, listener: TcpListener, port: Port) {
    tracing::info!(
        address = listener.local_addr().ok().map(tracing::field::display),
        "serving {port:?}"
    );
    let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most likely out of file descriptors, which only time can mend.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MOST_CONNECTIONS {
            connections.pop_front();
        }
        let shared = shared.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(shared.route(port, peer, request.uri())))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .max_buf_size(LONGEST_HEAD)
            .serve_connection(TokioIo::new(stream), service);
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
        // Lets the connections be answered, or closed, before a burst brings more.
        tokio::task::yield_now().await;
    }
}

impl Shared {
    fn route(&self, port: Port, peer: SocketAddr, uri: &Uri) -> Response<Full<Bytes>> {
        match (port, uri.path()) {
            (Port::Health, "/healthz") => respond(StatusCode::OK, TEXT, "ok\n"),
            (Port::Health, "/readyz") => match self.obstacles() {
                obstacles if obstacles.is_empty() => respond(StatusCode::OK, TEXT, "ok\n"),
                obstacles => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, obstacles),
            },
            (Port::Metrics, "/metrics") => respond(
                StatusCode::OK,
                "application/openmetrics-text; version=1.0.0; charset=utf-8",
                self.scrape(),
            ),
            (Port::Metrics, "/why") if peer.ip().to_canonical().is_loopback() => {
                self.why(uri.query().unwrap_or_default())
            }
            (Port::Metrics, "/why") => respond(
                StatusCode::FORBIDDEN,
                TEXT,
                "only loopback peers may ask: use kubectl port-forward\n",
            ),
            _ => respond(StatusCode::NOT_FOUND, TEXT, "no such path\n"),
        }
    }

    /// One line for each thing that keeps the process from being ready.
    fn obstacles(&self) -> String {
        if self.fence.is_standby() {
            return self
                .lease_obstacle
                .lock()
                .as_ref()
                .map(|obstacle| format!("{obstacle}\n"))
                .unwrap_or_default();
        }
        self.with(|engine| {
            let lines = engine.caches.iter().filter_map(|cache| {
                let waiting = (!cache.store.is_synced()).then_some("not listed yet");
                Some(format!(
                    "{}: {}\n",
                    cache.store.collection,
                    cache.obstacle.as_deref().or(waiting)?
                ))
            });
            lines.collect()
        })
    }

    fn why(&self, query: &str) -> Response<Full<Bytes>> {
        let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let (Some(kind), Some(name)) = (query.get("kind"), query.get("name")) else {
            return respond(StatusCode::BAD_REQUEST, TEXT, "the query needs a kind and a name\n");
        };
        if self.fence.is_standby() {
            return respond(
                StatusCode::SERVICE_UNAVAILABLE,
                TEXT,
                "this process is a standby: ask the leader\n",
            );
        }
        let declarations = self.plan.get().map_or(&[][..], |plan| &plan.declarations);
        let named: Vec<_> =
            declarations.iter().filter(|declaration| declaration.answers_to(kind)).collect();
        if named.is_empty() {
            let kinds: Vec<_> = declarations
                .iter()
                .map(|declaration| declaration.roots.source.resource.kind.as_str())
                .collect();
            let message = format!(
                "no controller here reconciles {kind:?}; the kinds are {}\n",
                kinds.join(", ")
            );
            return respond(StatusCode::NOT_FOUND, TEXT, message);
        }
        let wanted = |key: &&Key| {
            key.name() == name
                && key
                    .namespace()
                    .zip(query.get("namespace"))
                    .is_none_or(|(own, asked)| own == asked)
        };
        let reports = named.into_iter().flat_map(|declaration| {
            let mut keys: BTreeSet<Key> =
                declaration.history.lock().keys().filter(wanted).cloned().collect();
            self.with(|engine| keys.extend(engine.keys_of(declaration.id).filter(wanted).cloned()));
            keys.into_iter().map(|key| self.report(declaration, &key))
        });
        respond(
            StatusCode::OK,
            "application/json",
            serde_json::json!(reports.collect::<Vec<_>>()).to_string(),
        )
    }

    fn report(&self, declaration: &Declaration, key: &Key) -> Report {
        let root = format!("{} {key}", declaration.roots.source.resource.kind);
        let (mut depends_on, mut absorbed_events) = (BTreeSet::new(), 0);
        self.with(|engine| {
            let Some(dependencies) = engine.dependencies(declaration.id, key) else { return };
            absorbed_events = dependencies.absorbed;
            depends_on.insert(format!("{root}: itself"));
            for (collection, question) in dependencies.reads {
                let namespace =
                    question.namespace.as_ref().map(|namespace| format!(" in {namespace}"));
                depends_on.insert(format!(
                    "{}{}: {question}",
                    collection.resource.kind,
                    namespace.unwrap_or_default()
                ));
            }
        });
        let (controller, passes) =
            (declaration.name.clone(), declaration.history.lock().passes_of(key));
        Report {
            controller,
            root,
            passes,
            depends_on: depends_on.into_iter().collect(),
            absorbed_events,
        }
    }
}

impl Declaration {
    /// Whether `kind` is the controller's name, or its root's kind or plural, with or without group.
    fn answers_to(&self, kind: &str) -> bool {
        let resource = &self.roots.source.resource;
        let bare = kind.strip_suffix(&format!(".{}", resource.group)).unwrap_or(kind);
        [&self.name, &resource.kind, &resource.plural]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(bare))
    }
}

fn respond(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn why_answers_loopback_peers_only() {
        let unused = tower::service_fn(|_| async { Err::<Response<Full<Bytes>>, _>("no server") });
        let shared =
            Shared::new(kube::Client::new(unused, "default"), &Uri::default(), String::new());
        let ask = |peer: &str| {
            shared.route(Port::Metrics, peer.parse().unwrap(), &Uri::from_static("/why")).status()
        };
        assert_eq!(ask("192.0.2.1:1"), StatusCode::FORBIDDEN);
        assert_eq!(ask("[::ffff:127.0.0.1]:1"), StatusCode::BAD_REQUEST);
    }
}
