//! Reading the objects that are to be copied. A cluster is sent nothing but GETs.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use kube::{
    Client,
    api::ListParams,
    core::{ApiResource, GroupVersion},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trueup::args::ClusterArgs;
use trueup_testkit::Manifests;

use super::progress;
use crate::kinds::Kind;

const AT_ONCE: usize = 8;
/// These are many, and no copy needs them.
const UNNEEDED: [&str; 4] = ["componentstatuses", "events", "ipaddresses", "leases"];

#[derive(Default, Deserialize, Serialize)]
pub struct Source {
    pub objects: Vec<Value>,
    /// `None` is all.
    pub namespaces: Option<BTreeSet<String>>,
    /// For an edit that names none.
    pub default_namespace: String,
    /// The resources and API groups that couldn't be read, each with the reason.
    pub unread: BTreeMap<String, String>,
}

impl Source {
    pub fn of_files(files: &[PathBuf], namespaces: &[String]) -> Result<Self> {
        let mut objects = Vec::new();
        for file in files {
            objects.extend(Manifests::read_dump(file)?.iter().map(|(_, object)| object.clone()));
        }
        let held = BTreeSet::from_iter(
            objects.iter().filter_map(|it| Some(it["metadata"]["namespace"].as_str()?.to_owned())),
        );
        if let Some(name) = namespaces.iter().find(|name| !held.contains(*name)) {
            bail!("the files have nothing in the namespace {name:?}");
        }
        let only = held.first().filter(|_| held.len() == 1);
        let default_namespace = namespaces.first().or(only).map_or("default", |name| name).into();
        let namespaces = (!namespaces.is_empty()).then(|| namespaces.iter().cloned().collect());
        let mut source =
            Self { objects: Vec::new(), namespaces, default_namespace, unread: BTreeMap::new() };
        source.add(objects);
        Ok(source)
    }

    pub async fn of_cluster(
        cluster: &ClusterArgs,
        namespaces: &[String],
        is_all: bool,
    ) -> Result<Self> {
        let client = cluster.client().await?;
        let default_namespace =
            namespaces.first().map_or(client.default_namespace(), |name| name).to_owned();
        let chosen = BTreeSet::from_iter(namespaces.iter().chain([&default_namespace]).cloned());
        for name in &chosen {
            let is_valid = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
            ensure!(
                !name.is_empty() && name.chars().all(is_valid),
                "{name:?} is not a valid namespace"
            );
        }
        let mut source =
            Self { namespaces: (!is_all).then_some(chosen), default_namespace, ..Self::default() };
        progress(&match &source.namespaces {
            Some(names) => format!("copying {}", Vec::from_iter(names.iter().cloned()).join(", ")),
            None => "copying all namespaces".into(),
        });

        let mut kinds = source.kinds(&client).await?;
        let crds =
            Vec::from_iter(kinds.remove_entry("customresourcedefinitions.apiextensions.k8s.io"));
        source.list(&client, crds).await;
        // The stored version is the one that needs no webhook, and that its operator most likely uses.
        for crd in &source.objects {
            let mut versions = crd["spec"]["versions"].as_array().into_iter().flatten();
            let stored = versions
                .find(|it| it["storage"] == true && it["served"] == true)
                .and_then(|it| it["name"].as_str());
            if let Some((Kind { resource, .. }, stored)) =
                crd["metadata"]["name"].as_str().and_then(|name| kinds.get_mut(name)).zip(stored)
            {
                (resource.api_version, resource.version) =
                    (format!("{}/{stored}", resource.group), stored.into());
            }
        }
        source.list(&client, kinds).await;
        for name in
            source.namespaces.iter().flatten().filter(|_| !source.unread.contains_key("namespaces"))
        {
            let is_it = |it: &Value| it["kind"] == "Namespace" && it["metadata"]["name"] == *name;
            ensure!(source.objects.iter().any(is_it), "the cluster has no namespace {name:?}");
        }
        Ok(source)
    }

