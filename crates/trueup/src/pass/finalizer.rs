//! A finalizer on the root.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::api::{ListParams, ObjectMeta};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    AnyContext, Declaration, collection, events::Regarding, fetch_root, metadata::guarded, send,
    with_finalizer,
};
use crate::{
    Error,
    cluster::Author,
    engine::Departed,
    names,
    object::{Uid, source::AnySource},
    sync::Registry,
};

/// How many times the finalizers of a root that has left are tried for, over about ten minutes.
const RELEASES: u32 = 20;

/// The finalizers that a key keeps on a root which can leave its source.
#[derive(Default)]
struct Held {
    root: Uid,
    names: BTreeSet<String>,
}

/// What [`cx.finalizer`](crate::AnyContext::finalizer) found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a terminating root must not be reconciled further"]
pub enum Lifecycle {
    /// The root has the finalizer, so it is safe to make things that need cleaning up.
    Live,
    /// The root is being deleted or is gone, and the finalizer is off it. End the pass.
    Terminating,
}

impl AnyContext {
    /// Keeps the finalizer `name` on a live root. On a terminating root that has it, awaits
    /// `cleanup`, and removes the finalizer if that succeeds.
    ///
    /// `cleanup` may run more than once. Other clients' finalizers are never lost or doubled,
    /// because each write is guarded by the root's version. It needs the right to `patch` roots.
    ///
    /// An `async` block must name its error type, as in `async { Ok::<_, Error>(()) }`.
    pub async fn finalizer<E: From<Error>>(
        &self,
        name: &str,
        cleanup: impl Future<Output = Result<(), E>>,
    ) -> Result<Lifecycle, E> {
        self.remember_finalizer(name);
        if self.root.meta().deletion_timestamp.is_none() {
            return Ok(self.set_finalizer(name, true).await?);
        }
        if self.root.finalizers().iter().any(|finalizer| finalizer == name) {
            cleanup.await?;
            return Ok(self.set_finalizer(name, false).await?);
        }
        Ok(Lifecycle::Terminating)
    }

    /// Notes a finalizer for [`release`], if the root can leave its source.
    pub(crate) fn remember_finalizer(&self, name: &str) {
        if self.pass.hub().with(|engine| engine.can_lose_roots(self.pass.declaration.id)) {
            self.pass.memory.with(|held: &mut Held| {
                held.root = self.pass.root.uid.clone();
                held.names.insert(name.into());
            });
        }
    }

    /// For a root that lacks a finalizer which was just put on it: a replace has taken that off again,
    /// unless the root is going.
    pub(crate) fn check_is_going(&self) -> Result<(), Error> {
        match self.current_root()?.filter(|root| root.meta().deletion_timestamp.is_none()) {
            Some(_) => Err(Error::transient("Conflict", "the root has just lost its finalizer")),
            None => Ok(()),
        }
    }

    pub(crate) async fn set_finalizer(&self, name: &str, wanted: bool) -> Result<Lifecycle, Error> {
        let mut is_live = wanted;
        let edit = |root: &ObjectMeta| {
            is_live &= root.deletion_timestamp.is_none();
            let finalizers = with_finalizer(root, name, wanted).filter(|_| is_live || !wanted);
            Ok(finalizers.map(|finalizers| json!({"finalizers": finalizers})))
        };
        let is_there = self.edit_metadata(edit).await?;
        Ok(if is_there && is_live { Lifecycle::Live } else { Lifecycle::Terminating })
    }
}

/// Takes a key's finalizers off a root that has left its source, since no pass will see its deletion.
/// The root lives on, perhaps under another operator, so nothing is cleaned up.
pub(crate) async fn release(
    registry: Arc<Registry>,
    declaration: Arc<Declaration>,
    Departed { cluster, key, memory }: Departed,
) {
    let Some(Held { root: uid, names: held }) = memory.peek(std::mem::take::<Held>) else { return };
    let Some(cluster) = registry.cluster(&cluster) else { return };
    let (hub, client) = (&registry.hub, registry.client(&cluster, Author::Runtime));
    let roots = collection(&declaration.roots().resource, key.namespace());
    let attempt = || async {
        let Some(root) = fetch_root(&client, &roots, &key, &uid).await? else {
            return Ok(());
        };
        let root = ObjectMeta::deserialize(&root["metadata"])?;
        let (ours, others): (Vec<&str>, Vec<&str>) = root
            .finalizers
            .iter()
            .flatten()
            .map(String::as_str)
            .partition(|name| held.contains(*name));
        let AnySource { selector, fields, .. } = declaration.roots();
        let mut matches = selector.matches(&root.labels.clone().unwrap_or_default());
        if matches && !fields.is_empty() {
            let params =
                ListParams::default().fields(&fields.and(&names::field_selector(key.name())));
            matches = send::<Value>(&client, roots.list(&params)).await?["items"][0].is_object();
        }
        let why = match hub
            .with(|engine| engine.has_roots_in(declaration.id, &cluster.id, &key.namespace))
        {
            _ if ours.is_empty() => return Ok(()),
            true if matches => return Ok(()),
            true => format!("It no longer matches {}", fields.and(&selector.to_string())),
            false => "Its namespace is no longer watched".into(),
        };
        send::<IgnoredAny>(&client, guarded(&roots, &key, &root, json!({"finalizers": others})))
            .await?;
        let message = format!("{why}, so {} was removed, with no clean-up", ours.join(", "));
        let regarding = Regarding { hub, declaration: &declaration, key: &key, uid: &uid };
        regarding.record(|| client.clone(), "Warning", "Released", &message).await;
        Ok::<_, Error>(())
    };
    for failures in 1..=RELEASES {
        let Err(error) = attempt().await else { return };
        tracing::warn!(%key, cluster = cluster.id.member(), %error, "cannot remove the finalizers of a root that has left");
        tokio::time::sleep(hub.backoff(
            failures,
            Duration::from_millis(50),
            Duration::from_secs(60),
        ))
        .await;
    }
}
