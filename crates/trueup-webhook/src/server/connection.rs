//! One connection, from its handshake to its end.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use http::{HeaderValue, header::CONNECTION};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    time::{Instant, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::routes::Routes;

const LONGEST_HANDSHAKE: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which the API server keeps one, so that it is the side that closes.
const LONGEST_IDLE: Duration = Duration::from_secs(120);
/// One that opened or was answered this recently is probably about to be used.
const FRESH: Duration = Duration::from_secs(1);
const LONGEST_HEAD: usize = 64 << 10;

/// Dropping it closes it.
pub struct Connection {
    task: AbortOnDropHandle<()>,
    usage: Arc<Mutex<Usage>>,
}

#[derive(Clone, Copy)]
struct Usage {
    has_succeeded: bool,
    is_busy: bool,
    since: Instant,
}

impl Connection {
    /// At `closed` it ends, once any request that it is in the middle of is answered.
    pub fn open(stream: TcpStream, routes: Arc<Routes>, closed: CancellationToken) -> Self {
        let usage = Arc::new(Mutex::new(Usage {
            has_succeeded: false,
            is_busy: false,
            since: Instant::now(),
        }));
        let shared = usage.clone();
        let task = tokio::spawn(async move {
            let mut serving = pin!(serve(stream, &routes, &shared));
            if closed.run_until_cancelled(&mut serving).await.is_none() && shared.lock().is_busy {
                serving.await;
            }
        });
        Self { task: AbortOnDropHandle::new(task), usage }
    }

    pub fn is_open(&self) -> bool {
        !self.task.is_finished()
    }

    pub fn worth(&self) -> impl Ord + use<> {
        let Usage { has_succeeded, is_busy, since } = *self.usage.lock();
        (is_busy, since.elapsed() < FRESH, has_succeeded, since)
    }

    pub async fn ended(self) {
        _ = self.task.await;
    }
}

async fn serve(stream: TcpStream, routes: &Arc<Routes>, usage: &Mutex<Usage>) {
    _ = stream.set_nodelay(true);
    let handshake = async {
        // A replica that has just started is about to read its certificate.
        let tls =
            routes.certificate.tls.subscribe().wait_for(Option::is_some).await.ok()?.clone()?;
        let accepted = TlsAcceptor::from(tls).accept(stream).await;
        accepted.inspect_err(|error| tracing::debug!(%error, "a handshake failed")).ok()
    };
    let Ok(Some(stream)) = timeout(LONGEST_HANDSHAKE, handshake).await else { return };
    let service = service_fn(|request| async move {
        usage.lock().is_busy = true;
        let mut response = routes.answer(request).await;
        // A last response keeps its connection busy until it has been written.
        let is_last = routes.draining.is_cancelled();
        if is_last {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let has_succeeded = response.status().is_success();
        *usage.lock() = Usage { has_succeeded, is_busy: is_last, since: Instant::now() };
        Ok::<_, Infallible>(response)
    });
    _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(LONGEST_IDLE)
        .max_buf_size(LONGEST_HEAD)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
