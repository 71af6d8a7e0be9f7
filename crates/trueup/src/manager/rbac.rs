//! The rights that declared sources and writes need.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::{
    apps::v1::ControllerRevision, core::v1::Namespace, events::v1::Event, rbac::v1::PolicyRule,
};
use kube::core::ApiResource;

use crate::{
    Controller, ManagerError, Settings,
    controller::Right,
    object::source::{AnySource, Clusters, Namespaces, Purpose},
    sync::secrets,
};

/// What an operator's ServiceAccount must be granted.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rules {
    /// The rules of a ClusterRole. There are none if every right is confined to namespaces.
    pub cluster: Vec<PolicyRule>,
    /// The rules of a Role, for each namespace that needs one.
    pub namespaces: BTreeMap<String, Vec<PolicyRule>>,
    /// The rules of a ClusterRole in each member cluster, for the user of its kubeconfig.
    pub members: Vec<PolicyRule>,
}

/// The rules that `controllers` need under `settings`. With leader election or shards, the settings
/// must name the Lease's namespace. That is taken to be the operator's own, if cluster Secrets name none.
pub fn rules(controllers: &[Controller], settings: &Settings) -> Result<Rules, ManagerError> {
    rules_with_stores(controllers, &[], settings)
}

pub(super) fn rules_with_stores(
    controllers: &[Controller],
    stores: &[AnySource],
    settings: &Settings,
) -> Result<Rules, ManagerError> {
    settings.check().map_err(ManagerError::Settings)?;
    let mut grants = Grants::default();
    controllers.iter().for_each(|controller| grants.add_controller(controller, settings));
    stores.iter().for_each(|store| grants.add_reads(&store.resolved(settings, store)));
    let unnamed = || ManagerError::Settings("the Lease's namespace is not named".into());
    if let Some(secrets) = &settings.cluster_secrets {
        let own =
            settings.leader_election.as_ref().and_then(|election| election.namespace.as_deref());
        let own = own.or((!secrets.namespaces.is_empty()).then_some(""));
        let own = own
            .ok_or(ManagerError::Settings("the cluster Secrets' namespace is not named".into()))?;
        grants.add_reads(&secrets::source_of(secrets, own));
    }
    let mut rules = grants.into_rules();
    if let Some(election) = &settings.leader_election {
        let lease = |verbs: &[&str]| rule("coordination.k8s.io", "leases", verbs.iter().copied());
        // Only shards patch, but they must go on doing so while a single leader replaces them.
        let verbs = lease(&["get", "patch", "update"]);
        // A create can't be limited to a name.
        let named = PolicyRule { resource_names: Some(vec![election.name.clone()]), ..verbs };
        rules
            .namespaces
            .entry(election.namespace.clone().ok_or_else(unnamed)?)
            .or_default()
            .extend([lease(&["create"]), named]);
    } else if settings.shard_by.is_some() {
        return Err(unnamed());
    }
    Ok(rules)
}

/// Where a right holds.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Cluster,
    Namespace(String),
    Members,
}

#[derive(Default)]
struct Grants {
    /// By role, group, resource and names.
    verbs: BTreeMap<(Role, String, String, Vec<String>), BTreeSet<String>>,
    /// The CRDs whose arrival is watched for.
    crds: BTreeMap<Role, BTreeSet<String>>,
}

