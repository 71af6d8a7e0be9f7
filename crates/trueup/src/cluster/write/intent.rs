//! What a request means to do, read from its method, path and body.

use std::{collections::BTreeMap, fmt};

use bytes::Bytes;
use http::{Method, Request, header};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use smol_str::SmolStr;

use super::target::Target;
use crate::object::{Uid, Version};

/// Subresources that take a POST and store nothing.
const TUNNELS: [&str; 5] = ["exec", "attach", "portforward", "proxy", "token"];
/// The groups of TokenReview, SubjectAccessReview and their like, which are questions.
const REVIEWS: [&str; 2] = ["authentication.k8s.io", "authorization.k8s.io"];

/// Marks a JSON patch that tests a status and then replaces it, so that a second copy changes nothing.
#[derive(Clone)]
pub struct Repeatable;

/// Marks a write that nothing depends on, so that a doubt over it is simply dropped.
#[derive(Clone)]
pub struct Advisory;

pub struct Intent {
    pub request: Request<Bytes>,
    pub target: Target,
    pub verb: Verb,
    /// The `generateName` of a create that came without a name.
    pub name_prefix: Option<String>,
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

impl Advisory {
    pub fn mark<B>(mut request: Request<B>) -> Request<B> {
        request.extensions_mut().insert(Self);
        request
    }
}

impl Intent {
    /// `None` for a request that changes no object: a read, a dry run, a review, or a tunnel such as exec.
    pub fn of(request: &Request<Bytes>) -> Option<Self> {
        let mut target = Target::parse(request.uri().path())
            .filter(|target| !REVIEWS.contains(&target.group.as_str()))?;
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
        let given = |field: &str| {
            let text = body["metadata"][field].as_str().filter(|text| !text.is_empty());
            text.filter(|_| verb == Verb::Create).map(String::from)
        };
        target.name = target.name.or_else(|| given("name"));
        let name_prefix = given("generateName").filter(|_| target.name.is_none());
        Some(Self { request: request.clone(), target, verb, name_prefix, version_guard, uid_guard })
    }

    /// The body, if it is JSON. The tree is ten times the size of the text, so none is kept for a
    /// write that is waiting its turn.
    pub fn body(&self) -> Value {
        serde_json::from_slice(self.request.body()).unwrap_or_default()
    }

    pub fn is_advisory(&self) -> bool {
        self.request.extensions().get::<Advisory>().is_some()
    }

    pub fn sets_status(&self) -> bool {
        self.request.extensions().get::<Repeatable>().is_some()
    }

    /// Whether an object has the status that such a patch sets.
    pub fn is_status_of(&self, object: &Value) -> bool {
        self.body()
            .as_array()
            .and_then(|patch| patch.last())
            .is_some_and(|last| last["value"] == object["status"])
    }

    pub fn set_name(&mut self, name: &str) {
        let mut body = self.body();
        body["metadata"]["name"] = name.into();
        self.target.name = Some(name.into());
        *self.request.body_mut() = body.to_string().into();
        self.request.headers_mut().remove(header::CONTENT_LENGTH);
    }

    /// Whether sending it twice can take effect only once.
    pub fn is_repeatable(&self) -> bool {
        let guarded = match self.verb {
            Verb::Create => true,
            Verb::Delete => self.uid_guard.is_some() || self.version_guard.is_some(),
            Verb::Update => self.version_guard.is_some() || self.sets_status(),
        };
        guarded && self.target.name.is_some()
    }
}

/// The parts of a JSON body that say what it is aimed at. Of a JSON patch, the operations on metadata.
fn parse(body: &[u8]) -> Value {
    #[derive(Deserialize)]
    struct Operation<'a> {
        path: SmolStr,
        #[serde(borrow)]
        value: Option<&'a RawValue>,
    }

    let Ok(patch) = serde_json::from_slice::<Vec<Operation>>(body) else {
        let fields: BTreeMap<SmolStr, &RawValue> = serde_json::from_slice(body).unwrap_or_default();
        let aims = ["metadata", "preconditions", "dryRun", "deleteOptions"];
        return aims.into_iter().map(|field| (field, json!(fields.get(field)))).collect();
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