    pub fn has_namespace(&self, name: &Value) -> bool {
        name.as_str()
            .zip(self.namespaces.as_ref())
            .is_none_or(|(name, chosen)| chosen.contains(name))
    }

    fn add(&mut self, mut objects: Vec<Value>) {
        objects.retain(|it| {
            let claim = if it["kind"] == "PersistentVolume" {
                &it["spec"]["claimRef"]
            } else {
                &it["metadata"]
            };
            self.has_namespace(&claim["namespace"])
        });
        self.objects.extend(objects);
    }

    /// Each in the first of its group's versions that has it, by its name.
    async fn kinds(&mut self, client: &Client) -> Result<BTreeMap<String, Kind>> {
        let groups = client
            .list_api_groups()
            .await
            .map_err(trueup::Error::from)
            .context("cannot ask the server for its kinds")?
            .groups;
        let versions =
            groups.iter().flat_map(|group| group.preferred_version.iter().chain(&group.versions));
        let mut versions =
            Vec::from_iter(["v1"].into_iter().chain(versions.map(|it| &*it.group_version)));
        versions.dedup();
        let ask = async |version| match version {
            "v1" => (version, client.list_core_api_resources(version).await),
            _ => (version, client.list_api_group_resources(version).await),
        };
        let mut kinds = BTreeMap::new();
        for (version, list) in
            stream::iter(versions).map(ask).buffered(AT_ONCE).collect::<Vec<_>>().await
        {
            let resources = list
                .map_err(|error| self.unread.insert(version.into(), reason(error)))
                .map(|list| list.resources);
            for found in resources.unwrap_or_default() {
                let kind = version.parse::<GroupVersion>()?.with_kind(&found.kind);
                let name =
                    format!("{}.{}", found.name, kind.group).trim_end_matches('.').to_owned();
                let is_needed = !(UNNEEDED.contains(&&*found.name)
                    && (kind.group.is_empty() || kind.group.ends_with(".k8s.io")));
                if is_needed
                    && !found.name.contains('/')
                    && found.verbs.iter().any(|verb| verb == "list")
                {
                    let resource = ApiResource::from_gvk_with_plural(&kind, &found.name);
                    kinds.entry(name).or_insert(Kind { resource, namespaced: found.namespaced });
                }
            }
        }
        Ok(kinds)
    }

    async fn list(&mut self, client: &Client, kinds: impl IntoIterator<Item = (String, Kind)>) {
        let (kinds, chosen) = (Vec::from_iter(kinds), self.namespaces.clone());
        let collections = kinds.iter().flat_map(|(name, kind)| {
            let namespaces = chosen.as_ref().filter(|_| kind.namespaced);
            let namespaces = namespaces
                .map_or(vec![None], |names| names.iter().map(|name| Some(&**name)).collect());
            namespaces.into_iter().map(move |namespace| (name, kind, namespace))
        });
        let each = async |(name, kind, namespace)| (name, list(client, kind, namespace).await);
        let mut lists = std::pin::pin!(stream::iter(collections).map(each).buffered(AT_ONCE));
        while let Some((name, list)) = lists.next().await {
            let before = self.objects.len();
            match list {
                Ok(objects) => self.add(objects),
                Err(error) => _ = self.unread.insert(name.clone(), reason(error)),
            }
            if self.objects.len() / 2000 > before / 2000 {
                progress(&format!("copying: {} objects so far", self.objects.len()));
            }
        }
    }
}

async fn list(client: &Client, kind: &Kind, namespace: Option<&str>) -> kube::Result<Vec<Value>> {
    let (api, mut params, mut objects) =
        (kind.api(client, namespace), ListParams::default().limit(500), Vec::new());
    loop {
        let page = api.list(&params).await?;
        objects.extend(page.items.iter().map(|object| {
            let mut object = json!(object);
            (object["apiVersion"], object["kind"]) =
                (json!(kind.resource.api_version), json!(kind.resource.kind));
            object
        }));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

fn reason(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.code == 403 => "forbidden".into(),
        error => trueup::Error::from(error).to_string(),
    }
}