impl Grants {
    fn add_controller(&mut self, controller: &Controller, settings: &Settings) {
        let sources = Vec::from_iter(
            controller.sources().map(|source| source.resolved(settings, &controller.roots)),
        );
        sources.iter().for_each(|source| self.add_reads(source));
        let (roots, writes) = (&sources[0], &controller.writes);
        let right = |verb| Right::new(&roots.resource, roots.namespaced, verb);
        // The children of a cluster-scoped root are taken to be in the manager's namespaces.
        let managers =
            AnySource { namespaced: true, namespaces: Namespaces::Managers, ..roots.clone() };
        let homes =
            if roots.namespaced { roots.clone() } else { managers.resolved(settings, roots) };
        self.add(right("patch").on("status"), &homes);
        if !writes.is_empty() {
            // Some clusters ask this of whoever sets `blockOwnerDeletion`.
            self.add(right("update").on("finalizers"), &homes);
        }
        let events = Right::new(&ApiResource::erase::<Event>(&()), true, "create");
        let default =
            AnySource { namespaces: Namespaces::Named(["default".into()].into()), ..roots.clone() };
        let beside_roots = if roots.namespaced { &homes } else { &default };
        self.add(events, beside_roots);
        let revisions =
            |verb: &str| Right::new(&ApiResource::erase::<ControllerRevision>(&()), true, verb);
        // While a child is replaced, a copy of it is kept beside it, or beside its root.
        for owned in sources.iter().filter(|source| source.purpose == Purpose::Owns) {
            for verb in ["create", "get", "delete"] {
                self.add(revisions(verb), if owned.namespaced { owned } else { beside_roots });
            }
        }
        // A root that the runtime holds has a witness, which shows whether it was orphaned.
        let mut needs_witness = controller.holds_roots();
        for write in writes {
            let watched = sources[1..].iter().filter(|source| write.is_on(&source.resource));
            let (near, far): (Vec<_>, Vec<_>) =
                watched.partition(|source| source.clusters == roots.clusters);
            far.iter().for_each(|source| self.add(write.clone(), source));
            let leaves_namespace =
                !write.namespaced || near.iter().any(|source| source.across_namespaces);
            if !far.is_empty()
                || roots.clusters == Clusters::Members
                || (roots.namespaced && leaves_namespace && write.verb == "create")
            {
                // Children that no owner reference can reach need a finalizer on the root.
                self.add(right("patch"), &homes);
                needs_witness = true;
            }
            let is_beside_roots =
                |source: &&AnySource| match (&source.namespaces, &homes.namespaces) {
                    (Namespaces::Named(watched), Namespaces::Named(homes)) => {
                        homes.is_subset(watched)
                    }
                    (watched, _) => *watched == Namespaces::All,
                };
            // Objects are written where they are watched. If that includes the roots' namespaces,
            // they are children, and whatever else is watched is only read.
            let are_children = roots.namespaced && near.iter().any(is_beside_roots);
            if near.is_empty() && far.is_empty() || roots.namespaced && !near.is_empty() {
                self.add(write.clone(), &homes);
            }
            near.iter()
                .filter(|source| !are_children || source.across_namespaces)
                .for_each(|source| self.add(write.clone(), source));
        }
        for verb in ["create", "get", "patch", "delete"].iter().filter(|_| needs_witness) {
            self.add(revisions(verb), beside_roots);
        }
    }

    fn add_reads(&mut self, source: &AnySource) {
        let resource = &source.resource;
        // On demand, even one name is listed.
        let skipped = usize::from(source.keeps == crate::Keeps::WhatIsRead);
        for verb in &["get", "list", "watch"][skipped..] {
            let right = Right::new(resource, source.namespaced, verb);
            self.add(right.named(source.fields.name().as_slice()), source);
        }
        for verb in ["list", "watch"]
            .iter()
            .filter(|_| matches!(source.namespaces, Namespaces::Matching(_)))
        {
            self.add(Right::new(&ApiResource::erase::<Namespace>(&()), false, verb), source);
        }
        if source.optional {
            let role =
                if source.clusters == Clusters::Members { Role::Members } else { Role::Cluster };
            self.crds
                .entry(role)
                .or_default()
                .insert(format!("{}.{}", resource.plural, resource.group));
        }
    }

    /// Grants a right wherever `scope` is watched. No Role can follow a label.
    fn add(&mut self, right: Right, scope: &AnySource) {
        let roles = match &scope.namespaces {
            _ if scope.clusters == Clusters::Members => vec![Role::Members],
            Namespaces::Named(names) if right.namespaced => {
                names.iter().cloned().map(Role::Namespace).collect()
            }
            _ => vec![Role::Cluster],
        };
        for role in roles {
            let Right { group, resource, names, verb, .. } = right.clone();
            self.verbs.entry((role, group, resource, names)).or_default().insert(verb);
        }
    }

    fn into_rules(self) -> Rules {
        let granted = self.verbs.into_iter().map(|((role, group, resource, names), verbs)| {
            let rule = rule(&group, &resource, verbs.iter().map(String::as_str));
            (role, PolicyRule { resource_names: (!names.is_empty()).then_some(names), ..rule })
        });
        let crds = self.crds.into_iter().map(|(role, names)| {
            let watch =
                rule("apiextensions.k8s.io", "customresourcedefinitions", ["watch"].into_iter());
            (role, PolicyRule { resource_names: Some(Vec::from_iter(names)), ..watch })
        });
        let mut rules = Rules::default();
        for (role, rule) in granted.chain(crds) {
            match role {
                Role::Cluster => rules.cluster.push(rule),
                Role::Namespace(namespace) => {
                    rules.namespaces.entry(namespace).or_default().push(rule)
                }
                Role::Members => rules.members.push(rule),
            }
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
        let Rules { cluster, namespaces, .. } = rules(&[controller], &settings).unwrap();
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
