//! The HTTPS server. It has threads of its own, so that busy reconcilers and stuck handlers can't hold
//! each other up.

mod body;
mod connection;
mod metrics;
mod reviews;
mod routes;

use std::{io, sync::Arc, time::Duration};

use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
    task::JoinHandle,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use self::connection::Connection;
pub use self::routes::{READINESS_PATH, Routes};

/// One more closes the least useful, so that idle connections can't keep the API server out.
const MOST_CONNECTIONS: usize = 512;
/// How long a stop goes on answering, with `Connection: close`. To close an idle connection at once
/// would cut off a request that is on its way.
const LINGER: Duration = Duration::from_secs(1);

/// Dropping it drops every connection.
pub struct Server {
    runtime: Option<Runtime>,
    accepting: JoinHandle<io::Result<()>>,
    routes: Arc<Routes>,
}

impl Server {
    pub fn start(listener: TcpListener, routes: Arc<Routes>) -> io::Result<Self> {
        tracing::info!(address = %listener.local_addr()?, "serving webhooks");
        let listener = listener.into_std()?;
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .max_blocking_threads(routes.most_calls())
            .thread_name("webhooks")
            .enable_all()
            .build()?;
        let accepting = runtime.spawn(accept(listener, routes.clone()));
        Ok(Self { runtime: Some(runtime), accepting, routes })
    }

    /// Serves until `stop`, and then answers the requests that have begun.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> io::Result<()> {
        tokio::select! {
            ended = &mut self.accepting => return ended?,
            () = stop => self.routes.draining.cancel(),
        }
        (&mut self.accepting).await?
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A handler that never returns is left behind.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn accept(listener: std::net::TcpListener, routes: Arc<Routes>) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let (mut open, closed) = (Vec::<Connection>::new(), CancellationToken::new());
    let accepting = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    open.retain(Connection::is_open);
                    if open.len() >= MOST_CONNECTIONS {
                        let least = (0..open.len()).min_by_key(|position| open[*position].worth());
                        open.swap_remove(least.unwrap_or_default());
                    }
                    open.push(Connection::open(stream, routes.clone(), closed.clone()));
                }
                Err(error) => {
                    // Most likely out of file descriptors, which only time can mend.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
            // Lets the connections be answered before a burst brings more.
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        () = accepting => {}
        () = async { routes.draining.cancelled().await; sleep(LINGER).await } => {}
    }
    drop(listener);
    closed.cancel();
    for connection in open {
        connection.ended().await;
    }
    Ok(())
}
