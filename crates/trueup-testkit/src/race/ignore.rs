//! What is neither faulted nor compared.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Request, Result};

/// Marks a ConfigMap or an Endpoints as the lock of client-go's leader election.
const LEADER: &str = "control-plane.alpha.kubernetes.io/leader";

/// The user's patterns, each `RESOURCE[/NAME][:FIELD]` or `:FIELD`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Ignored(pub Vec<String>);

#[derive(Clone, Copy)]
pub(super) struct Address<'a> {
    pub group: &'a str,
    pub resource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

struct Pattern<'a> {
    resource: &'a str,
    name: Option<&'a str>,
    field: Option<&'a str>,
}

impl Ignored {
    pub fn check(&self) -> Result<()> {
        let is_broken = |Pattern { resource, name, field }| {
            name == Some("")
                || field == Some("")
                || resource.is_empty() && (name.is_some() || field.is_none())
        };
        self.0.iter().find(|text| is_broken(Pattern::of(text))).map_or(Ok(()), |text| {
            let reason =
                "can't be ignored: write `secrets`, `secrets/db` or `secrets/db:data.password`";
            Err(Error::input(format_args!("{text:?}"), reason))
        })
    }

    /// The resources that the patterns name.
    pub fn resources(&self) -> impl Iterator<Item = &str> {
        self.patterns().map(|pattern| pattern.resource).filter(|resource| !resource.is_empty())
    }

    /// Heartbeats, logs and questions about rights aren't work.
    pub fn has_resource(&self, group: &str, resource: &str) -> bool {
        matches!(
            (group, resource),
            ("" | "events.k8s.io", "events")
                | ("coordination.k8s.io" | "authentication.k8s.io" | "authorization.k8s.io", _)
                | (_, "kopfpeerings" | "clusterkopfpeerings")
        ) || self.patterns().any(|pattern| {
            (pattern.name, pattern.field) == (None, None)
                && is_name_of(pattern.resource, group, resource)
        })
    }

    pub fn has_object(&self, address: Address<'_>) -> bool {
        self.has_resource(address.group, address.resource)
            || self.patterns().any(|pattern| pattern.field.is_none() && pattern.covers(address))
    }

    pub fn has_request(&self, request: &Request) -> bool {
        self.has_object(Address::of(request)) || is_election(request)
    }

    /// Takes the ignored fields out of the object at `address`.
    pub fn strip(&self, address: Address<'_>, object: &mut Value) {
        let patterns = self.patterns().filter(|pattern| pattern.covers(address));
        patterns.filter_map(|pattern| pattern.field).for_each(|field| remove(object, field));
    }

    fn patterns(&self) -> impl Iterator<Item = Pattern<'_>> {
        self.0.iter().map(|text| Pattern::of(text))
    }
}

impl<'a> Address<'a> {
    pub fn of(request: &'a Request) -> Self {
        let Request { group, resource, namespace, name, .. } = request;
        Self { group, resource, namespace, name }
    }
}

impl<'a> Pattern<'a> {
    fn of(text: &'a str) -> Self {
        let split =
            |text: &'a str, at| text.split_once(at).map_or((text, None), |(a, b)| (a, Some(b)));
        let (object, field) = split(text.trim(), ':');
        let (resource, name) = split(object, '/');
        Self { resource, name, field: field.map(|field| field.trim_start_matches('.')) }
    }

    fn covers(&self, Address { group, resource, namespace, name }: Address<'_>) -> bool {
        let is_named = |wanted: &str| {
            let (within, wanted) = wanted.split_once('/').unwrap_or((namespace, wanted));
            within == namespace
                && wanted.strip_suffix('*').map_or(name == wanted, |start| name.starts_with(start))
        };
        (self.resource.is_empty() || is_name_of(self.resource, group, resource))
            && self.name.is_none_or(is_named)
    }
}

/// A resource is named as `deployments` or as `deployments.apps`.
pub(super) fn is_name_of(name: &str, group: &str, plural: &str) -> bool {
    name == plural || name.split_once('.') == Some((plural, group))
}

/// Whether it takes or renews the lock of a leader election. The key is plain text in any encoding.
pub(super) fn is_election(request: &Request) -> bool {
    request.verb.is_write()
        && match &*request.resource {
            "leases" => true,
            "configmaps" | "endpoints" => String::from_utf8_lossy(&request.body).contains(LEADER),
            _ => false,
        }
}

pub(super) fn is_lock(object: &Value) -> bool {
    object["metadata"]["annotations"].get(LEADER).is_some()
}

/// `path` is written as findings show it. A key may have dots in it, `*` is any key, and `[Ready]`
/// chooses by `type`.
fn remove(value: &mut Value, path: &str) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, field| {
                let rest = path.strip_prefix(key.as_str()).or(path.strip_prefix('*'));
                if let Some(rest) = rest.filter(|rest| rest.starts_with(['.', '['])) {
                    remove(field, rest.trim_start_matches('.'));
                }
                rest != Some("")
            });
        }
        Value::Array(items) => {
            let chosen = path.strip_prefix('[').and_then(|rest| rest.split_once(']'));
            let (label, rest) = chosen.unwrap_or(("", path));
            items.retain_mut(|item| {
                let is_chosen = matches!(label, "" | "*") || item["type"] == label;
                if is_chosen {
                    remove(item, rest.trim_start_matches('.'));
                }
                !(is_chosen && rest.is_empty())
            });
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const WEB: Address<'_> =
        Address { group: "apps", resource: "deployments", namespace: "shop", name: "web-1" };

    fn ignored(patterns: &str) -> Ignored {
        Ignored(patterns.split(' ').map(Into::into).collect())
    }

    #[test]
    fn an_object_is_named_with_or_without_its_namespace_or_by_its_start() {
        for pattern in
            ["deployments", "deployments.apps/web-1", "deployments/shop/web-1", "deployments/web-*"]
        {
            assert!(ignored(pattern).has_object(WEB), "{pattern}");
        }
        for pattern in
            ["pods/web-1", "deployments/web", "deployments/other/web-1", "deployments:spec"]
        {
            assert!(!ignored(pattern).has_object(WEB), "{pattern}");
        }
    }

    #[test]
    fn a_field_is_named_as_a_finding_shows_it() {
        let mut object = json!({
            "labels": {"a.io/b": 1, "a": 2},
            "members": {"web-1": {"up": true}, "web-2": {"up": true, "age": 1}},
            "list": [{"type": "Ready", "x": 1}, {"type": "Old", "x": 2}, {"type": "New", "x": 3, "y": 4}],
        });
        ignored(":labels.a.io/b deployments:list[Ready].x :list[Old] :.list.y :members.*.up pods:labels")
            .strip(WEB, &mut object);
        assert_eq!(
            object,
            json!({"labels": {"a": 2}, "members": {"web-1": {}, "web-2": {"age": 1}}, "list": [{"type": "Ready"}, {"type": "New", "x": 3}]})
        );
    }
}
