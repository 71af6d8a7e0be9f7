//! The user's own metrics, readiness checks and routes.

use std::{fmt::Write, panic::AssertUnwindSafe};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use prometheus_client::registry::Registry;

use crate::{
    text::describe,
    types::error::{BoxError, describe_panic},
};

const LONGEST_BODY: usize = 1 << 20;

type Check = dyn Fn() -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync;
type Handler = dyn Fn(Request<Vec<u8>>) -> BoxFuture<'static, Response<Vec<u8>>> + Send + Sync;

#[derive(Default)]
pub struct Additions {
    pub metrics: Vec<Registry>,
    pub checks: Vec<(String, Box<Check>)>,
    pub routes: Vec<(String, Box<Handler>)>,
}

impl Additions {
    pub fn check(&self) -> Result<(), String> {
        let mut taken = vec!["/metrics", "/why"];
        for (path, _) in &self.routes {
            if !path.starts_with('/') {
                return Err(format!("the route {path:?} must begin with a slash"));
            }
            if taken.contains(&path.as_str()) {
                return Err(format!("the route {path:?} is taken"));
            }
            taken.push(path);
        }
        Ok(())
    }

    /// One line for each check that fails.
    pub async fn failed_checks(&self) -> String {
        let checks = self
            .checks
            .iter()
            .map(|(_, check)| AssertUnwindSafe(async { check().await }).catch_unwind());
        let mut lines = String::new();
        for ((name, _), result) in self.checks.iter().zip(join_all(Vec::from_iter(checks)).await) {
            let reason = match result {
                Ok(Ok(())) => continue,
                Ok(Err(error)) => describe(&*error),
                Err(panic) => describe_panic(&*panic),
            };
            _ = writeln!(lines, "{name}: {}", reason.replace(char::is_control, " "));
        }
        lines
    }

    pub async fn answer(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Vec<u8>>, (StatusCode, &'static str)> {
        let (head, body) = request.into_parts();
        let asked = head.uri.path();
        let covers = |path: &str| asked == path || (path.ends_with('/') && asked.starts_with(path));
        let route =
            self.routes.iter().filter(|(path, _)| covers(path)).max_by_key(|(path, _)| path.len());
        let (path, handler) = route.ok_or((StatusCode::NOT_FOUND, "no such path\n"))?;
        let body =
            Limited::new(body, LONGEST_BODY).collect().await.map_err(|error| match error
                .is::<LengthLimitError>(
            ) {
                true => (StatusCode::PAYLOAD_TOO_LARGE, "the body is over 1 MiB\n"),
                false => (StatusCode::BAD_REQUEST, "the body is cut short\n"),
            })?;
        let request = Request::from_parts(head, body.to_bytes().into());
        AssertUnwindSafe(async { handler(request).await }).catch_unwind().await.map_err(|panic| {
            tracing::error!(path, "a route {}", describe_panic(&*panic));
            (StatusCode::INTERNAL_SERVER_ERROR, "the handler failed\n")
        })
    }
}
