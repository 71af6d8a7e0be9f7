//! Sending one request, and telling a refusal from a loss.

use std::{collections::HashMap, error::Error as _, io::Read, sync::Arc, time::Duration};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use http::{Method, Request, Response, StatusCode, header};
use kube::{client::Body, core::Status};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{
    failure::{Failure, Trouble},
    outage::Outage,
};
use crate::{Error, hub::Fence, text::describe};

/// How many times a request is sent to a server that asks for patience, as in client-go.
const PATIENCE: u32 = 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);
/// The server gives up on any request but a watch after a minute.
pub const READ_TIMEOUT: Duration = Duration::from_secs(65);

#[derive(Clone)]
pub struct Transport {
    pub client: kube::Client,
    pub server: String,
    pub is_encrypted: bool,
    /// Only a member has one.
    pub outage: Option<Arc<Outage>>,
    pub requests: Arc<Mutex<Requests>>,
}

/// How many requests there have been, by method and by the status of the reply, if there was one.
type Requests = HashMap<(Method, Option<StatusCode>), u64>;

pub type Reply = Response<Bytes>;

impl Transport {
    pub fn new(client: kube::Client, server: &http::Uri, member: Option<&str>) -> Self {
        let (host, is_encrypted) =
            (server.host().unwrap_or_default(), server.scheme_str() == Some("https"));
        let server = server.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"));
        let outage = member.map(|name| Arc::new(Outage::new(name)));
        Self { client, server, is_encrypted, outage, requests: Arc::default() }
    }

    /// The same server, over another client's connections.
    pub fn through(&self, client: kube::Client) -> Self {
        Self { client, ..self.clone() }
    }

    /// The same server, even while it is taken to be down.
    pub fn despite_outage(&self) -> Self {
        Self { outage: None, ..self.clone() }
    }

    /// Fails as soon as a member is known to be down.
    pub async fn unless_down<T, E: From<Failure>>(
        &self,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        match &self.outage {
            // Boxed, or every request to home would carry its future twice over.
            Some(outage) => Box::pin(outage.cut_short(request)).await,
            None => request.await,
        }
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Returns the whole reply, whatever its status. `limit` bounds each wait for the server.
    pub async fn fetch(
        &self,
        request: &Request<Bytes>,
        limit: Duration,
        fence: Option<&Fence>,
    ) -> Result<Reply, Failure> {
        let response = self.open(request, limit, fence).await?;
        // The request has been sent, so not even an outage that began before this means "unsent".
        let reply = self.unless_down(read_whole(response, limit)).await;
        reply.map_err(|failure| Failure::Lost(failure.to_string()))
    }

    /// Returns the reply once its headers are in. A 429 has had no effect, so it is waited out.
    /// With a fence, nothing is sent after the leader's deadline.
    pub async fn open(
        &self,
        request: &Request<Bytes>,
        limit: Duration,
        fence: Option<&Fence>,
    ) -> Result<Response<Body>, Failure> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let send = timeout(limit, self.unless_down(self.send(request.clone().map(Body::from))));
            let response = match fence {
                None => send.await,
                Some(fence) if !fence.is_open() => return Err(Failure::Unsent(Error::NotLeading)),
                // The request may still be waiting for a connection, and dropping it stops that.
                Some(fence) => tokio::select! {
                    biased;
                    () = fence.expired() => return Err(Failure::Lost("the lease ran out".into())),
                    response = send => response,
                },
            };
            let response = response.map_err(|_| timed_out(limit))??;
            // An eviction's 429 is a disruption budget's answer, which the caller should hear.
            let throttled = response.status() == StatusCode::TOO_MANY_REQUESTS
                && !request.uri().path().ends_with("/eviction");
            let Some(pause) = retry_after(&response).filter(|_| throttled) else {
                return Ok(response);
            };
            tracing::warn!(
                path = request.uri().path(),
                ?pause,
                "the server answered 429: waiting as told"
            );
            sleep(pause).await;
            if attempts == PATIENCE {
                return Ok(response);
            }
        }
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<Body>, Failure> {
        let method = request.method().clone();
        let result = self.client.send(request).await;
        let status = result.as_ref().ok().map(Response::status);
        *self.requests.lock().entry((method, status)).or_default() += 1;
        result.map_err(|error| {
            self.outage.iter().for_each(|outage| outage.suspected.notify_one());
            if never_left(&error) {
                Failure::Unsent(error.into())
            } else {
                Failure::Lost(describe(&error))
            }
        })
    }
}

