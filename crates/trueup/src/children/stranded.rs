//! Freeing once-only children that have outlived their root, for which no pass will ever run.

use std::{sync::Arc, time::Duration};

use kube::{Client, api::ObjectMeta, core::PartialObjectMeta};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{
    Error, Key, Object,
    cluster::Author,
    object::{
        marks::{self, HOLD, Marks},
        source::Purpose,
    },
    pass::{Declaration, collection, guarded, open, send, with_finalizer},
    sync::Registry,
};

const PERIOD: Duration = Duration::from_secs(10);

/// Runs for as long as the controller does.
pub async fn free_stranded(registry: Arc<Registry>, declaration: Arc<Declaration>) {
    let roots = declaration.roots();
    let beside_roots = declaration.sources.iter().enumerate().filter(|(_, source)| {
        source.purpose == Purpose::Marks
            && source.is_in_members(roots) == roots.is_in_members(roots)
    });
    let sources = Vec::from_iter(beside_roots.map(|(position, _)| position));
    while !sources.is_empty() {
        tokio::time::sleep(PERIOD).await;
        let going = registry.hub.with(|engine| {
            let sources = sources.iter().filter(|_| engine.held.working() > 0);
            Vec::from_iter(sources.flat_map(|&source| engine.terminating(declaration.id, source)))
        });
        let children =
            going.into_iter().filter_map(|(store, record)| open::<Marks>(&store, record, 1).ok());
        for child in Vec::from_iter(children.filter(|child| child.is_held)) {
            let Some(cluster) = registry.cluster(&child.collection.cluster) else { continue };
            if let Err(error) =
                free(&registry.client(&cluster, Author::Runtime), &declaration, &child).await
            {
                tracing::debug!(child = child.name(), %error, "cannot tell whether a child's root is gone");
            }
        }
    }
}

async fn free(
    client: &Client,
    declaration: &Declaration,
    child: &Object<Marks>,
) -> Result<(), Error> {
    let (children, key) =
        (collection(&child.collection.resource, child.namespace()), child.record.key());
    let live: PartialObjectMeta =
        send(client, children.get_metadata(key.name(), &Default::default())).await?;
    let Some((root, uid)) = root_of(&live.metadata, declaration) else { return Ok(()) };
    let roots = collection(&declaration.roots().resource, root.namespace());
    let is_gone = match send::<PartialObjectMeta>(
        client,
        roots.get_metadata(root.name(), &Default::default()),
    )
    .await
    {
        Err(error) if error.code() == Some(404) => true,
        found => {
            found.map(|found| uid.is_some_and(|uid| found.metadata.uid.as_ref() != Some(uid)))?
        }
    };
    let is_due = is_gone && live.metadata.deletion_timestamp.is_some();
    if let Some(finalizers) = with_finalizer(&live.metadata, HOLD, false).filter(|_| is_due) {
        send::<IgnoredAny>(
            client,
            guarded(&children, &key, &live.metadata, json!({"finalizers": finalizers})),
        )
        .await?;
        tracing::info!(child = child.collection.describe(&key), "let go, since its root is gone");
    }
    Ok(())
}

/// The key of a child's root, if that is of the controller's kind, and its uid if that must match.
fn root_of<'a>(
    child: &'a ObjectMeta,
    declaration: &Declaration,
) -> Option<(Key, Option<&'a String>)> {
    let roots = declaration.roots();
    let group = |version: &'a str| version.split_once('/').map_or("", |(group, _)| group);
    match child.owner_references.iter().flatten().find(|owner| owner.controller == Some(true)) {
        Some(owner) => {
            let namespace =
                child.namespace.as_deref().filter(|_| roots.namespaced).unwrap_or_default();
            (owner.kind == roots.resource.kind && group(&owner.api_version) == roots.resource.group)
                .then(|| (Key::namespaced(namespace, &owner.name), Some(&owner.uid)))
        }
        None => {
            let root = marks::annotation(child, marks::ROOT)?;
            let (namespace, name) = marks::key_in(root)?;
            (root.split(' ').next() == Some(&marks::kind_name(&roots.resource)))
                .then(|| (Key::namespaced(namespace, name), None))
        }
    }
}
