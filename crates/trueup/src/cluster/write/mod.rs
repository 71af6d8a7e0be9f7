//! The write layer: a service under `kube::Client`, so that it covers every verb of any `Api`.

mod intent;
mod limit;
mod look;
mod record;
mod refusal;
mod send;
mod summary;
mod target;
mod writer;
mod yaml;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, Request, Response};
use kube::{Client, client::Body};
use tracing::{Instrument, Span, field::Empty};

use self::{intent::Intent, record::Recorder};
pub use self::{
    intent::{Advisory, Repeatable},
    limit::WriteLimit,
    writer::{CONNECTIONS, Writer},
};
use super::{
    Cluster, Failure,
    transport::{self, READ_TIMEOUT, Reply},
};
use crate::{Error, engine::PassId, hub::Term, types::error::BoxError};

/// One write, from the moment that it is admitted.
struct Write {
    cluster: Arc<Cluster>,
    term: Arc<Term>,
    writer: Option<Arc<Writer>>,
    intent: Intent,
}

/// How a create came by its name.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    Given,
    Generated,
    /// From an earlier create of the same key, which is still in doubt.
    Inherited,
}

/// Whose writes a client sends.
#[derive(Clone)]
pub enum Author {
    Pass(Arc<Writer>),
    /// The runtime, for a root whose key has ended.
    Runtime,
    /// The program, outside passes. Of several shards, only one may.
    Leader,
}

pub fn client(cluster: Arc<Cluster>, term: Arc<Term>, author: Author) -> Client {
    let namespace = match &author {
        Author::Pass(writer) => writer.key.namespace(),
        Author::Runtime | Author::Leader => None,
    };
    let namespace = namespace.unwrap_or(cluster.transport.default_namespace()).to_owned();
    let handle = move |request| handle(cluster.clone(), term.clone(), author.clone(), request);
    Client::new(tower::service_fn(handle), namespace)
}

/// Sends one request as such a client would, and returns the body of a success. It spares a pass
/// from making a client, which has a task of its own.
pub async fn request(
    cluster: Arc<Cluster>,
    term: Arc<Term>,
    author: Author,
    request: Request<Vec<u8>>,
) -> Result<Bytes, Error> {
    let response = handle(cluster, term, author, request.map(Body::from)).await;
    let (parts, body) = response.map_err(kube::Error::Service)?.into_parts();
    let reply = Reply::from_parts(parts, body.collect_bytes().await?);
    match reply.status().is_success() {
        true => Ok(reply.into_body()),
        false => Err(Error::Refused(transport::status_of(&reply).boxed())),
    }
}

/// Sends one request as such a client would.
pub async fn handle(
    cluster: Arc<Cluster>,
    term: Arc<Term>,
    author: Author,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let (parts, body) = request.into_parts();
    let mut request = Request::from_parts(parts, body.collect_bytes().await?);
    yaml::protect(&mut request);
    let (writer, may_write) = match author {
        Author::Pass(writer) => (Some(writer), true),
        Author::Runtime => (None, true),
        Author::Leader => (None, *term.leads.borrow() || cluster.hub.settings().shard_by.is_none()),
    };
    let pass = writer.as_ref().map(|writer| writer.pass);
    let Some(intent) = Intent::of(&request) else {
        let response = cluster.wait_for(pass, pass_on(&cluster, &request)).await;
        return response.map_err(|failure| match failure {
            Failure::Unsent(error) => error.into(),
            Failure::Lost(reason) => reason.into(),
        });
    };
    drop(request);
    if !may_write {
        return Err(Error::NotLeading.into());
    }

    let token = writer.as_ref().map(|writer| writer.admit(&cluster.hub)).transpose()?;
    let span = span(&intent, writer.as_deref());
    // If that span is filtered out, what is logged still belongs to the pass.
    let context = span.clone().or_current();
    let place = intent.target.place(&cluster.id);
    let mut write =
        Write { cluster: cluster.clone(), term: term.clone(), writer: writer.clone(), intent };
    let hub = cluster.hub.clone();
    // A task of its own, so that the reply is recorded even if the caller stops waiting.
    let task = async move {
        let perform = async {
            let Some(writer) = &writer else { return write.perform().await };
            let _permit = writer.connections.acquire().await.map_err(|_| Error::PassEnded)?;
            writer.limit.take(write.perform()).await
        };
        let result = cluster.wait_for(pass, Box::pin(perform)).await;
        write.log(&span, &result);
        drop(token);
        result
    };
    let result = term.writes.spawn(task.instrument(context)).await?;
    hub.until_relayed(|_, source| source.resource.plural == place.plural).await;
    Ok(result?.map(Body::from))
}

/// Under the caller's span, or else under its pass's.
fn span(intent: &Intent, writer: Option<&Writer>) -> Span {
    let parent = Span::current().id().or_else(|| writer?.span.id());
    tracing::info_span!(
        parent: parent,
        "write",
        request = %intent,
        namespace = intent.target.namespace,
        outcome = Empty,
        otel.kind = "client",
        otel.status_code = Empty,
    )
}

/// Sends a request that stores nothing.
async fn pass_on(cluster: &Cluster, request: &Request<Bytes>) -> Result<Response<Body>, Failure> {
    let response = cluster.transport.open(request, Duration::MAX, None).await?;
    if request.method() == Method::GET || !response.status().is_server_error() {
        return Ok(response);
    }
    // A dry run is refused as its write would be.
    Ok(refusal::corrected(transport::read_whole(response, READ_TIMEOUT).await?).map(Body::from))
}

impl Write {
    fn log(&self, span: &Span, result: &Result<Reply, Error>) {
        let outcome = match result {
            Ok(reply) => reply.status().to_string(),
            Err(Error::InDoubt { .. }) => "in doubt".into(),
            Err(_) => "not sent".into(),
        };
        let has_failed = !result.as_ref().is_ok_and(|reply| reply.status().is_success());
        span.record("outcome", &outcome).record("otel.status_code", has_failed.then_some("error"));
        tracing::debug!(write = %self.intent, cluster = self.cluster.id.member(), outcome, "wrote");
        if let Some(writer) = &self.writer {
            writer.log(|| {
                let other = self.intent.target.namespace.as_deref();
                let other = other.filter(|_| other != writer.key.namespace());
                let namespace = other.map(|other| format!(" in {other}")).unwrap_or_default();
                format!("{}{namespace}{}: {outcome}", self.intent, self.cluster.id.suffix())
            });
        }
    }

    fn pass(&self) -> Option<PassId> {
        self.writer.as_ref().map(|writer| writer.pass)
    }

    fn recorder(&self) -> Recorder<'_> {
        Recorder::before_sending(&self.cluster, self.pass(), &self.intent.target)
    }
}