pub async fn read_whole(response: Response<Body>, limit: Duration) -> Result<Reply, Failure> {
    let (parts, body) = response.into_parts();
    let body = timeout(limit, body.collect_bytes()).await.map_err(|_| timed_out(limit))?;
    Ok(Response::from_parts(parts, body.map_err(|error| Failure::Lost(describe(&error)))?))
}

/// The reply without its compression, if it has any.
pub async fn inflated(response: Response<Body>) -> Result<Response<Body>, Failure> {
    /// More than a page of the largest objects that etcd takes.
    const LONGEST: u64 = 1 << 30;
    if response.headers().get(header::CONTENT_ENCODING).is_none_or(|encoding| encoding != "gzip") {
        return Ok(response);
    }
    let ((parts, body), mut plain) =
        (read_whole(response, READ_TIMEOUT).await?.into_parts(), Vec::new());
    let read = MultiGzDecoder::new(&*body).take(LONGEST).read_to_end(&mut plain);
    read.map_err(|error| Failure::Lost(format!("cannot decompress the reply: {error}")))?;
    Ok(Response::from_parts(parts, plain.into()))
}

/// A GET that accepts `accept`.
pub fn get(uri: &str, accept: &str) -> Result<Request<Bytes>, Failure> {
    let request = Request::get(uri).header(header::ACCEPT, accept).body(Bytes::new());
    request.map_err(|error| Failure::Unsent(kube::Error::HttpError(error).into()))
}

pub fn retry_after<B>(response: &Response<B>) -> Option<Duration> {
    let seconds =
        response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.trim().parse().ok()?;
    Some(Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
}

pub fn is_protobuf<B>(response: &Response<B>) -> bool {
    let content_type = response.headers().get(header::CONTENT_TYPE);
    content_type
        .is_some_and(|value| value.as_bytes().starts_with(trueup_protobuf::CONTENT_TYPE.as_bytes()))
}

/// The server's account of a failure, which may be a `Status` in either encoding, or plain text.
pub fn status_of(reply: &Reply) -> Status {
    let status: Option<Status> = if is_protobuf(reply) {
        let message = trueup_protobuf::unwrap(reply.body()).ok();
        trueup_protobuf::Schema::of("v1", "Status")
            .zip(message)
            .and_then(|(schema, message)| schema.decode(message).ok())
    } else {
        serde_json::from_slice(reply.body()).ok()
    };
    let status = status.filter(|status| !status.message.is_empty()).unwrap_or_else(|| {
        let text = String::from_utf8_lossy(&reply.body()[..reply.body().len().min(512)]);
        Status::failure(text.trim(), reply.status().canonical_reason().unwrap_or_default())
    });
    status.with_code(reply.status().as_u16())
}

/// A reply such as the server would send with this `Status`.
pub fn reply_of(code: StatusCode, status: Status) -> Reply {
    let mut body = serde_json::json!(status.with_code(code.as_u16()));
    body["kind"] = "Status".into();
    body["apiVersion"] = "v1".into();
    let mut reply = Response::new(body.to_string().into());
    *reply.status_mut() = code;
    reply
}

impl Trouble {
    pub fn answered(reply: &Reply) -> Self {
        Self::Answered { status: status_of(reply).boxed(), retry_after: retry_after(reply) }
    }
}

pub fn timed_out(limit: Duration) -> Failure {
    Failure::Lost(format!("no reply within {limit:?}"))
}

fn never_left(error: &kube::Error) -> bool {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    matches!(error, kube::Error::Auth(_))
        || causes.any(|cause| {
            cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
        })
}
