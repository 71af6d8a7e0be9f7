//! What the user adds to the manager's ports.

use futures::FutureExt;
use http::{Request, Response};
use prometheus_client::registry::Registry;

use super::Manager;
use crate::types::error::BoxError;

impl Manager {
    /// Serves a registry's metrics on `/metrics`, beside the runtime's and the usual `process_*`.
    pub fn metrics(mut self, registry: Registry) -> Self {
        self.additions.metrics.push(registry);
        self
    }

    /// Makes `/readyz` fail, on every replica, while `check` does. It is called for each probe, and
    /// the answer shows its name and its error.
    pub fn ready_when<Fut>(
        mut self,
        name: &str,
        check: impl Fn() -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.additions.checks.push((name.into(), Box::new(move || check().boxed())));
        self
    }

    /// Answers requests for `path` on the metrics port, on every replica. A path that ends in a
    /// slash covers all those under it, and the longest match wins.
    ///
    /// Nobody is authenticated. A body over 1 MiB gets a 413, and a handler's panic a 500.
    pub fn route<Fut, B>(
        mut self,
        path: &str,
        handler: impl Fn(Request<Vec<u8>>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Response<B>> + Send + 'static,
        B: Into<Vec<u8>>,
    {
        let handler =
            move |request| handler(request).map(|response| response.map(Into::into)).boxed();
        self.additions.routes.push((path.into(), Box::new(handler)));
        self
    }
}
