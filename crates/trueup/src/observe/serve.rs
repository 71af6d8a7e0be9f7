//! The HTTP endpoints: metrics, `why`, health and readiness.

use std::{
    collections::VecDeque,
    convert::Infallible,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, Uri, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{Additions, metrics::scrape, readiness::readiness, why::reports};
use crate::{ManagerError, controller::Controllers};

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// One more closes the oldest, so that idle connections can't keep a probe out.
const MOST_CONNECTIONS: usize = 64;
const LONGEST_HEAD: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub enum Port {
    Metrics,
    Health,
}

pub struct Endpoints {
    pub controllers: Arc<Controllers>,
    pub additions: Additions,
}

/// Listens as the manager's own ports do: `[::]` is all addresses, also on a host that has no IPv6.
pub async fn listen(address: SocketAddr) -> Result<TcpListener, ManagerError> {
    let listener = match TcpListener::bind(address).await {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        result => result,
    };
    listener.map_err(|source| ManagerError::Listen { address, source })
}

pub async fn serve(endpoints: Arc<Endpoints>, listener: TcpListener, port: Port) {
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
        let endpoints = endpoints.clone();
        let service = service_fn(move |request| {
            let endpoints = endpoints.clone();
            async move { Ok::<_, Infallible>(endpoints.answer(port, peer, request).await) }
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

impl Endpoints {
    async fn answer(
        &self,
        port: Port,
        peer: SocketAddr,
        request: Request<Incoming>,
    ) -> Response<Full<Bytes>> {
        let Self { controllers, additions } = self;
        match (port, request.uri().path()) {
            (Port::Health, "/healthz") => respond(StatusCode::OK, TEXT, "ok\n"),
            (Port::Health, "/readyz") => {
                match readiness(&controllers.registry, additions.failed_checks().await) {
                    Ok(text) => respond(StatusCode::OK, TEXT, text),
                    Err(text) => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, text),
                }
            }
            (Port::Health, _) => respond(StatusCode::NOT_FOUND, TEXT, "no such path\n"),
            (Port::Metrics, "/metrics") => {
                respond(StatusCode::OK, OPEN_METRICS, scrape(controllers, &additions.metrics))
            }
            (Port::Metrics, "/why") => why(controllers, peer, &request.uri().clone()).await,
            (Port::Metrics, _) => match additions.answer(request).await {
                Ok(response) => response.map(Full::from),
                Err((status, text)) => respond(status, TEXT, text),
            },
        }
    }
}

async fn why(controllers: &Controllers, peer: SocketAddr, uri: &Uri) -> Response<Full<Bytes>> {
    if !peer.ip().to_canonical().is_loopback() {
        let advice = "only loopback peers may ask: use kubectl port-forward\n";
        return respond(StatusCode::FORBIDDEN, TEXT, advice);
    }
    match reports(controllers, uri.query().unwrap_or_default()).await {
        Ok(reports) => {
            respond(StatusCode::OK, "application/json", serde_json::json!(reports).to_string())
        }
        Err((status, message)) => respond(status, TEXT, message + "\n"),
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
    use crate::{
        hub::Hub,
        sync::{Access, Registry},
    };

    #[tokio::test]
    async fn why_answers_loopback_peers_only() {
        let unused = tower::service_fn(|_| async { Err::<Response<Full<Bytes>>, _>("no server") });
        let client = kube::Client::new(unused, "default");
        let hub = Hub::new("", Box::new(jiff::Timestamp::now), fastrand::Rng::new());
        let controllers =
            Controllers::new(Registry::new(hub, Access { client, server: Uri::default() }));
        let ask = async |peer: &str| {
            why(&controllers, peer.parse().unwrap(), &Uri::from_static("/why")).await.status()
        };
        assert_eq!(ask("192.0.2.1:1").await, StatusCode::FORBIDDEN);
        assert_eq!(ask("[::ffff:127.0.0.1]:1").await, StatusCode::BAD_REQUEST);
    }
}
