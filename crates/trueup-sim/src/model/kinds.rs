//! The resources that are served.
//!
//! `builtin.json` is a real server's discovery and OpenAPI, without the prose. The test
//! `the_table_of_kinds_is_the_real_servers` holds it to that, and writes it anew on request.

use std::sync::{Arc, LazyLock, OnceLock};

use serde_json::{Value, json};

use super::handlers::Handlers;
use super::schema::{Library, Schema};
use crate::json::{entries, items, text};

/// One version of one resource.
pub struct Kind {
    pub api_version: String,
    pub kind: String,
    pub plural: Arc<str>,
    /// The plural and the group, as in `deployments.apps`. Every version has the same.
    pub resource: String,
    pub namespaced: bool,
    pub verbs: Vec<String>,
    pub subresources: Vec<String>,
    pub schema: Arc<Schema>,
    /// The entry in the CRD's `versions`. A built-in kind has none.
    pub custom: Option<Value>,
    /// See [`zero`](super::decode::zero).
    pub zero: OnceLock<Value>,
    /// What converts between its versions, if they differ by more than their schemas.
    pub converter: Option<Arc<dyn Handlers>>,
    /// Why the model can't serve it.
    pub gap: Option<&'static str>,
}

#[derive(Clone)]
pub struct Kinds {
    builtin: &'static Builtin,
    custom: Vec<Arc<Kind>>,
    pub webhooks: Option<Arc<dyn Handlers>>,
}

struct Builtin {
    kinds: Vec<Arc<Kind>>,
    metadata: Arc<Schema>,
}

const VERBS: &str = "create delete deletecollection get list patch update watch";

static BUILTIN: LazyLock<Builtin> = LazyLock::new(|| {
    let table: Value = serde_json::from_str(include_str!("builtin.json")).expect("valid JSON");
    let (mut library, mut kinds) = (Library::new(&table["types"]), Vec::new());
    for (path, entry) in entries(&table["resources"]) {
        let (api_version, plural) = path.rsplit_once('/').expect("a version and a plural");
        let words = |key| text(&entry[key]).split_whitespace().map(Into::into).collect();
        let gap = match path.as_str() {
            "autoscaling/v1/horizontalpodautoscalers" => Some("conversion from autoscaling/v2"),
            _ if !text(&entry["verbs"]).contains("watch") => Some("a resource that isn't stored"),
            _ => None,
        };
        kinds.push(Arc::new(Kind {
            api_version: api_version.into(),
            kind: text(&entry["kind"]).into(),
            plural: plural.into(),
            resource: resource(api_version, plural),
            namespaced: entry["namespaced"] == true,
            verbs: words("verbs"),
            subresources: words("subresources"),
            schema: library.named(text(&entry["type"])),
            custom: None,
            zero: OnceLock::new(),
            converter: None,
            gap,
        }));
    }
    Builtin { kinds, metadata: library.named("meta.v1.ObjectMeta") }
});

impl Kind {
    pub fn has(&self, subresource: &str) -> bool {
        self.subresources.iter().any(|known| known == subresource)
    }

    pub fn group(&self) -> &str {
        self.resource.split_once('.').map_or("", |(_, group)| group)
    }

    /// The fields of the metadata that a write to a built-in kind's status can't change or own.
    pub fn metadata_kept_from_status(&self) -> &[&str] {
        match self.builtin() {
            "Deployment" => &["labels"],
            "Pod" => &["deletionTimestamp", "ownerReferences"],
            _ => &[],
        }
    }

    /// The kind if it is built in, and otherwise nothing: a CRD may call its own `Pod`.
    pub fn builtin(&self) -> &str {
        if self.custom.is_some() { "" } else { &self.kind }
    }
}

