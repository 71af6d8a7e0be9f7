//! Sending many small watches over few connections.
//!
//! kube speaks HTTP/1.1, in which each watch takes a connection. Requests that are marked
//! [`Multiplexed`] go by HTTP/2 instead, wherever the server offers that.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{Request, Response};
use http_body_util::{BodyExt, Either, combinators::UnsyncBoxBody};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use tower::Service;

use super::{on_connections, tcp};
use crate::types::error::BoxError;

/// How many requests share a connection. The API server allows 100, and load balancers no fewer.
const STREAMS: usize = 90;
/// A connection that has been silent for this long is pinged, and is closed after as long again.
const PING: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Multiplexed;

/// Takes the marked requests, and leaves the rest to `inner`.
pub struct Multiplexer<S> {
    inner: S,
    lanes: Arc<Lanes>,
}

/// A client for each connection. Every request that is under way holds a reference to its own.
pub struct Lanes {
    config: Config,
    clients: Mutex<Vec<Arc<Client>>>,
}

impl Lanes {
    pub fn new(config: Config) -> Arc<Self> {
        Arc::new(Self { config, clients: Mutex::default() })
    }

    pub fn beside<S>(self: &Arc<Self>, inner: S) -> Multiplexer<S> {
        Multiplexer { inner, lanes: self.clone() }
    }

    fn take(&self) -> Result<Arc<Client>, BoxError> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.iter().find(|client| Arc::strong_count(client) <= STREAMS) {
            return Ok(client.clone());
        }
        let config = &self.config;
        let mut tls = HttpsConnectorBuilder::new()
            .with_tls_config(config.rustls_client_config()?)
            .https_or_http();
        if let Some(name) = &config.tls_server_name {
            tls = tls
                .with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
        }
        let connections = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_keep_alive_interval(PING)
            .http2_keep_alive_timeout(PING)
            .build(tls.enable_all_versions().wrap_connector(tcp(config)));
        let client = Arc::new(on_connections(config, connections)?);
        clients.push(client.clone());
        Ok(client)
    }
}

impl<S, B> Service<Request<Body>> for Multiplexer<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error = BoxError, Future: Send + 'static>,
    B: 'static,
{
    type Response = Response<Either<B, UnsyncBoxBody<bytes::Bytes, kube::Error>>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        // kube alone knows how to get through a proxy.
        if request.extensions().get::<Multiplexed>().is_none()
            || self.lanes.config.proxy_url.is_some()
        {
            return self.inner.call(request).map_ok(|response| response.map(Either::Left)).boxed();
        }
        let lane = self.lanes.take();
        Box::pin(async move {
            let lane = lane?;
            let response = lane.send(request).await?;
            let hold = move |frame| (frame, &lane).0;
            Ok(response.map(|body| Either::Right(body.map_frame(hold).boxed_unsync())))
        })
    }
}
