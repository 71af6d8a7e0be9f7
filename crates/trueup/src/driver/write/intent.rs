//! What a request means to do, read from its method, path and body.

use std::fmt;

use bytes::Bytes;
use http::{Method, Request, header};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use smol_str::SmolStr;

use super::target::Target;
use crate::engine::{Uid, Version};

/// Subresources that take a POST and store nothing.
const TUNNELS: [&str; 5] = ["exec", "attach", "portforward", "proxy", "token"];

/// Marks a request whose second copy would change nothing, though it has no version guard.
#[derive(Clone)]
pub struct Repeatable;

pub struct Intent {
    pub request: Request<Bytes>,
    pub target: Target,
    pub verb: Verb,
    /// The body, if it is JSON. Of a JSON patch, only the operations on metadata.
    pub body: Value,
    /// The version that the object must have for the write to succeed.
    pub version_guard: Option<Version>,
    /// The uid that it must have.
    pub uid_guard: Option<Uid>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Create,
    /// A PUT or a PATCH, or a POST to a subresource.
    Update,
    Delete,
}

impl Repeatable {
    pub fn mark<B>(mut request: Request<B>) -> Request<B> {
        request.extensions_mut().insert(Self);
        request
    }
}

impl Intent {
    /// `None` for a request that changes no object: a read, a dry run, or a tunnel such as exec.
    pub fn of(request: &Request<Bytes>) -> Option<Self> {
        let mut target = Target::parse(request.uri().path())?;
        let verb = match *request.method() {
            Method::POST if target.name.is_none() => Verb::Create,
            Method::POST | Method::PUT | Method::PATCH => Verb::Update,
            Method::DELETE => Verb::Delete,
            _ => return None,
        };
        let body = parse(request.body());
        let mut query =
            form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let dry_run = match (verb, target.subresource.as_deref()) {
            // The server takes a DELETE's options from its body if it has one, and not the query.
            (Verb::Delete, _) if !request.body().is_empty() => body["dryRun"].get(0).is_some(),
            (_, Some("eviction")) if body["deleteOptions"]["dryRun"].get(0).is_some() => true,
            _ => query.any(|(name, _)| name == "dryRun"),
        };
        if dry_run || target.subresource.as_deref().is_some_and(|name| TUNNELS.contains(&name)) {
            return None;
        }

        let guard = |field: &str| match (verb, &body) {
            (Verb::Create, _) => None,
            (Verb::Delete, _) => body["preconditions"][field].as_str(),
            (Verb::Update, Value::Array(operations)) => {
                let path = format!("/metadata/{field}");
                operations.iter().find(|operation| operation["path"] == *path)?["value"].as_str()
            }
            (Verb::Update, _) => body["metadata"][field].as_str(),
        };
        let version_guard =
            guard("resourceVersion").and_then(|version| Version::parse(version).ok());
        let version_guard = version_guard.filter(|version| *version != Version::default());
        let uid_guard = guard("uid").filter(|uid| !uid.is_empty()).map(Uid::from);
        if verb == Verb::Create {
            target.name =
                body["metadata"]["name"].as_str().filter(|name| !name.is_empty()).map(Into::into);
        }
        Some(Self { request: request.clone(), target, verb, body, version_guard, uid_guard })
    }

    /// The `generateName` of a create that has no name yet.
    pub fn name_prefix(&self) -> Option<&str> {
        let prefix = self.body["metadata"]["generateName"].as_str();
        prefix.filter(|prefix| {
            self.verb == Verb::Create && self.target.name.is_none() && !prefix.is_empty()
        })
    }

    pub fn set_name(&mut self, name: &str) {
        self.body["metadata"]["name"] = name.into();
        self.target.name = Some(name.into());
        *self.request.body_mut() = self.body.to_string().into();
        self.request.headers_mut().remove(header::CONTENT_LENGTH);
    }

    /// Whether sending it twice can take effect only once.
    pub fn is_repeatable(&self) -> bool {
        let guarded = match self.verb {
            Verb::Create => true,
            Verb::Delete => self.uid_guard.is_some() || self.version_guard.is_some(),
            Verb::Update => {
                self.version_guard.is_some()
                    || self.request.extensions().get::<Repeatable>().is_some()
            }
        };
        guarded && self.target.name.is_some()
    }
}

/// Every status write is a JSON patch, so building that one's whole tree is worth avoiding.
fn parse(body: &[u8]) -> Value {
    #[derive(Deserialize)]
    struct Operation<'a> {
        path: SmolStr,
        #[serde(borrow)]
        value: Option<&'a RawValue>,
    }

    let Ok(patch) = serde_json::from_slice::<Vec<Operation>>(body) else {
        return serde_json::from_slice(body).unwrap_or_default();
    };
    let on_metadata = patch.iter().filter(|operation| operation.path.starts_with("/metadata/"));
    on_metadata.map(|Operation { path, value }| json!({"path": path, "value": value})).collect()
}

impl fmt::Display for Intent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match *self.request.method() {
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            _ => "delete",
        };
        write!(f, "{verb} {}", self.target)
    }
}