impl Kinds {
    pub fn new(webhooks: Option<Arc<dyn Handlers>>) -> Self {
        Self { builtin: &BUILTIN, custom: Vec::new(), webhooks }
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Kind>> {
        self.custom.iter().chain(&self.builtin.kinds)
    }

    pub fn at(&self, api_version: &str, plural: &str) -> Option<&Arc<Kind>> {
        self.all().find(|kind| *kind.plural == *plural && kind.api_version == api_version)
    }

    /// The kind that an object or an owner reference names.
    pub fn of(&self, object: &Value) -> Option<&Arc<Kind>> {
        let (api_version, name) = (text(&object["apiVersion"]), text(&object["kind"]));
        self.all().find(|kind| kind.kind == name && kind.api_version == api_version)
    }

    /// The version in which a resource is stored, if that is served.
    pub fn storing<'a>(&'a self, kind: &'a Arc<Kind>) -> &'a Arc<Kind> {
        let mut versions = self.custom.iter().filter(|other| other.resource == kind.resource);
        versions
            .find(|other| other.custom.as_ref().is_some_and(|version| version["storage"] == true))
            .unwrap_or(kind)
    }

    /// Serves a CRD's versions, in place of those that it had.
    pub fn install(&mut self, crd: &Value) {
        let spec = &crd["spec"];
        let (group, plural) = (text(&spec["group"]), text(&spec["names"]["plural"]));
        let converter =
            self.webhooks.clone().filter(|it| it.converts(group, text(&spec["names"]["kind"])));
        self.custom.retain(|kind| kind.group() != group || *kind.plural != *plural);
        for version in items(&spec["versions"]).iter().filter(|version| version["served"] == true) {
            let api_version = format!("{group}/{}", text(&version["name"]));
            let schema =
                Schema::of_crd(&version["schema"]["openAPIV3Schema"], &self.builtin.metadata);
            let needs_webhook = converter.is_none()
                && spec["conversion"]["strategy"] == "Webhook"
                && version["storage"] != true;
            self.custom.push(Arc::new(Kind {
                kind: text(&spec["names"]["kind"]).into(),
                plural: plural.into(),
                resource: resource(&api_version, plural),
                api_version,
                namespaced: spec["scope"] == "Namespaced",
                verbs: VERBS.split(' ').map(Into::into).collect(),
                subresources: entries(&version["subresources"])
                    .map(|(name, _)| name.clone())
                    .collect(),
                schema: schema.into(),
                custom: Some(version.clone()),
                zero: OnceLock::new(),
                converter: converter.clone(),
                gap: needs_webhook
                    .then_some("a conversion webhook that `Sim::webhooks` doesn't have"),
            }));
        }
    }

    /// What discovery says at a path. `None` if that names a group or a version that isn't served.
    pub fn discover(&self, path: &str) -> Option<Value> {
        let rest = path.splitn(3, '/').nth(2).unwrap_or_default();
        Some(match path {
            "/api" => {
                json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})
            }
            "/apis" => {
                let mut names = Vec::from_iter(self.all().map(|kind| kind.group()));
                names.sort_unstable();
                names.dedup();
                let groups = Vec::from_iter(names.into_iter().filter_map(|name| self.group(name)));
                json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
            }
            _ if path.starts_with("/apis/") && !rest.contains('/') => self.group(rest)?,
            _ => self.resources(rest)?,
        })
    }

    fn group(&self, name: &str) -> Option<Value> {
        let kinds = self.all().filter(|kind| !name.is_empty() && kind.group() == name);
        let mut versions =
            Vec::from_iter(kinds.filter_map(|kind| kind.api_version.split_once('/')));
        versions.sort_by_key(|(_, version)| {
            std::cmp::Reverse(kube::core::Version::parse(version).priority())
        });
        versions.dedup();
        let versions = Vec::from_iter(versions.into_iter().map(
            |(_, version)| json!({"groupVersion": format!("{name}/{version}"), "version": version}),
        ));
        Some(json!({
            "kind": "APIGroup", "apiVersion": "v1", "name": name,
            "preferredVersion": versions.first()?, "versions": versions,
        }))
    }

    fn resources(&self, api_version: &str) -> Option<Value> {
        let mut resources = Vec::new();
        for kind in self.all().filter(|kind| kind.api_version == api_version) {
            let mut add = |name: String, verbs: Value| {
                resources.push(json!({
                    "name": name, "singularName": kind.kind.to_lowercase(), "kind": kind.kind,
                    "namespaced": kind.namespaced, "verbs": verbs,
                }));
            };
            add(kind.plural.to_string(), json!(kind.verbs));
            for name in ["scale", "status"].into_iter().filter(|name| kind.has(name)) {
                add(format!("{}/{name}", kind.plural), json!(["get", "patch", "update"]));
            }
        }
        resources.first()?;
        Some(json!({
            "kind": "APIResourceList", "apiVersion": "v1",
            "groupVersion": api_version, "resources": resources,
        }))
    }
}

fn resource(api_version: &str, plural: &str) -> String {
    api_version.split_once('/').map_or(plural.into(), |(group, _)| format!("{plural}.{group}"))
}
