//! `trueup finalizers`.

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use kube::{
    Client, ResourceExt,
    api::{ListParams, ObjectMeta, Patch, PatchParams},
    discovery::{ApiGroup, Scope, verbs},
};
use serde_json::{Value, json};
use trueup::text::printable;
use trueup::{Error, args::ClusterArgs, names::field_selector};

use crate::{
    kinds::{self, Kind},
    terminal::{self, BOLD},
};

const HOLD: &str = "trueup.dev/created-once";

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  trueup finalizers -A\n  trueup finalizers backup/nightly --release"
)]
pub struct Args {
    /// Look only at this kind, or this object
    #[arg(value_name = "KIND[/NAME]")]
    object: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Look in every namespace, and at cluster-scoped objects
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Take those finalizers off, with no clean-up. An operator that is running puts its own back
    #[arg(long)]
    release: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let named = args.object.as_deref().map(kinds::split).transpose()?;
    let client = args.cluster.client().await?;
    let namespace = args.namespace.as_deref().unwrap_or(client.default_namespace());
    let namespace = (!args.all_namespaces).then_some(namespace);
    let kinds = match named {
        Some((kind, _)) => vec![kinds::find(&client, kind).await?],
        None => all_kinds(&client, args.all_namespaces).await?,
    };
    let only = named.and_then(|(_, name)| name).map(field_selector).unwrap_or_default();
    let lists =
        stream::iter(&kinds).map(async |kind| (kind, held(&client, kind, namespace, &only).await));
    let mut objects = Vec::new();
    for (kind, listed) in lists.buffered(8).collect::<Vec<_>>().await {
        match listed.with_context(|| format!("cannot look at {}", kind.resource.plural)) {
            Ok(found) => objects.extend(found.into_iter().map(|object| (kind, object))),
            Err(error) if named.is_some() => return Err(error),
            Err(error) => terminal::report(&error),
        }
    }

    let mut text = String::new();
    for (kind, object) in &objects {
        let place =
            object.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let name = printable(&format!(
            "{} {place}{}",
            kind.resource.kind,
            object.name.as_deref().unwrap_or_default()
        ));
        let state =
            if object.deletion_timestamp.is_some() { ", which is being deleted" } else { "" };
        text += &format!("{BOLD}{name}{BOLD:#}{state}\n");
        for finalizer in object.finalizers.iter().flatten() {
            text.extend(
                stake(finalizer, object)
                    .map(|stake| format!("  {}\n", printable(&format!("{finalizer}: {stake}")))),
            );
        }
    }
    text += match (objects.is_empty(), args.release) {
        (true, _) => "No finalizer of trueup's was found.\n",
        (false, false) => {
            "\nTo take these off, and leave all that behind, run this again with --release.\n"
        }
        (false, true) => "",
    };
    terminal::print(&text)?;
    if args.release && !objects.is_empty() {
        for (kind, object) in &objects {
            release(&client, kind, object)
                .await
                .with_context(|| format!("cannot release {:?}", object.name))?;
        }
        terminal::print(&format!("\nReleased: {}.\n", objects.len()))?;
    }
    Ok(())
}

/// What one of trueup's finalizers is there for, and so what is left behind without it.
fn stake(finalizer: &str, object: &ObjectMeta) -> Option<String> {
    let annotation = |key: &str| object.annotations.as_ref()?.get(key).cloned();
    let json = || {
        annotation(finalizer)
            .and_then(|text| serde_json::from_str::<Value>(&text).ok())
            .unwrap_or_default()
    };
    Some(match finalizer.split_once('/')? {
        _ if finalizer == HOLD => {
            "waits for its root's controller to see how it ended. Nothing would be left".into()
        }
        ("children.trueup.dev", controller) => {
            let members = annotation(&format!("members.trueup.dev/{controller}"));
            format!(
                "deletes children that have no owner reference. Any with the label trueup.dev/owner={} would be left{}",
                object.uid.as_deref().unwrap_or_default(),
                members
                    .map(|members| format!(", also in the clusters {members}"))
                    .unwrap_or_default()
            )
        }
        ("once.trueup.dev", _) => match (json()["state"].get("made"), json()["token"].as_str()) {
            (Some(output), _) => format!("cleans up outside the cluster. {output} would be left"),
            (None, Some(token)) => format!(
                "cleans up outside the cluster. Whatever the token {token} has made would be left"
            ),
            (None, None) => {
                "cleans up outside the cluster. Whatever was made would be left; its record is lost"
                    .into()
            }
        },
        ("replacing.trueup.dev", _) => format!(
            "finishes replacing {}. A ControllerRevision with its copy would be left",
            json()["child"]
        ),
        _ => return None,
    })
}

async fn held(
    client: &Client,
    kind: &Kind,
    namespace: Option<&str>,
    fields: &str,
) -> Result<Vec<ObjectMeta>, Error> {
    let (api, mut found) = (kind.api(client, namespace), Vec::new());
    let mut params = ListParams::default().fields(fields).limit(500);
    loop {
        let page = api.list_metadata(&params).await?;
        let is_held = |object: &ObjectMeta| {
            object.finalizers.iter().flatten().any(|name| stake(name, object).is_some())
        };
        found.extend(page.items.into_iter().map(|object| object.metadata).filter(is_held));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(found);
        }
    }
}

/// Takes off only the finalizers that were shown, and only from the object that was.
async fn release(client: &Client, kind: &Kind, shown: &ObjectMeta) -> Result<(), Error> {
    let (api, name) =
        (kind.api(client, shown.namespace.as_deref()), shown.name.as_deref().unwrap_or_default());
    let goes = |finalizer: &String| {
        shown.finalizers.iter().flatten().any(|it| it == finalizer)
            && stake(finalizer, shown).is_some()
    };
    while let Some(live) =
        api.get_metadata_opt(name).await?.filter(|live| live.metadata.uid == shown.uid)
    {
        let others = Vec::from_iter(live.finalizers().iter().filter(|finalizer| !goes(finalizer)));
        let patch =
            json!({"metadata": {"resourceVersion": live.resource_version(), "finalizers": others}});
        match api
            .patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch))
            .await
            .map_err(Error::from)
        {
            Err(error) if matches!(error.code(), Some(404 | 409)) => {}
            patched => return patched.map(drop),
        }
    }
    Ok(())
}

async fn all_kinds(client: &Client, with_cluster_scoped: bool) -> Result<Vec<Kind>> {
    let groups = client
        .list_api_groups()
        .await
        .map_err(Error::from)
        .context("cannot ask the server for its kinds")?;
    let mut kinds = Vec::new();
    for name in
        [ApiGroup::CORE_GROUP].into_iter().chain(groups.groups.iter().map(|group| &*group.name))
    {
        // A group whose aggregated server is down must not hide the others.
        match kube::discovery::group(client, name).await.map_err(Error::from) {
            Ok(group) => kinds.extend(group.resources_by_stability().into_iter().filter_map(
                |(resource, can)| {
                    let namespaced = can.scope == Scope::Namespaced;
                    let is_wanted =
                        [verbs::LIST, verbs::PATCH].iter().all(|verb| can.supports_operation(verb));
                    (is_wanted && resource.kind != "Event" && (namespaced || with_cluster_scoped))
                        .then_some(Kind { resource, namespaced })
                },
            )),
            Err(error) => terminal::report(
                &anyhow::Error::from(error).context(format!("cannot look at the group {name}")),
            ),
        }
    }
    kinds.sort_by(|a, b| a.resource.kind.cmp(&b.resource.kind));
    Ok(kinds)
}
