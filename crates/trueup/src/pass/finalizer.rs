//! A finalizer on the root.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::{
    Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    core::Request,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{Built, Context, Declaration, collection, events::Regarding, fetch_root, send};
use crate::{Error, Key, View, engine::Departed, object::Uid, sync::Registry};

/// How many conflicts in a row one call rides out. After each, the store has the newer root.
const CONFLICTS: u32 = 5;

/// How many times the finalizers of a root that has left are tried for, over about ten minutes.
const RELEASES: u32 = 20;

/// The finalizers that a key keeps on a root which can leave its source.
#[derive(Default)]
struct Held {
    root: Uid,
    names: BTreeSet<String>,
}

/// What [`Context::finalizer`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a terminating root must not be reconciled further"]
pub enum Lifecycle {
    /// The root has the finalizer, so it is safe to make things that need cleaning up.
    Live,
    /// The root is being deleted or is gone, and the finalizer is off it. End the pass.
    Terminating,
}

impl<K: View<Of = K> + Resource> Context<K> {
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
    pub(super) fn remember_finalizer(&self, name: &str) {
        if self.pass.hub().with(|engine| engine.can_lose_roots(self.pass.declaration.id)) {
            self.pass.memory.with(|held: &mut Held| {
                held.root = self.pass.root.uid.clone();
                held.names.insert(name.into());
            });
        }
    }

    pub(super) async fn set_finalizer(&self, name: &str, wanted: bool) -> Result<Lifecycle, Error> {
        let done = if wanted { Lifecycle::Live } else { Lifecycle::Terminating };
        let mut conflicts = 0;
        loop {
            let root = self.current_root()?;
            let Some(root) =
                root.filter(|root| !wanted || root.meta().deletion_timestamp.is_none())
            else {
                return Ok(Lifecycle::Terminating);
            };
            let (ours, mut finalizers): (Vec<&str>, Vec<&str>) = root
                .finalizers()
                .iter()
                .map(String::as_str)
                .partition(|finalizer| *finalizer == name);
            if ours.is_empty() != wanted {
                return Ok(done);
            }
            finalizers.extend(wanted.then_some(name));
            let request = set_finalizers(&self.pass.roots(), self.key(), root.meta(), &finalizers);
            match self.pass.send::<IgnoredAny>(request).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) && conflicts < CONFLICTS => {
                    conflicts += 1
                }
                result => return result.map(|_| done),
            }
        }
    }
}

/// Takes a key's finalizers off a root that has left its source, since no pass will see its deletion.
/// The root lives on, perhaps under another operator, so nothing is cleaned up.
pub(crate) async fn release(
    registry: Arc<Registry>,
    declaration: Arc<Declaration>,
    Departed { cluster, key, memory }: Departed,
) {
    let Some(Held { root: uid, names }) = memory.peek(std::mem::take::<Held>) else { return };
    let Some(cluster) = registry.cluster(&cluster) else { return };
    let (hub, client) = (&registry.hub, registry.client(&cluster, None));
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
            .partition(|name| names.contains(*name));
        let selector = &declaration.roots().selector;
        let why = match hub
            .with(|engine| engine.has_roots_in(declaration.id, &cluster.id, &key.namespace))
        {
            _ if ours.is_empty() => return Ok(()),
            true if selector.matches(&root.labels.clone().unwrap_or_default()) => return Ok(()),
            true => format!("It no longer matches {selector}"),
            false => "Its namespace is no longer watched".into(),
        };
        send::<IgnoredAny>(&client, set_finalizers(&roots, &key, &root, &others)).await?;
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

fn set_finalizers(roots: &Request, key: &Key, root: &ObjectMeta, finalizers: &[&str]) -> Built {
    let patch =
        json!({"metadata": {"resourceVersion": root.resource_version, "finalizers": finalizers}});
    roots.patch(key.name(), &PatchParams::default(), &Patch::Merge(patch))
}
