//! Taking chance out of the order of a kube-rs operator's requests.
//!
//! kube-runtime polls its reconcilers in a `HashMap`'s order, which no user can change. So the
//! requests of one instant are gathered, and sent on sorted.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use kube::{Client, client::Body};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};
use tower::BoxError;

type Waiting = (Instant, Request<Bytes>, oneshot::Sender<kube::Result<Response<Body>>>);

pub fn in_order(client: Client) -> Client {
    let (queue, mut queued) = mpsc::unbounded_channel::<Waiting>();
    tokio::spawn(async move {
        let mut waiting = Vec::new();
        loop {
            if waiting.is_empty() && queued.recv_many(&mut waiting, 1).await == 0 {
                return;
            }
            // Time moves on only when the operator has done all that it can in this instant.
            tokio::time::sleep(Duration::from_millis(1)).await;
            waiting.extend(std::iter::from_fn(|| queued.try_recv().ok()));
            let mut batch = Vec::from_iter(waiting.extract_if(.., |(at, ..)| *at < Instant::now()));
            batch.sort_by_cached_key(|(_, request, _)| {
                (request.uri().to_string(), request.body().clone())
            });
            for (_, request, reply) in batch {
                let client = client.clone();
                tokio::spawn(
                    async move { _ = reply.send(client.send(request.map(Body::from)).await) },
                );
            }
        }
    });
    let send = move |request: Request<Body>| {
        let queue = queue.clone();
        async move {
            let ((head, body), (reply, replied)) = (request.into_parts(), oneshot::channel());
            queue.send((
                Instant::now(),
                Request::from_parts(head, body.collect_bytes().await?),
                reply,
            ))?;
            Ok::<_, BoxError>(replied.await??)
        }
    };
    Client::new(tower::service_fn(send), "default")
}
