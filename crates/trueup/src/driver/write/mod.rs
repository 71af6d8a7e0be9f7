//! The write layer: a service under `kube::Client`, so that it covers every verb of any `Api`.

mod intent;
mod limit;
mod look;
mod record;
mod refusal;
mod send;
mod summary;
mod target;
mod yaml;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, Request, Response};
use kube::{Client, client::Body};
use tracing::Instrument;

use self::{intent::Intent, record::Recorder};
pub use self::{
    intent::{Advisory, Repeatable},
    limit::WriteLimit,
};
use super::{
    Pass, Shared,
    transport::{self, Failure, READ_TIMEOUT, Reply},
};
use crate::{Error, types::error::BoxError};

/// One write, from the moment that it is admitted.
struct Write {
    shared: Arc<Shared>,
    pass: Option<Arc<Pass>>,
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

/// A client whose writes belong to `pass`, or to the manager.
pub fn client(shared: Arc<Shared>, pass: Option<Arc<Pass>>) -> Client {
    let namespace = pass.as_ref().and_then(|pass| pass.key.namespace());
    let namespace = namespace.unwrap_or(shared.transport.default_namespace()).to_owned();
    Client::new(
        tower::service_fn(move |request| handle(shared.clone(), pass.clone(), request)),
        namespace,
    )
}

async fn handle(
    shared: Arc<Shared>,
    pass: Option<Arc<Pass>>,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let (parts, body) = request.into_parts();
    let mut request = Request::from_parts(parts, body.collect_bytes().await?);
    yaml::protect(&mut request);
    let Some(intent) = Intent::of(&request) else {
        return pass_on(&shared, &request).await.map_err(|failure| match failure {
            Failure::Unsent(error) => error.into(),
            Failure::Lost(reason) => reason.into(),
        });
    };
    drop(request);

    // Under the lock that closes the pass, so that it either waits for this write or refuses it.
    let admit = |pass: &Arc<Pass>| {
        shared.with(|engine| {
            let open = if pass.is_epilogue { Ok(()) } else { engine.check_open(pass.id) };
            open.map(|()| pass.writes.token())
        })
    };
    let early = (!shared.early_writes.is_closed()).then(|| shared.early_writes.token());
    let token = pass.as_ref().map(admit).transpose()?;
    let span = pass.as_ref().map_or_else(tracing::Span::none, |pass| pass.span.clone());
    let mut write = Write { shared: shared.clone(), pass: pass.clone(), intent };
    // A task of its own, so that the reply is recorded even if the caller stops waiting.
    let task = async move {
        let result = match &pass {
            Some(pass) => {
                let _permit = pass.connections.acquire().await.map_err(|_| Error::PassEnded)?;
                pass.declaration.write_limit.take(write.perform()).await
            }
            None => write.perform().await,
        };
        write.log(&result);
        drop((token, early));
        result
    };
    Ok(shared.writes.spawn(task.instrument(span)).await??.map(Body::from))
}

/// Sends a request that stores nothing.
async fn pass_on(shared: &Shared, request: &Request<Bytes>) -> Result<Response<Body>, Failure> {
    let response = shared.transport.open(request, Duration::MAX, None).await?;
    if request.method() == Method::GET || !response.status().is_server_error() {
        return Ok(response);
    }
    // A dry run is refused as its write would be.
    Ok(refusal::corrected(transport::read_whole(response, READ_TIMEOUT).await?).map(Body::from))
}

impl Write {
    fn log(&self, result: &Result<Reply, Error>) {
        let outcome = match result {
            Ok(reply) => reply.status().to_string(),
            Err(Error::InDoubt { .. }) => "in doubt".into(),
            Err(_) => "not sent".into(),
        };
        tracing::debug!(write = %self.intent, outcome, "wrote");
        if let Some(pass) = &self.pass {
            pass.log_write(|| match self.intent.target.namespace.as_deref() {
                Some(other) if Some(other) != pass.key.namespace() => {
                    format!("{} in {other}: {outcome}", self.intent)
                }
                _ => format!("{}: {outcome}", self.intent),
            });
        }
    }

    fn recorder(&self) -> Recorder {
        Recorder::before_sending(
            self.shared.clone(),
            self.pass.as_ref().map(|pass| pass.id),
            &self.intent.target,
        )
    }
}
