//! The rights that declared sources and writes need.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::core::ApiResource;

use crate::{Controller, ManagerError, Settings, object::source::AnySource};

#[derive(Clone)]
pub(crate) struct Right {
    group: String,
    resource: String,
    namespaced: bool,
    verb: String,
}

impl Right {
    pub fn new(resource: &ApiResource, namespaced: bool, verb: &str) -> Self {
        if let Some((subresource, verb)) = verb.split_once('/') {
            return Self::new(resource, namespaced, verb).on(subresource);
        }
        Self {
            group: resource.group.clone(),
            resource: resource.plural.clone(),
            namespaced,
            verb: verb.into(),
        }
    }

    fn is_on(&self, resource: &ApiResource) -> bool {
        self.group == resource.group && self.resource.split('/').next() == Some(&resource.plural)
    }

    fn on(self, subresource: &str) -> Self {
        Self { resource: format!("{}/{subresource}", self.resource), ..self }
    }
}

/// What an operator's ServiceAccount must be granted.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rules {
    /// The rules of a ClusterRole. There are none if every right is confined to namespaces.
    pub cluster: Vec<PolicyRule>,
    /// The rules of a Role, for each namespace that needs one.
    pub namespaces: BTreeMap<String, Vec<PolicyRule>>,
}

/// The rules that `controllers` need under `settings`. With leader election, the settings must
/// name the Lease's namespace.
pub fn rules(controllers: &[Controller], settings: &Settings) -> Result<Rules, ManagerError> {
    settings.check().map_err(ManagerError::Settings)?;
    let mut grants = Grants::default();
    for Controller { roots, reads, writes, .. } in controllers {
        let right =
            |source: &AnySource, verb: &str| Right::new(&source.resource, source.namespaced, verb);
        for source in reads.iter().chain([roots]) {
            for verb in ["get", "list", "watch"] {
                grants.add(right(source, verb), source.namespaces_or(&settings.namespaces));
            }
        }
        let homes = if roots.namespaced {
            roots.namespaces_or(&settings.namespaces)
        } else {
            &settings.namespaces
        };
        grants.add(right(roots, "patch").on("status"), homes);
        if !writes.is_empty() {
            // Some clusters ask this of whoever sets `blockOwnerDeletion`.
            grants.add(right(roots, "update").on("finalizers"), homes);
        }
        let events = Right {
            group: "events.k8s.io".into(),
            resource: "events".into(),
            namespaced: true,
            verb: "create".into(),
        };
        let default = ["default".to_owned()];
        grants.add(events, if roots.namespaced { homes } else { &default });
        for write in writes {
            let sources = reads.iter().filter(|source| write.is_on(&source.resource));
            let watched: Vec<_> =
                sources.map(|source| source.namespaces_or(&settings.namespaces)).collect();
            let beside_roots = |watched: &&[String]| {
                watched.is_empty()
                    || (!homes.is_empty() && homes.iter().all(|home| watched.contains(home)))
            };
            // Objects are written where they are watched. If that includes the roots' namespaces,
            // they are children, and whatever else is watched is only read.
            if watched.is_empty() || (roots.namespaced && watched.iter().any(beside_roots)) {
                grants.add(write.clone(), homes);
            } else {
                let homes = roots.namespaced.then_some(homes);
                watched.into_iter().chain(homes).for_each(|scope| grants.add(write.clone(), scope));
            }
        }
    }
    let mut rules = grants.into_rules();
    if let Some(election) = &settings.leader_election {
        let lease = |verbs: &[&str]| rule("coordination.k8s.io", "leases", verbs.iter().copied());
        // A create can't be limited to a name.
        let named = PolicyRule {
            resource_names: Some(vec![election.name.clone()]),
            ..lease(&["get", "update"])
        };
        let unnamed = || ManagerError::Settings("the Lease's namespace is not named".into());
        rules
            .namespaces
            .entry(election.namespace.clone().ok_or_else(unnamed)?)
            .or_default()
            .extend([lease(&["create"]), named]);
    }
    Ok(rules)
}

/// Verbs by namespace, group and resource.
#[derive(Default)]
struct Grants(BTreeMap<(Option<String>, String, String), BTreeSet<String>>);

impl Grants {
    fn add(&mut self, right: Right, namespaces: &[String]) {
        let everywhere = namespaces.is_empty() || !right.namespaced;
        let scopes =
            if everywhere { vec![None] } else { namespaces.iter().cloned().map(Some).collect() };
        for scope in scopes {
            let verbs =
                self.0.entry((scope, right.group.clone(), right.resource.clone())).or_default();
            verbs.insert(right.verb.clone());
        }
    }

    fn into_rules(self) -> Rules {
        let mut rules = Rules::default();
        for ((scope, group, resource), verbs) in self.0 {
            let role = match scope {
                Some(namespace) => rules.namespaces.entry(namespace).or_default(),
                None => &mut rules.cluster,
            };
            role.push(rule(&group, &resource, verbs.iter().map(String::as_str)));
        }
        rules
    }
}

fn rule<'a>(group: &str, resource: &str, verbs: impl Iterator<Item = &'a str>) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(vec![resource.into()]),
        verbs: verbs.map(Into::into).collect(),
        ..PolicyRule::default()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{ConfigMap, Node, Service};

    use super::*;
    use crate::{Action, Context, Error, Source};

    /// Where ConfigMaps may be created, by an operator of `home` that also watches them in `watched`.
    fn writable(controller: Controller, watched: &[&str]) -> Vec<String> {
        let source = Source::<ConfigMap>::all().namespaces(watched.iter().copied());
        let settings = Settings { namespaces: vec!["home".into()], ..Settings::default() };
        let controller = controller.reads(source).writes::<ConfigMap>(&["create"]);
        let Rules { cluster, namespaces } = rules(&[controller], &settings).unwrap();
        let creates = |rule: &PolicyRule| {
            rule.resources == Some(vec!["configmaps".into()])
                && rule.verbs.contains(&"create".into())
        };
        let roles = namespaces.into_iter().chain([("*".into(), cluster)]);
        roles.filter(|(_, rules)| rules.iter().any(creates)).map(|(scope, _)| scope).collect()
    }

    #[test]
    fn write_rights_follow_the_children() {
        let idle = || Ok::<_, Error>(Action::await_change());
        let of_nodes = || Controller::new(move |_, _: Context<Node>| async move { idle() });
        let of_services = || Controller::new(move |_, _: Context<Service>| async move { idle() });
        assert_eq!(writable(of_nodes(), &["a", "b"]), ["a", "b"]);
        assert_eq!(writable(of_nodes(), &[]), ["home"]);
        assert_eq!(writable(of_services(), &["a"]), ["a", "home"]);
        assert_eq!(writable(of_services(), &["home", "kube-public"]), ["home"]);
    }
}
