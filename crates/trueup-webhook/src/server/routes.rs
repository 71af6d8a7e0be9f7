//! Finding a request's webhook, and keeping it within its limits.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::body::Incoming;
use tokio::{
    sync::Semaphore,
    task::spawn_blocking,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;
use trueup::prometheus_client::registry::Registry;
use trueup::text::printable;

use super::{
    body::{BUDGET, Body, MIB, Refusal, too_many_large},
    metrics::Metrics,
    reviews::{Call, LONGEST_OBJECT},
};
use crate::{Webhooks, certificates::Current, stores::Stores, webhooks::CONVERSION_PATH};

pub const READINESS_PATH: &str = "/readyz";
/// Of one webhook at once. A handler that is stuck keeps its place, so it can starve only its own webhook.
const MOST_CALLS: usize = 64;
/// The API server takes 3 MiB, and an update's review has two objects. It is also how much may be
/// decoded at once, since that takes many times the room.
const LONGEST_ADMISSION: usize = 8 * MIB;
/// A review of this size never waits for that.
const SMALL: usize = 32 << 10;
/// How long the API server waits for a conversion.
const CONVERSION_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Routes {
    pub certificate: Arc<Current>,
    pub stores: Arc<Stores>,
    /// Cancelled when readiness need wait no longer for the stores.
    pub warm: CancellationToken,
    pub(super) draining: CancellationToken,
    webhooks: Arc<Webhooks>,
    by_path: HashMap<String, Route>,
    client: kube::Client,
    budget: Arc<Semaphore>,
    decoding: Arc<Semaphore>,
    metrics: Metrics,
}

struct Route {
    hook: Option<usize>,
    places: Arc<Semaphore>,
}

impl Routes {
    pub fn new(
        webhooks: Webhooks,
        stores: Stores,
        client: kube::Client,
        registry: &mut Registry,
    ) -> Self {
        let hooks = webhooks
            .hooks
            .iter()
            .enumerate()
            .map(|(position, hook)| (hook.path.clone(), Some(position)));
        let conversion = webhooks.conversions.first().map(|_| (CONVERSION_PATH.to_owned(), None));
        let route =
            |(path, hook)| (path, Route { hook, places: Semaphore::new(MOST_CALLS).into() });
        let by_path = HashMap::from_iter(hooks.chain(conversion).map(route));
        Self {
            certificate: Current::new(registry).into(),
            stores: stores.into(),
            warm: CancellationToken::new(),
            draining: CancellationToken::new(),
            webhooks: webhooks.into(),
            metrics: Metrics::new(registry, by_path.keys()),
            by_path,
            client,
            budget: Semaphore::new(BUDGET).into(),
            decoding: Semaphore::new(LONGEST_ADMISSION).into(),
        }
    }

    /// Whether this replica should be sent requests. It never depends on a webhook's being called.
    pub fn readiness(&self) -> Result<(), String> {
        match self.certificate.obstacle.lock().clone() {
            Some(obstacle) => Err(obstacle),
            None if self.draining.is_cancelled() => Err("stopping".into()),
            None if !self.warm.is_cancelled() => {
                Err("the handlers' stores are being listed".into())
            }
            None => Ok(()),
        }
    }

    pub(super) fn most_calls(&self) -> usize {
        // One more, for whatever a handler's own futures run on a blocking thread.
        (self.by_path.len() + 1) * MOST_CALLS
    }

    pub(super) async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let Some((path, route)) = self.by_path.get_key_value(request.uri().path()) else {
            return plain(match (request.uri().path(), self.readiness()) {
                (READINESS_PATH, Ok(())) => (StatusCode::OK, "ok".into()),
                (READINESS_PATH, Err(obstacle)) => (StatusCode::SERVICE_UNAVAILABLE, obstacle),
                _ => (StatusCode::NOT_FOUND, "no webhook has this path".into()),
            });
        };
        let _flight = self.metrics.begin(path);
        let response = self
            .review(route, request)
            .await
            .map_or_else(plain, |json| respond(StatusCode::OK, "application/json", json));
        self.metrics.requests(path, response.status()).inc();
        response
    }

    async fn review(&self, route: &Route, request: Request<Incoming>) -> Result<String, Refusal> {
        if request.method() != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "a review is sent by POST".into()));
        }
        let (webhooks, stores) = (self.webhooks.clone(), self.stores.clone());
        let call = Arc::new(Call {
            webhooks,
            stores,
            client: self.client.clone(),
            hook: route.hook,
            subject: OnceLock::new(),
        });
        let (limit, time, panics) = match call.admitter() {
            Some(admitter) => {
                (LONGEST_ADMISSION, admitter.options.timeout, &self.metrics.admission_panics)
            }
            None => (BUDGET, CONVERSION_TIMEOUT, &self.metrics.conversion_panics),
        };
        // What is left of the API server's patience is for our answer to reach it.
        let time = time * 9 / 10;
        let deadline = Instant::now() + time;
        let body = Body::read(request.into_body(), limit, time, &self.budget).await?;

        let place = timeout_at(deadline, route.places.clone().acquire_owned()).await;
        let place = place.map_err(|_| {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{MOST_CALLS} calls of this webhook are still running"),
            )
        })?;
        // A conversion decodes one object at a time.
        let decoded =
            body.bytes.len().min(if route.hook.is_some() { limit } else { LONGEST_OBJECT });
        let room = self.decoding.clone().acquire_many_owned(decoded.saturating_sub(SMALL) as u32);
        let room = match decoded > SMALL {
            true => Some(timeout_at(deadline, room).await.map_err(|_| too_many_large())?),
            false => None,
        };
        let running = call.clone();
        let answering = spawn_blocking(move || {
            let (body, _place, _room) = (body, place, room);
            running.answer(&body.bytes)
        });
        match timeout_at(deadline, answering).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(error)) if error.is_cancelled() => {
                call.failure(StatusCode::SERVICE_UNAVAILABLE, "the process is ending".into())
            }
            // Its message may quote anything, and is in the log.
            Ok(Err(_)) => {
                panics.inc();
                call.failure(StatusCode::INTERNAL_SERVER_ERROR, "the handler panicked".into())
            }
            Err(_) => {
                call.failure(StatusCode::GATEWAY_TIMEOUT, format!("the handler took over {time:?}"))
            }
        }
    }
}

fn plain((status, text): Refusal) -> Response<Full<Bytes>> {
    respond(status, "text/plain; charset=utf-8", printable(&text) + "\n")
}

fn respond(status: StatusCode, media: &'static str, body: String) -> Response<Full<Bytes>> {
    let (mut head, ()) = Response::new(()).into_parts();
    head.status = status;
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(media));
    Response::from_parts(head, body.into())
}
