//! A request, in the terms that Kubernetes uses for it.

use std::{fmt, time::Instant};

use bytes::Bytes;
use http::{HeaderMap, Method, Uri, request::Parts};

use super::{Fault, wire::Encoding};

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Verb {
    /// Reads one object, or a path that is no resource, such as discovery.
    Get,
    /// Reads a collection.
    List,
    /// Follows a collection.
    Watch,
    /// POST.
    Create,
    /// PUT.
    Update,
    /// PATCH, server-side apply included.
    Patch,
    /// DELETE, of one object or of a collection.
    Delete,
}

impl Verb {
    /// Whether it may change something.
    pub fn is_write(self) -> bool {
        !matches!(self, Self::Get | Self::List | Self::Watch)
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A request that reached a [`Proxy`](crate::Proxy). Parts that it doesn't have are empty.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    /// When it arrived.
    pub at: Instant,
    /// What it does.
    pub verb: Verb,
    /// The API group.
    pub group: String,
    /// The API version, without the group.
    pub version: String,
    /// The plural name, such as `pods`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The namespace in the path.
    pub namespace: String,
    /// The name in the path. For a create it is the name in the body, or once the server has answered,
    /// the name that was generated.
    pub name: String,
    /// The path and the query.
    pub uri: Uri,
    /// The headers, without `Authorization`.
    pub headers: HeaderMap,
    /// The body.
    pub body: Bytes,
    /// The fault that it met.
    pub fault: Option<Fault>,
    /// The status that the client was given, once it was.
    pub status: Option<u16>,
    /// The status that the server answered with, once it has. A fault can hide this from the client.
    pub server_status: Option<u16>,
    /// The resource version in the server's answer to a write, or zero.
    pub(crate) stored_version: u64,
}

impl Request {
    /// The decoded value of a query parameter.
    pub fn query(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.uri.query()?.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    /// The body as JSON, or `Null` if it isn't.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Whether it is a write that the server has carried out.
    pub(crate) fn is_accepted_write(&self) -> bool {
        self.verb.is_write()
            && matches!(self.server_status, Some(200..300))
            && self.query("dryRun").is_none()
    }

    pub(super) fn new(head: &Parts, body: Bytes) -> Self {
        let segments: Vec<_> =
            head.uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
        let (group, version, rest) = match segments[..] {
            ["api", version, ref rest @ ..] => ("", version, rest),
            ["apis", group, version, ref rest @ ..] => (group, version, rest),
            _ => ("", "", &[][..]),
        };
        let (watch_path, rest) =
            rest.strip_prefix(&["watch"]).map_or((false, rest), |rest| (true, rest));
        let (namespace, rest) = match *rest {
            ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, _, ..] => (namespace, &rest[2..]),
            _ => ("", rest),
        };
        let part = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        let mut headers = head.headers.clone();
        headers.remove(http::header::AUTHORIZATION);
        let mut request = Self {
            at: Instant::now(),
            verb: Verb::Get,
            group: group.into(),
            version: version.into(),
            resource: part(0),
            name: part(1),
            subresource: part(2),
            namespace: namespace.into(),
            uri: head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default(),
            headers,
            body,
            fault: None,
            status: None,
            server_status: None,
            stored_version: 0,
        };
        let watches = watch_path
            || request.query("watch").is_some_and(|v| v != "0" && !v.eq_ignore_ascii_case("false"));
        request.verb = match head.method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ if rest.is_empty() => Verb::Get,
            _ if watches => Verb::Watch,
            _ if request.name.is_empty() => Verb::List,
            _ => Verb::Get,
        };
        if request.verb == Verb::Create && request.name.is_empty() {
            request.name = Encoding::of(&request.headers).identity(&request.body).name;
        }
        request
    }
}

/// One line, so that a failed assertion on a whole log stays readable.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.uri)?;
        if self.verb == Verb::Create && !self.name.is_empty() {
            write!(f, " {:?}", self.name)?;
        }
        if let Some(fault) = &self.fault {
            write!(f, " ({fault:?})")?;
        }
        self.status.map_or(Ok(()), |status| write!(f, " -> {status}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_as_the_server_reads_them() {
        for (method, uri, expected) in [
            ("GET", "/version", "get||||"),
            ("GET", "/apis/apps/v1", "get||||"),
            ("GET", "/api/v1/pods?watch=false", "list||pods||"),
            ("GET", "/api/v1/namespaces/a/pods?&watch=true", "watch|a|pods||"),
            ("GET", "/api/v1/watch/namespaces/a/pods", "watch|a|pods||"),
            ("GET", "/api/v1/namespaces/a", "get||namespaces|a|"),
            ("PUT", "/api/v1/namespaces/a/finalize", "update||namespaces|a|finalize"),
            (
                "PATCH",
                "/apis/apps/v1/namespaces/a/replicasets/b/status",
                "patch|a|replicasets|b|status",
            ),
        ] {
            let (head, ()) =
                http::Request::builder().method(method).uri(uri).body(()).unwrap().into_parts();
            let Request { verb, namespace, resource, name, subresource, .. } =
                Request::new(&head, Bytes::new());
            assert_eq!(format!("{verb}|{namespace}|{resource}|{name}|{subresource}"), expected);
        }
    }
}
