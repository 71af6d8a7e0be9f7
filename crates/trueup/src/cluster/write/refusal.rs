//! The 5xx replies that are known to come before storage.
//!
//! The server gives a 500 for any error that it didn't classify, so only the message tells these from
//! a write that may have landed. A conversion webhook's failure isn't here, since it can follow
//! storage, nor is etcd's "database space exceeded", which it says of a write that it has applied.

use http::StatusCode;
use kube::core::Status;

use crate::cluster::transport::{self, Reply};

/// The caller's mistakes, which no retry can mend.
const MISTAKES: [&str; 11] = [
    // An apply with an unknown, mistyped or repeated field, or with a value that doesn't parse.
    "failed to create typed patch object",
    "failed to convert new object",
    "failed to convert new typed object",
    "failed to convert to unversioned",
    // A strategic merge patch that doesn't fit the kind.
    "does not contain declared merge key",
    "unable to find api field in struct",
    "unknown patch type",
    "resourceVersion should not be set on objects to be created",
    // An object that is too large: for etcd, for the server's connection to it, and for etcd's end of that.
    "etcdserver: request is too large",
    "trying to send message larger than max",
    "received message larger than max",
];

/// Failures of admission, allocation and field management, which may pass.
const OBSTACLES: [&str; 15] = [
    "failed calling webhook",
    "admission webhook \"",
    "ValidatingAdmissionWebhook/",
    // A mutating webhook's patch doesn't fit the object.
    "operation does not apply",
    "jsonpatch ",
    "resource quota evaluation timed out",
    "error resolving quota",
    "failed to allocate a serviceIP",
    "failed to allocate a nodePort",
    "failed to allocate a HealthCheck NodePort",
    "failed to create new object",
    "failed to convert live object",
    "failed to create typed live object",
    "failed to decode managed fields",
    "failed to create manager for existing fields",
];

/// Gives a caller's mistake the 400 that it should have had.
pub fn corrected(reply: Reply) -> Reply {
    match server_error(&reply).filter(|message| mentions(message, &MISTAKES)) {
        Some(message) => {
            transport::reply_of(StatusCode::BAD_REQUEST, Status::failure(&message, "BadRequest"))
        }
        None => reply,
    }
}

/// Whether a reply that isn't a success leaves open that the write was stored, or will be.
pub fn is_doubtful(reply: &Reply) -> bool {
    server_error(reply).is_some_and(|message| !mentions(&message, &OBSTACLES))
}

pub fn is_for_quota(reply: &Reply) -> bool {
    reply.status() == StatusCode::FORBIDDEN
        && mentions(&transport::status_of(reply).message, &["exceeded quota", "unknown for quota"])
}

fn server_error(reply: &Reply) -> Option<String> {
    reply.status().is_server_error().then(|| transport::status_of(reply).message)
}

fn mentions(message: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| message.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_500_is_a_doubt_unless_it_is_known_to_come_before_storage() {
        for (message, code, doubtful) in [
            ("etcdserver: request is too large", 400, false),
            (r#"admission webhook "a.example.com" denied the request: later"#, 500, false),
            ("Internal error occurred: failed to allocate a serviceIP: range is full", 500, false),
            ("etcdserver: request timed out", 500, true),
            ("etcdserver: mvcc: database space exceeded", 500, true),
            ("conversion webhook for example.com/v1, Kind=Website failed", 500, true),
        ] {
            let status = Status::failure(message, "");
            let reply = corrected(transport::reply_of(StatusCode::INTERNAL_SERVER_ERROR, status));
            assert_eq!(
                (reply.status().as_u16(), is_doubtful(&reply)),
                (code, doubtful),
                "{message}"
            );
        }
    }
}
