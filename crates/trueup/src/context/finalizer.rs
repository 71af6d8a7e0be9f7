//! A finalizer on the root.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::{
    Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{Built, events::Regarding, fetch_root, roots, send};
use crate::{
    Context, Error, Key, View,
    driver::{self, Declaration, Shared},
    engine::{Memory, backoff},
    object::Uid,
};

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
        if !self.pass.declaration.roots.source.selector.selects_all() {
            self.pass.memory.with(|held: &mut Held| {
                held.root = self.pass.root.uid.clone();
                held.names.insert(name.into());
            });
        }
        if self.root.meta().deletion_timestamp.is_none() {
            return Ok(self.set_finalizer(name, true).await?);
        }
        if self.root.finalizers().iter().any(|finalizer| finalizer == name) {
            cleanup.await?;
            return Ok(self.set_finalizer(name, false).await?);
        }
        Ok(Lifecycle::Terminating)
    }

    async fn set_finalizer(&self, name: &str, wanted: bool) -> Result<Lifecycle, Error> {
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
            let request =
                set_finalizers(&self.pass.declaration, self.key(), root.meta(), &finalizers);
            match self.send::<IgnoredAny>(request).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) && conflicts < CONFLICTS => {
                    conflicts += 1
                }
                result => return result.map(|_| done),
            }
        }
    }
}

/// Takes a key's finalizers off a root that has left the selector, since no pass will see its deletion.
/// The root lives on, perhaps under another operator, so nothing is cleaned up.
pub(crate) async fn release(
    shared: Arc<Shared>,
    declaration: Arc<Declaration>,
    key: Key,
    memory: Arc<Memory>,
) {
    let Some(Held { root: uid, names }) = memory.peek(std::mem::take::<Held>) else { return };
    let client = driver::client(shared.clone(), None);
    let attempt = || async {
        let Some(root) = fetch_root(&client, &declaration, &key, &uid).await? else {
            return Ok(());
        };
        let root = ObjectMeta::deserialize(&root["metadata"])?;
        let (ours, others): (Vec<&str>, Vec<&str>) = root
            .finalizers
            .iter()
            .flatten()
            .map(String::as_str)
            .partition(|name| names.contains(*name));
        let selector = &declaration.roots.source.selector;
        if ours.is_empty() || selector.matches(&root.labels.clone().unwrap_or_default()) {
            return Ok(());
        }
        send::<IgnoredAny>(&client, set_finalizers(&declaration, &key, &root, &others)).await?;
        let message = format!(
            "It no longer matches {selector}, so {} was removed, with no clean-up",
            ours.join(", ")
        );
        let regarding =
            Regarding { shared: &shared, declaration: &declaration, key: &key, uid: &uid };
        regarding.record(|| client.clone(), "Warning", "Released", &message).await;
        Ok::<_, Error>(())
    };
    for failures in 1..=RELEASES {
        let Err(error) = attempt().await else { return };
        tracing::warn!(%key, %error, "cannot remove the finalizers of a root that left the selector");
        tokio::time::sleep(backoff(failures, Duration::from_millis(50), Duration::from_secs(60)))
            .await;
    }
}

fn set_finalizers(
    declaration: &Declaration,
    key: &Key,
    root: &ObjectMeta,
    finalizers: &[&str],
) -> Built {
    let patch =
        json!({"metadata": {"resourceVersion": root.resource_version, "finalizers": finalizers}});
    roots(declaration, key).patch(key.name(), &PatchParams::default(), &Patch::Merge(patch))
}
