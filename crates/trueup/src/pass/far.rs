//! Children whose owner no garbage collector can see: those in another cluster or namespace, and the
//! cluster-scoped ones of a namespaced root.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use kube::{
    Resource,
    api::{ObjectMeta, PropagationPolicy},
};
use tokio::time::Instant;

use super::{Context, Kind, Lifecycle, Pass, ownership::name_of};
use crate::{
    Error, Selector, View,
    engine::{Criterion, Question, Scope},
    names::{self, OWNER_LABEL},
    object::{Collection, Record, source::AnySource},
};

/// With the controller's name, the finalizer of a root that has such children. It is stored in clusters.
pub const CHILDREN_FINALIZER: &str = "children.trueup.dev/";
/// The server gives up on a request after this long, so no create in doubt lands later.
const LATEST_LANDING: Duration = Duration::from_secs(60);

/// Since when the root's deletion has had reason to wait for a create in doubt.
#[derive(Default)]
struct Waiting(Option<Instant>);

type Found = (Arc<Collection>, Arc<Record>);

/// Selects the children of the root with this uid.
pub(super) fn owned_by(uid: String) -> Result<Criterion, Error> {
    Ok(Criterion::Labels(Selector::try_from(&BTreeMap::from([(OWNER_LABEL.to_owned(), uid)]))?))
}

impl Pass {
    /// Whether a source in the root's own cluster may hold such children.
    pub(super) fn may_be_far(&self, source: &AnySource) -> bool {
        self.key.namespace().is_some()
            && (!source.namespaced || self.declaration.crosses_namespaces(&source.resource))
    }
}

impl<K: View<Of = K> + Resource> Context<K> {
    /// To be called before a child is made in this namespace. Returns `false` if the root is going,
    /// and nothing would be left to delete that child.
    pub(crate) async fn hold_root_for(&self, namespace: Option<&str>) -> Result<bool, Error> {
        Ok(!self.is_far(namespace) || self.hold_root().await?)
    }

    pub(crate) async fn hold_root(&self) -> Result<bool, Error> {
        let name = self.children_finalizer();
        self.remember_finalizer(&name);
        Ok(Box::pin(self.set_finalizer(&name, true)).await? == Lifecycle::Live)
    }

    /// Notes a doubt that the write layer keeps no name for, as over an apply that would create.
    pub(crate) fn note_create_in_doubt(&self) {
        self.pass.memory.with(|Waiting(since)| *since = Some(Instant::now()));
    }

    /// Whether no create in doubt can land any more. If one can, the key is woken when it can't.
    pub(crate) fn has_waited_for_creates(&self) -> bool {
        let memory = &self.pass.memory;
        if self.pass.hub().with(|engine| engine.has_creates_in_doubt(self.pass.id)) {
            memory.with(|Waiting(since)| *since.get_or_insert_with(Instant::now));
        }
        let since = memory.peek(|Waiting(since)| *since).flatten();
        let left = since.and_then(|since| LATEST_LANDING.checked_sub(since.elapsed()));
        left.inspect(|left| self.wake_after(*left)).is_none()
    }

    /// A child that no source shows could never be found again.
    pub(super) fn check_collectable(&self, kind: &Kind, child: &ObjectMeta) -> Result<(), Error> {
        let (cluster, none) = (&self.target().id, BTreeMap::new());
        let mut sources = self.pass.declaration.sources_in(cluster);
        let is_shown = !self.is_far(child.namespace.as_deref())
            || sources.any(|(source, declared)| {
                let scope = Scope { source, cluster, namespace: child.namespace.as_deref() };
                declared.is_of(&kind.resource)
                    && declared.selector.matches(child.labels.as_ref().unwrap_or(&none))
                    && self.pass.hub().with(|engine| {
                        engine.cut(self.pass.id, &scope).is_none()
                            && engine.stores(self.pass.id, &scope).is_ok()
                    })
            });
        let place = if self.remote.is_some() {
            "in another cluster"
        } else {
            "outside the root's namespace"
        };
        let reason = || format!("is {place}, where no declared source would show it");
        is_shown
            .then_some(())
            .ok_or_else(|| Error::child(&kind.resource.kind, name_of(child), &reason()))
    }

    /// Deletes those in this context's cluster, and returns whether none is left.
    pub(crate) async fn delete_far_children(&self) -> Result<bool, Error> {
        let (mut live, mut seen) = (self.far_children()?, HashSet::new());
        live.retain(|(_, record)| !record.terminating && seen.insert(record.uid.clone()));
        let deletes = live
            .iter()
            .map(|(from, record)| self.delete_record(from, record, PropagationPolicy::Background));
        let results = join_all(Vec::from_iter(deletes)).await;
        Error::most_retryable(results.into_iter().filter_map(Result::err)).map_or(Ok(()), Err)?;
        Ok(self.far_children()?.is_empty())
    }

    pub(crate) fn children_finalizer(&self) -> String {
        format!("{CHILDREN_FINALIZER}{}", names::label_value(&self.pass.declaration.name))
    }

    fn far_children(&self) -> Result<Vec<Found>, Error> {
        let (cluster, criterion) = (&self.target().id, owned_by(self.pass.root.uid.to_string())?);
        let sources = self.pass.declaration.sources_in(cluster);
        let sources =
            sources.filter(|(_, source)| self.remote.is_some() || self.pass.may_be_far(source));
        self.pass.hub().with(|engine| {
            let mut children = Vec::new();
            for (source, _) in sources {
                let scope = Scope { source, cluster, namespace: None };
                if !engine.is_served(self.pass.id, &scope)? {
                    continue;
                }
                for store in engine.stores(self.pass.id, &scope)? {
                    let (column, criterion) = (store.column, criterion.clone());
                    let question = Question { column, namespace: None, criterion, tally: None };
                    let records = engine.read(self.pass.id, store.cache, question)?.records;
                    // Some controllers copy a child's labels to objects of their own.
                    let own =
                        records.into_iter().filter(|record| record.profile.controller().is_none());
                    children.extend(own.map(|record| (store.collection.clone(), record)));
                }
            }
            Ok(children)
        })
    }
}
