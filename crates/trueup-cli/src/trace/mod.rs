//! `trueup trace`.

mod timeline;

use std::{collections::BTreeSet, pin::pin};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use kube::runtime::{
    WatchStreamExt,
    watcher::{self, Event, watcher},
};
use serde_json::json;
use trueup::text::printable;
use trueup::{Selector, args::ClusterArgs};

use self::timeline::{Timeline, name_of};
use crate::{kinds, terminal};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  trueup trace po/web-0\n  trueup trace podsets.trueup.dev -l tier=web -A"
)]
pub struct Args {
    /// What to follow. The object need not exist yet; without a name, all of the kind are followed
    #[arg(value_name = "KIND[/NAME]")]
    object: String,
    /// Follow only the objects with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Follow objects in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let (kind, name) = kinds::split(&args.object)?;
    let client = args.cluster.client().await?;
    let found = kinds::find(&client, kind).await?;
    let namespace = args.namespace.as_deref().unwrap_or(client.default_namespace());
    let namespace = (found.namespaced && !args.all_namespaces).then_some(namespace);
    let (api, resource) = (found.api(&client, namespace), found.resource);
    let place = namespace.map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default();
    let config = watcher::Config {
        field_selector: name.map(trueup::names::field_selector),
        label_selector: args.selector.as_ref().map(Selector::to_string),
        ..watcher::Config::default()
    };

    let mut timeline =
        Timeline::new(&resource.kind, resource.group.is_empty() && resource.plural == "secrets");
    let (mut starting, mut unlisted) = (true, BTreeSet::new());
    let mut events = pin!(watcher(api, config).default_backoff());
    while let Some(event) = events.next().await {
        let selected = args.selector.is_some();
        let entry = match event {
            Ok(Event::Init) => {
                unlisted = timeline.names();
                continue;
            }
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                let object = json!(object);
                unlisted.remove(&name_of(&object));
                timeline.saw(object, starting)
            }
            Ok(Event::InitDone) => {
                if std::mem::take(&mut starting) {
                    eprintln!(
                        "{}",
                        printable(&format!("Following {}{place}. Ctrl-C stops.", args.object))
                    );
                }
                unlisted.iter().map(|name| timeline.lost(name, selected)).collect()
            }
            Ok(Event::Delete(object)) => timeline.lost(&name_of(&json!(object)), selected),
            Err(error) => {
                ride_out(error, starting)
                    .with_context(|| format!("cannot follow {}{place}", resource.plural))?;
                continue;
            }
        };
        terminal::print(&entry)?;
    }
    Ok(())
}

/// The watcher recovers from any error, but some will only come again.
fn ride_out(error: watcher::Error, starting: bool) -> Result<()> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};

    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status)
            if matches!(status.code, 400..=405) =>
        {
            bail!("{}", status.message)
        }
        InitialListFailed(error) if starting && !matches!(error, kube::Error::Api(_)) => {
            Err(error.into())
        }
        error => {
            eprintln!(
                "The watch broke, so changes may be merged: {}",
                printable(&error.to_string())
            );
            Ok(())
        }
    }
}
