//! Taking requests, and giving each its fate.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use http::header;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{oneshot, watch},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    Fault, Request, Rule, Verb,
    fault::Rules,
    reply::{self, BoxError, Outcome},
    stale,
    stream::{Flow, Valve},
    tap::{Deliveries, Tap},
    upstream::{Outgoing, Upstream},
    wire::Encoding,
};
use crate::{feed::version, lock};

#[derive(Debug)]
pub(super) struct Server {
    pub rules: Mutex<Rules>,
    pub log: watch::Sender<Vec<Request>>,
    pub stop: CancellationToken,
    /// Set only by those who want it: describing every event is costly.
    pub deliveries: OnceLock<Deliveries>,
    flows: Mutex<HashMap<String, watch::Sender<Flow>>>,
    upstream: Upstream,
}

impl Server {
    pub fn start(listener: TcpListener, tls: TlsAcceptor, upstream: Upstream) -> Arc<Self> {
        let (rules, log, stop, deliveries, flows) = Default::default();
        let server = Arc::new(Self { rules, log, stop, deliveries, flows, upstream });
        server.spawn(server.clone().accept(listener, tls));
        server
    }

    pub fn flow(&self, resource: &str) -> watch::Sender<Flow> {
        lock(&self.flows).entry(resource.into()).or_default().clone()
    }

    fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, tls: TlsAcceptor) {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => self.spawn(self.clone().connection(socket, tls.clone())),
                Err(error) => {
                    tracing::warn!(%error, "the fault proxy couldn't accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn connection(
        self: Arc<Self>,
        socket: TcpStream,
        tls: TlsAcceptor,
    ) -> Result<(), BoxError> {
        socket.set_nodelay(true)?;
        let io = TokioIo::new(tls.accept(socket).await?);
        let service = service_fn(move |request| self.clone().handle(request));
        auto::Builder::new(TokioExecutor::new()).serve_connection(io, service).await
    }

    async fn handle(self: Arc<Self>, request: http::Request<Incoming>) -> Outcome {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let mut request = Request::new(&head, body.clone());
        if request.verb == Verb::Watch || request.verb.is_write() {
            // These replies are read on their way.
            head.headers.remove(header::ACCEPT_ENCODING);
        }
        let valve = (request.verb == Verb::Watch).then(|| {
            let tap =
                self.deliveries.get().map(|deliveries| Tap::new(deliveries, &request.resource));
            Valve::new(self.flow(&request.resource).subscribe(), tap)
        });
        let rule = lock(&self.rules).choose(&request);
        if rule.as_ref().is_some_and(Rule::holds_events) {
            self.flow(&request.resource).send_modify(|flow| flow.held = true);
        }
        request.fault = rule.as_ref().map(Rule::fault);
        let mut index = 0;
        self.log.send_modify(|log| {
            index = log.len();
            log.push(request.clone());
        });

        // In a task of its own, since hyper drops this future when the client hangs up.
        let (sender, outcome) = oneshot::channel();
        let exchange = Exchange { server: self.clone(), index, request };
        self.spawn(exchange.run(rule, Outgoing::from_parts(head, Full::new(body)), sender));
        let reply = outcome.await??;
        self.log.send_modify(|log| log[index].status = Some(reply.status().as_u16()));
        Ok(match valve {
            Some(valve) if reply.status().is_success() => valve.fit(reply),
            _ => reply,
        })
    }
}

/// One request, and its place in the log.
struct Exchange {
    server: Arc<Server>,
    index: usize,
    request: Request,
}

impl Exchange {
    async fn run(self, rule: Option<Rule>, outgoing: Outgoing, client: oneshot::Sender<Outcome>) {
        let Some(rule) = rule else { return drop(client.send(self.forward(outgoing).await)) };
        let fault = rule.fault();
        let outcome = if let Fault::LoseReply | Fault::DelayReply(_) | Fault::HoldReply = fault {
            let outcome = self.forward(outgoing).await;
            rule.hit();
            match fault {
                Fault::DelayReply(delay) => sleep(delay).await,
                Fault::HoldReply => rule.removed().await,
                _ => return,
            }
            outcome
        } else {
            rule.hit();
            match fault {
                Fault::CommitLate(delay) => {
                    drop(client.send(Ok(reply::status(504))));
                    let _ = timeout(delay, rule.removed()).await;
                    return drop(self.forward(outgoing).await);
                }
                Fault::DelayRequest(delay) => {
                    sleep(delay).await;
                    self.forward(outgoing).await
                }
                Fault::HoldRequest => {
                    rule.removed().await;
                    self.forward(outgoing).await
                }
                Fault::Block => return rule.removed().await,
                Fault::TimeOut => Ok(reply::status(504)),
                Fault::Status(code) => Ok(reply::status(code)),
                Fault::Throttle(retry_after) => Ok(reply::throttled(retry_after)),
                Fault::StaleRead(at) => {
                    self.note(stale::read(&self.server.upstream, &self.request, outgoing, at).await)
                }
                _ => Err(reply::cut()),
            }
        };
        drop(client.send(outcome));
    }

    async fn forward(&self, outgoing: Outgoing) -> Outcome {
        let mut reply = self.server.upstream.send(outgoing).await?;
        if self.request.verb.is_write() && reply.status().is_success() {
            let body = reply.body_mut().collect().await?.to_bytes();
            let stored = Encoding::of(reply.headers()).identity(&body);
            self.server.log.send_modify(|log| {
                let request = &mut log[self.index];
                request.stored_version = version(Some(&stored.resource_version));
                if request.verb == Verb::Create && request.name.is_empty() {
                    request.name = stored.name;
                }
            });
            *reply.body_mut() = reply::full(body);
        }
        self.note(Ok(reply))
    }

    fn note(&self, outcome: Outcome) -> Outcome {
        let status = outcome.as_ref().ok().map(|reply| reply.status().as_u16());
        self.server.log.send_modify(|log| log[self.index].server_status = status);
        outcome
    }
}
