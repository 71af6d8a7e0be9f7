//! A finalizer on the root.

use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{Context, Error, View};

/// How many conflicts in a row one call rides out. After each, the store has the newer root.
const CONFLICTS: u32 = 5;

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
            let patch = json!({"metadata": {"resourceVersion": root.resource_version(), "finalizers": finalizers}});
            let request = self.roots().patch(
                self.key().name(),
                &PatchParams::default(),
                &Patch::Merge(patch),
            );
            match self.send::<IgnoredAny>(request).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) && conflicts < CONFLICTS => {
                    conflicts += 1
                }
                result => return result.map(|_| done),
            }
        }
    }
}
