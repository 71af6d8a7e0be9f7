//! A `kube::Client` whose requests go to the model.

use std::{future::pending, io, sync::Arc};

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use kube::{Client, client::Body};
use serde_json::Value;
use tokio::time::sleep;

use super::{
    director::{Director, Fate, Loss, Shared},
    stream,
};
use crate::model::{Answer, Call, failure};

type Content = UnsyncBoxBody<Bytes, io::Error>;

/// The client of one process. Call it inside the run's Tokio runtime.
pub fn connect<D: Director>(director: &Shared<D>, process: usize) -> Client {
    let director = director.clone();
    Client::new(
        tower::service_fn(move |request| exchange(director.clone(), process, request)),
        "default",
    )
}

/// Takes a message to the other side, where `land` runs, and brings back the answer.
pub async fn carry<T: Send + 'static>(
    fate: Fate,
    land: impl FnOnce() -> Option<T> + Send + 'static,
) -> Result<T, Loss> {
    if fate.loss == Some(Loss::Request) {
        sleep(fate.there).await;
        return Err(Loss::Request);
    }
    // A task of its own: a message that has left arrives, whatever becomes of its sender.
    let landing = tokio::spawn(async move {
        sleep(fate.there).await;
        land()
    });
    let outcome = match fate.loss {
        Some(Loss::Patience) => Err(Loss::Patience),
        loss => match landing.await {
            Ok(Some(answer)) => loss.map_or(Ok(answer), Err),
            Ok(None) | Err(_) => pending().await,
        },
    };
    sleep(fate.back).await;
    outcome
}

async fn exchange<D: Director>(
    director: Shared<D>,
    process: usize,
    request: Request<Body>,
) -> io::Result<Response<Content>> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await.map_err(io::Error::other)?;
    let call = Arc::new(Call::parse(&Request::from_parts(head, body)));
    let Some((fate, ticket)) = director.lock().sending(process, &call) else {
        return pending().await;
    };
    let land = {
        let (director, ticket, call) = (director.clone(), ticket.clone(), call.clone());
        move || {
            let mut director = director.lock();
            let answer = director.landing(&ticket, &call);
            director.cluster().publish();
            answer
        }
    };
    let reply = match carry(fate, land).await {
        Ok(Answer::Watch(watch)) => {
            return Ok(Response::new(stream::open(director, process, *watch)));
        }
        Ok(Answer::Reply(reply)) => Some(reply),
        Err(Loss::Patience) => Some((504, failure(504, "Timeout", "the request timed out").into())),
        Err(Loss::Request | Loss::Reply) => None,
    };
    if !director.lock().replying(&ticket, &call, reply.as_ref()) {
        return pending().await;
    }
    let (code, body) = reply.ok_or(io::ErrorKind::ConnectionReset)?;
    let (media, bytes) = match &*body {
        Value::String(text) => ("text/plain", text.clone().into_bytes()),
        object => ("application/json", serde_json::to_vec(object)?),
    };
    let content = Full::from(bytes).map_err(io::Error::other).boxed_unsync();
    Response::builder()
        .status(code)
        .header(header::CONTENT_TYPE, media)
        .body(content)
        .map_err(io::Error::other)
}
