//! What a request's path names.

use std::fmt;

use percent_encoding::percent_decode_str;

use crate::{Key, object::Place, types::cluster::ClusterId};

#[derive(Debug, PartialEq)]
pub struct Target {
    /// The path up to and including the resource.
    pub collection: String,
    pub group: String,
    pub plural: String,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub subresource: Option<String>,
}

impl Target {
    pub fn parse(path: &str) -> Option<Self> {
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (group, rest) = match &segments[..] {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] if group.is_empty() => (None, rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(namespace), rest),
            _ => (None, rest),
        };
        let (plural, below) = rest.split_first()?;
        let decode = |segment: &&str| percent_decode_str(segment).decode_utf8_lossy().into_owned();
        Some(Self {
            collection: format!("/{}", segments[..segments.len() - below.len()].join("/")),
            group: group.into(),
            plural: (*plural).into(),
            namespace: namespace.map(decode),
            name: below.first().map(decode),
            subresource: below.get(1).map(decode),
        })
    }

    pub fn key(&self) -> Option<Key> {
        Some(Key::namespaced(self.namespace.as_deref().unwrap_or_default(), self.name.as_ref()?))
    }

    /// A write here could change what the stores of this place hold.
    pub fn place(&self, cluster: &ClusterId) -> Place {
        Place {
            cluster: cluster.name.clone(),
            group: self.group.as_str().into(),
            plural: self.plural.as_str().into(),
            namespace: self.namespace.as_deref().map(Into::into),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plural)?;
        [&self.name, &self.subresource]
            .into_iter()
            .flatten()
            .try_for_each(|part| write!(f, "/{part}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_a_scope_or_an_object_by_what_follows_it() {
        for (path, namespace, shown) in [
            ("/api/v1/namespaces", None, "namespaces"),
            ("/api/v1/namespaces/pods", None, "namespaces/pods"),
            ("/api/v1/namespaces/a/finalize", None, "namespaces/a/finalize"),
            ("/api/v1/namespaces/a/pods", Some("a"), "pods"),
            ("/apis/x.dev/v1/namespaces/a/roles/b%3Ac/status", Some("a"), "roles/b:c/status"),
        ] {
            let target = Target::parse(path).unwrap();
            assert_eq!(
                (target.namespace.as_deref(), target.to_string().as_str()),
                (namespace, shown)
            );
        }
        assert_eq!(Target::parse("/version"), None);
    }
}
