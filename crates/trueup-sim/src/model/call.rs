//! A request, taken apart.

use std::{collections::BTreeMap, fmt};

use bytes::Bytes;
use http::{Method, Request, header};
use serde_json::Value;
use trueup_judge::qualified;

use crate::json::{name, namespace, text};

pub const JSON: &str = "application/json";
pub const MERGE: &str = "application/merge-patch+json";
pub const APPLY: &str = "application/apply-patch+yaml";

/// A request to the API server.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// As RBAC names it. It is the HTTP method where RBAC has no name.
    pub verb: String,
    /// Of an HTTP request, without its query.
    pub path: String,
    /// Such as `apps/v1`. It is empty outside the API groups.
    pub api_version: String,
    /// The plural name. It is empty for discovery.
    pub resource: String,
    /// Empty for all namespaces, or for a cluster-scoped resource.
    pub namespace: String,
    /// The name in the path, which a create over HTTP doesn't have.
    pub name: String,
    /// Such as `status`.
    pub subresource: String,
    /// The parameters that have a value.
    pub query: BTreeMap<String, String>,
    /// The body's media type.
    pub media: String,
    /// The `Accept` header.
    pub accept: String,
    /// The field manager of a write that names none.
    pub agent: String,
    /// The call in the operator's code that a delete comes from, if it says.
    pub origin: String,
    /// Null if there is none, and a string if it doesn't parse.
    pub body: Value,
}

impl Call {
    pub(crate) fn parse(request: &Request<Bytes>) -> Self {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let before = |name, end| header(name).and_then(|value| value.split(end).next());
        let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let mut call = Self {
            path: request.uri().path().trim_end_matches('/').into(),
            query: query.into_owned().filter(|(_, value)| !value.is_empty()).collect(),
            media: before(header::CONTENT_TYPE, ';').unwrap_or(JSON).into(),
            accept: header(header::ACCEPT).unwrap_or_default().into(),
            agent: before(header::USER_AGENT, '/').unwrap_or("unknown").into(),
            origin: header(header::HeaderName::from_static("trueup-call"))
                .unwrap_or_default()
                .into(),
            ..Self::default()
        };
        call.read_path();
        call.body = match &request.body()[..] {
            [] => Value::Null,
            bytes => serde_json::from_slice(bytes).unwrap_or_else(|error| error.to_string().into()),
        };
        let verb = match (request.method(), call.name.is_empty()) {
            (&Method::GET, _) if call.is_set("watch") => "watch",
            (&Method::GET, true) if !call.resource.is_empty() => "list",
            (&Method::GET, _) => "get",
            (&Method::POST, _) => "create",
            (&Method::PUT, _) => "update",
            (&Method::PATCH, _) => "patch",
            (&Method::DELETE, true) => "deletecollection",
            (&Method::DELETE, false) => "delete",
            (other, _) => other.as_str(),
        };
        Self { verb: verb.into(), ..call }
    }

    /// A request about `object`, from inside the simulation.
    pub fn about(verb: &str, resource: &str, object: &Value) -> Self {
        Self {
            verb: verb.into(),
            api_version: text(&object["apiVersion"]).into(),
            resource: resource.into(),
            namespace: namespace(object).into(),
            name: name(object).into(),
            media: if verb == "patch" { MERGE } else { JSON }.into(),
            agent: "test".into(),
            ..Self::default()
        }
    }

    /// Whether it may store something.
    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str()) && !self.is_dry_run()
    }

    /// The name in the path, or else in the body.
    pub fn object_name(&self) -> &str {
        if self.name.is_empty() { name(&self.body) } else { &self.name }
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.query.contains_key("dryRun") || self.body["dryRun"][0].is_string()
    }

    pub(crate) fn is_set(&self, parameter: &str) -> bool {
        !["", "0", "false"].contains(&self.parameter(parameter))
    }

    pub(crate) fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub(crate) fn group(&self) -> &str {
        self.api_version.rsplit_once('/').map_or("", |(group, _)| group)
    }

    /// Such as `pods` or `pods/status`.
    pub(crate) fn full_resource(&self) -> String {
        [self.resource.as_str(), &self.subresource].join("/").trim_end_matches('/').into()
    }

    /// The verb as people say it.
    pub(crate) fn action(&self) -> &str {
        if self.media == APPLY { "apply" } else { &self.verb }
    }

    fn read_path(&mut self) {
        let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy();
        let parts = Vec::from_iter(self.path.split('/').skip(1).map(decode));
        let parts = Vec::from_iter(parts.iter().map(AsRef::as_ref));
        let (api_version, rest) = match &parts[..] {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let part = |position: usize| rest.get(position).copied().unwrap_or_default().to_owned();
        (self.resource, self.name) = (part(0), part(1));
        self.subresource = rest.get(2..).unwrap_or_default().join("/");
        (self.api_version, self.namespace) = (api_version, namespace.into());
    }
}

/// Such as `create pods/web-x7k2p` or `patch websites/shop/blog/status`.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.resource.is_empty() {
            return write!(f, "{} {}", self.verb, self.path);
        }
        write!(f, "{} {}", self.action(), self.resource)?;
        match (self.object_name(), text(&self.body["metadata"]["generateName"])) {
            ("", "") => {}
            // An Event's name is often made from the real clock, and says nothing.
            _ if self.resource == "events" => {}
            ("", prefix) => write!(f, "/{}*", qualified(&self.namespace, prefix))?,
            (name, _) => write!(f, "/{}", qualified(&self.namespace, name))?,
        }
        if self.subresource.is_empty() { Ok(()) } else { write!(f, "/{}", self.subresource) }
    }
}
