//! Deleting a root's children in other clusters, where no garbage collector can see their owner.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use tokio::time::Instant;

use super::{Context, Kind, Lifecycle};
use crate::{
    Error, Selector, View,
    engine::{Criterion, Question, Scope},
    names::{self, OWNER_LABEL},
};

/// With the controller's name, the finalizer of a root that has such children. It is stored in clusters.
const FINALIZER: &str = "children.trueup.dev/";
/// The server gives up on a request after this long, so no create in doubt lands later.
const LATEST_LANDING: Duration = Duration::from_secs(60);

/// When a clean-up first had nothing left to wait for but creates in doubt.
#[derive(Default)]
struct Waiting(Option<Instant>);

/// Selects the children of the root with this uid.
pub(super) fn owned_by(uid: String) -> Result<Criterion, Error> {
    Ok(Criterion::Labels(Selector::try_from(&BTreeMap::from([(OWNER_LABEL.to_owned(), uid)]))?))
}

impl<K: View<Of = K> + Resource> Context<K> {
    /// To be called before a child is made. Returns `false` if the root is going, and nothing would
    /// be left to delete that child.
    pub(crate) async fn hold_root(&self) -> Result<bool, Error> {
        if self.remote.is_none() {
            return Ok(true);
        }
        let _alone = self.scratch.finalizer.lock().await;
        let name = self.children_finalizer();
        self.remember_finalizer(&name);
        Ok(Box::pin(self.set_finalizer(&name, true)).await? == Lifecycle::Live)
    }

    /// A child that no source shows could never be found again.
    pub(super) fn check_collectable(
        &self,
        kind: &Kind,
        name: &str,
        child: &ObjectMeta,
    ) -> Result<(), Error> {
        let (cluster, none) = (&self.target().id, BTreeMap::new());
        let mut sources = self.pass.declaration.sources_in(cluster);
        let is_shown = self.remote.is_none()
            || sources.any(|(source, declared)| {
                let scope = Scope { source, cluster, namespace: child.namespace.as_deref() };
                declared.is_of(&kind.resource)
                    && declared.selector.matches(child.labels.as_ref().unwrap_or(&none))
                    && self.pass.hub().with(|engine| engine.stores(self.pass.id, &scope)).is_ok()
            });
        let reason = "is in another cluster, where no declared source would show it";
        is_shown.then_some(()).ok_or_else(|| Error::child(&kind.resource.kind, name, reason))
    }

    /// Ends the pass of a root that is being deleted. As with the garbage collector, its children
    /// outlast its other finalizers, and an orphaning delete leaves them.
    pub(crate) async fn collect_children(&self) -> Result<(), Error> {
        let (Some(root), ours) = (self.current_root()?, self.children_finalizer()) else {
            return Ok(());
        };
        let finalizers = root.finalizers();
        let is_orphaning = finalizers.iter().any(|name| name == "orphan");
        let is_last = finalizers.iter().all(|name| name.starts_with(FINALIZER));
        if finalizers.contains(&ours)
            && (is_orphaning || (is_last && self.delete_everywhere().await?))
        {
            _ = self.set_finalizer(&ours, false).await?;
        }
        Ok(())
    }

    /// Returns whether no child is left.
    async fn delete_everywhere(&self) -> Result<bool, Error> {
        let members =
            self.in_each_cluster(|member| async move { member.delete_children().await }).await;
        let is_done =
            self.home().delete_children().await? & members?.into_values().all(|done| done);
        if !is_done || !self.pass.hub().with(|engine| engine.has_doubts_abroad(self.pass.id)) {
            return Ok(is_done);
        }
        let since = self.pass.memory.with(|Waiting(since)| *since.get_or_insert_with(Instant::now));
        let left = LATEST_LANDING.saturating_sub(since.elapsed());
        self.wake_after(left);
        Ok(left.is_zero())
    }

    async fn delete_children(&self) -> Result<bool, Error> {
        if self.remote.is_none() {
            return Ok(true);
        }
        let (cluster, criterion) = (&self.target().id, owned_by(self.pass.root.uid.to_string())?);
        let children = || {
            self.pass.hub().with(|engine| {
                let mut children = Vec::new();
                for (source, _) in self.pass.declaration.sources_in(cluster) {
                    let scope = Scope { source, cluster, namespace: None };
                    if !engine.is_served(self.pass.id, &scope)? {
                        continue;
                    }
                    for store in engine.stores(self.pass.id, &scope)? {
                        let (column, criterion) = (store.column, criterion.clone());
                        let question = Question { column, namespace: None, criterion, tally: None };
                        let records = engine.read(self.pass.id, store.cache, question)?.records;
                        // Some controllers copy a child's labels to objects of their own.
                        let own = records
                            .into_iter()
                            .filter(|record| record.profile.controller().is_none());
                        children.extend(own.map(|record| (store.collection.clone(), record)));
                    }
                }
                Ok::<_, Error>(children)
            })
        };
        let mut live = children()?;
        let mut seen = std::collections::HashSet::new();
        live.retain(|(_, record)| !record.terminating && seen.insert(record.uid.clone()));
        let deletes =
            Vec::from_iter(live.iter().map(|(from, record)| self.delete_record(from, record)));
        Error::most_retryable(join_all(deletes).await.into_iter().filter_map(Result::err))
            .map_or(Ok(()), Err)?;
        Ok(children()?.is_empty())
    }

    fn children_finalizer(&self) -> String {
        format!("{FINALIZER}{}", names::label_value(&self.pass.declaration.name))
    }
}
