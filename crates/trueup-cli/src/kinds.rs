//! Finding a resource by any name that kubectl takes for it.

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::{
    Api, Client,
    api::DynamicObject,
    core::{ApiResource, GroupVersion},
};

pub struct Kind {
    pub resource: ApiResource,
    pub namespaced: bool,
}

/// Takes a plural, singular, short name or kind, then optionally `.group` or `.version.group`.
pub async fn find(client: &Client, text: &str) -> Result<Kind> {
    let (name, qualifier) =
        text.split_once('.').map_or((text, None), |(name, rest)| (name, Some(rest)));
    let discovery = async {
        Ok::<_, kube::Error>((
            client.list_core_api_resources("v1").await?,
            client.list_api_groups().await?,
        ))
    };
    let (core, groups) = discovery
        .await
        .map_err(trueup::Error::from)
        .context("cannot ask the server for its kinds")?;

    let mut versions = Vec::new();
    for group in &groups.groups {
        let named = group
            .versions
            .iter()
            .find(|version| qualifier == Some(&format!("{}.{}", version.version, group.name)));
        let in_group = qualifier.is_none_or(|qualifier| {
            format!("{}.", group.name).starts_with(&format!("{qualifier}."))
        });
        // Not every kind of a group is in its preferred version.
        let all = group.preferred_version.iter().chain(&group.versions).filter(|_| in_group);
        versions.extend(named.into_iter().chain(all).map(|version| version.group_version.as_str()));
    }
    versions.dedup();
    let core = matches!(qualifier, None | Some("" | "v1" | "v1.")).then_some(core);
    if let Some(kind) = core.and_then(|core| pick(&core, name).transpose()) {
        return kind;
    }
    // A group whose aggregated server is down must not hide the others.
    let lists =
        join_all(versions.into_iter().map(|version| client.list_api_group_resources(version)))
            .await;
    match lists.iter().flatten().find_map(|list| pick(list, name).transpose()) {
        Some(kind) => kind,
        None => bail!(
            "the server has no kind {text:?}; `kubectl api-resources` lists those that it has"
        ),
    }
}

fn pick(list: &APIResourceList, name: &str) -> Result<Option<Kind>> {
    let is_named = |resource: &&APIResource| {
        let mut names = [&resource.name, &resource.singular_name, &resource.kind]
            .into_iter()
            .chain(resource.short_names.iter().flatten());
        !resource.name.contains('/')
            && names.any(|candidate| !candidate.is_empty() && candidate.eq_ignore_ascii_case(name))
    };
    let Some(found) = list.resources.iter().find(is_named) else { return Ok(None) };
    if !found.verbs.iter().any(|verb| verb == "watch") {
        bail!("{} cannot be watched", found.name);
    }
    let kind = list.group_version.parse::<GroupVersion>()?.with_kind(&found.kind);
    Ok(Some(Kind {
        resource: ApiResource::from_gvk_with_plural(&kind, &found.name),
        namespaced: found.namespaced,
    }))
}

/// Splits `KIND` or `KIND/NAME`.
pub fn split(text: &str) -> Result<(&str, Option<&str>)> {
    let (kind, name) = text.split_once('/').map_or((text, None), |(kind, name)| (kind, Some(name)));
    ensure!(
        !kind.is_empty() && name != Some(""),
        "expected KIND or KIND/NAME, such as pod/web, and not {text:?}"
    );
    Ok((kind, name))
}

impl Kind {
    /// With no namespace, it is for all.
    pub fn api(&self, client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace.filter(|_| self.namespaced) {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource),
            None => Api::all_with(client.clone(), &self.resource),
        }
    }
}
