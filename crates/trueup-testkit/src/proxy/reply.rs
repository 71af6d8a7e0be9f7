//! Replies that the proxy makes up, in the server's style.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use serde_json::{Value, json};

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(super) type Body = UnsyncBoxBody<Bytes, BoxError>;
pub(super) type Reply = http::Response<Body>;
/// An error cuts the connection, or on HTTP/2 the stream.
pub(super) type Outcome = Result<Reply, BoxError>;

pub(super) const JSON: &str = "application/json";
pub(super) const MESSAGE: &str = "injected by the fault proxy";

pub(super) fn cut() -> BoxError {
    "cut by the fault proxy".into()
}

pub(super) fn status(code: u16) -> Reply {
    let status = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    whole(status, JSON, status_object(status.as_u16()).to_string())
}

pub(super) fn status_object(code: u16) -> Value {
    let reason = match code {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        429 => "TooManyRequests",
        500 => "InternalError",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "",
    };
    json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {},
        "status": "Failure", "message": MESSAGE, "reason": reason, "code": code,
    })
}

pub(super) fn throttled(retry_after: Duration) -> Reply {
    let mut reply = whole(
        StatusCode::TOO_MANY_REQUESTS,
        "text/plain; charset=utf-8",
        format!("429 {MESSAGE}\n"),
    );
    reply
        .headers_mut()
        .insert(header::RETRY_AFTER, (retry_after.as_secs_f64().ceil() as u64).into());
    reply
}

pub(super) fn whole(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Reply {
    let mut reply = Reply::new(full(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

pub(super) fn full(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(BoxError::from).boxed_unsync()
}
