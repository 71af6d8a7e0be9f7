//! Children whose owner no garbage collector can see: those in another cluster or namespace, and the
//! cluster-scoped ones of a namespaced root.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use kube::api::{ApiResource, ObjectMeta, PropagationPolicy};
use serde_json::json;
use tokio::time::Instant;

use super::{
    ADOPTION_MANAGER, AnyContext, Call, Found, Kind, Pass, Standing, ownership::name_of,
    with_finalizer,
};
use crate::{
    Error, Index, Object, Reader, Selector,
    engine::{CHILDREN_FINALIZER, Criterion, Question, Scope},
    names::{self, OWNER_LABEL},
    object::marks::{Marks, ROOT, Role, annotation, is_sealed},
    object::{
        managed::{self, APPLY_MANAGER},
        source::{AnySource, Purpose},
    },
};

/// With the controller's name, the root's annotation that lists the members in which it has made
/// children. It is stored in clusters.
const MEMBERS: &str = "members.trueup.dev/";
/// The same for the optional kinds of which it has made such children.
const KINDS: &str = "kinds.trueup.dev/";
/// The server gives up on a request after this long, so no create in doubt lands later.
pub const LATEST_LANDING: Duration = Duration::from_secs(60);

/// Since when the root's deletion has had reason to wait for a create in doubt.
#[derive(Default)]
struct Waiting(Option<Instant>);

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

/// Remembered of a root that has had the finalizer for its children.
#[derive(Default)]
struct Holding;

impl AnyContext {
    /// Whether a source in this context's cluster may hold such children.
    pub(crate) fn may_be_far(&self, source: &AnySource) -> bool {
        self.remote.is_some() || self.pass.may_be_far(source)
    }

    /// To be called before a child is made in this namespace. Returns `false` if the root is going,
    /// and nothing would be left to delete that child.
    pub(crate) async fn hold_root_for(
        &self,
        kind: &ApiResource,
        namespace: Option<&str>,
    ) -> Result<bool, Error> {
        Ok(!self.is_far(namespace) || self.hold_root(kind).await?)
    }

    pub(crate) async fn hold_root(&self, kind: &ApiResource) -> Result<bool, Error> {
        let (name, sources) = (self.children_finalizer(), &self.pass.declaration.sources);
        let is_optional = sources.iter().any(|source| source.optional && source.is_of(kind));
        let member = self.cluster_name().filter(|_| self.remote.is_some());
        self.remember_finalizer(&name);
        self.pass.memory.with(|Holding| ());
        let (mut is_live, notices) = (true, Box::pin(self.prepare_to_hold()).await?);
        let edit = |root: &ObjectMeta| {
            is_live = root.deletion_timestamp.is_none();
            let mut patch = notices.clone();
            if let Some(finalizers) = with_finalizer(root, &name, true) {
                patch["finalizers"] = finalizers.into();
            }
            for (list, word) in [(MEMBERS, member), (KINDS, is_optional.then_some(&*kind.kind))] {
                let mut words = self.listed(root, list);
                if word.is_some_and(|word| words.insert(word)) {
                    patch["annotations"][self.own_key(list)] =
                        Vec::from_iter(words).join(" ").into();
                }
            }
            Ok((is_live && patch != json!({})).then_some(patch))
        };
        Ok(Box::pin(self.edit_metadata(edit)).await? && is_live)
    }

    /// Puts back the finalizer that a replace of the root has dropped.
    pub(crate) async fn hold_again(&self) -> Result<(), Error> {
        let (name, memory) = (self.children_finalizer(), &self.pass.memory);
        if self.root.meta().finalizers.iter().flatten().any(|it| *it == name) {
            memory.with(|Holding| ());
        } else if memory.peek(|Holding| ()).is_some() {
            let roots = self.pass.declaration.roots();
            Box::pin(self.hold_root(&roots.resource)).await?;
        }
        Ok(())
    }

    /// Whether a source can be looked in for the root's children. One that is optional and can't be
    /// read is waited for only if the root has had such a child in it.
    pub(crate) fn may_have_children(
        &self,
        position: usize,
        source: &AnySource,
    ) -> Result<bool, Error> {
        let scope = Scope {
            source: position,
            cluster: &self.target().id,
            namespace: None,
            criterion: None,
        };
        let has_had = || self.listed(self.root.meta(), KINDS).contains(&*source.resource.kind);
        match self.pass.hub().with(|engine| engine.is_served(self.pass.id, &scope)) {
            Err(Error::Unavailable { .. }) if source.optional && !has_had() => Ok(false),
            served => served,
        }
    }

    /// Fails while a member that has children of the root has yet to join this process.
    pub(crate) fn check_members(&self) -> Result<(), Error> {
        let members = self.listed(self.root.meta(), MEMBERS);
        let joined = if members.is_empty() { Vec::new() } else { self.clusters()? };
        let is_missing =
            |name: &&str| !joined.iter().any(|joined| joined == name) && !self.has_left(name);
        let Some(missing) = members.into_iter().find(is_missing) else { return Ok(()) };
        let why = format!(
            "it has children of this root, and hasn't joined. To leave them there, run `{} --release`",
            self.pass.command("finalizers")
        );
        Err(Error::cluster_unavailable(missing, &why))
    }

    /// Takes the members that were removed out of the root's list, which the next process would wait for.
    pub(crate) async fn forget_members(&self) -> Result<(), Error> {
        if self.listed(self.root.meta(), MEMBERS).is_empty() {
            return Ok(());
        }
        let edit = |root: &ObjectMeta| {
            let (left, stay): (Vec<_>, Vec<_>) =
                self.listed(root, MEMBERS).into_iter().partition(|name| self.has_left(name));
            let stay = (!stay.is_empty()).then(|| stay.join(" "));
            Ok((!left.is_empty()).then(|| json!({"annotations": {self.own_key(MEMBERS): stay}})))
        };
        Box::pin(self.edit_metadata(edit)).await.map(drop)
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
                let scope = Scope {
                    source,
                    cluster,
                    namespace: child.namespace.as_deref(),
                    criterion: None,
                };
                declared.is_of(&kind.resource)
                    && declared.selector.matches(child.labels.as_ref().unwrap_or(&none))
                    && self.pass.hub().with(|engine| {
                        engine.shard_key(self.pass.id, &scope).is_none()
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

    /// The root's children in one source of marks, with those that have lost their owner.
    pub(crate) fn marked_children(&self, source: &AnySource) -> Result<Vec<Object<Marks>>, Error> {
        let reader = Reader::<Marks>::new(&self.pass, self.target(), Some(source));
        let mut children = reader.marked()?;
        if self.may_be_far(source) {
            // An earlier release's children have no seal.
            let ownerless = Index::new("lost from", |child: &Object<Marks>| {
                let profile = &child.record.profile;
                child
                    .root
                    .clone()
                    .filter(|_| profile.controller().is_none() && profile.root.is_none())
            });
            let lost = reader.all_namespaces().list(ownerless.key(self.pass.root_name()))?;
            children.extend(lost.into_iter().filter(|child| !self.pass.controls(child)));
        }
        Ok(children)
    }

    /// Deletes those in this context's cluster, and returns whether none is left.
    pub(crate) async fn delete_far_children(&self) -> Result<bool, Error> {
        let (mut found, mut seen) = (self.far_children()?, HashSet::new());
        found.retain(|(_, record)| seen.insert(record.uid.clone()));
        let results =
            join_all(Vec::from_iter(found.iter().map(|child| self.delete_far(child)))).await;
        let (mut errors, mut stay) = (Vec::new(), HashSet::new());
        for ((_, record), result) in found.iter().zip(results) {
            match result {
                Ok(goes) => stay.extend((!goes).then_some(&record.uid)),
                Err(error) => errors.push(error),
            }
        }
        Error::most_retryable(errors).map_or(Ok(()), Err)?;
        Ok(self.far_children()?.iter().all(|(_, record)| stay.contains(&record.uid)))
    }

    pub(crate) fn children_finalizer(&self) -> String {
        self.own_key(CHILDREN_FINALIZER)
    }

    pub(super) fn own_key(&self, prefix: &str) -> String {
        format!("{prefix}{}", names::label_value(&self.pass.declaration.name))
    }

    /// The words in one of this controller's annotations.
    fn listed<'a>(&self, root: &'a ObjectMeta, list: &str) -> BTreeSet<&'a str> {
        let words = root.annotations.as_ref().and_then(|_| annotation(root, &self.own_key(list)));
        words.unwrap_or_default().split_whitespace().collect()
    }

    /// A member that follows a Secret has left if that is gone, whenever it went.
    fn has_left(&self, member: &str) -> bool {
        let hub = self.pass.hub();
        let follows_secret = hub.settings().cluster_secrets.is_some() && member.contains('/');
        self.clusters().is_ok_and(|joined| !joined.iter().any(|name| name == member))
            && (follows_secret || hub.with(|engine| engine.was_removed(member)))
    }

    /// Returns whether it goes with the root. Labels are easily copied, so the server is asked for more.
    async fn delete_far(&self, (from, record): &Found) -> Result<bool, Error> {
        let (kind, key) = (&from.resource.kind, record.key());
        let live = self.live_metadata(&from.resource, &key).await?;
        let Some(live) = live.filter(|live| live.uid == Some(record.uid.to_string())) else {
            return Ok(true);
        };
        let is_sealed = is_sealed(kind, &live).is_some();
        let is_retained = match Role::of(&live) {
            Some(role) => role.retained,
            None => !is_sealed && kind == "PersistentVolumeClaim",
        };
        let why = match self.claimed_standing(kind, &live).await? {
            _ if is_retained => return Ok(false),
            Standing::Free | Standing::Taken => return Ok(false),
            Standing::Inherited => Some("another root of this name made it"),
            _ if is_sealed || self.has_marked(&live) => None,
            _ => Some("it has this root's marks, but someone else wrote them"),
        };
        if let Some(why) = why {
            self.warning("ChildLeft", &format!("{} stays: {why}", from.describe(&key))).await;
            return Ok(false);
        }
        if !record.terminating {
            self.remove(from, record, PropagationPolicy::Background, &Call::of_root()).await?;
        }
        Ok(true)
    }

    /// Whether the server says that this program wrote the root's name or uid on an object.
    fn has_marked(&self, object: &ObjectMeta) -> bool {
        let marks = [json!({"labels": {OWNER_LABEL: ""}}), json!({"annotations": {ROOT: ""}})];
        object.managed_fields.iter().flatten().any(|entry| {
            let manager = entry.manager.as_deref().unwrap_or_default();
            let owned =
                entry.fields_v1.as_ref().and_then(|owned| managed::field(&owned.0, "metadata"));
            ([APPLY_MANAGER, &self.pass.hub().program].contains(&manager)
                || manager.starts_with(ADOPTION_MANAGER))
                && marks.iter().any(|mark| managed::covers(owned, mark))
        })
    }

    /// Whatever has the root's label, or its name among its marks.
    fn far_children(&self) -> Result<Vec<Found>, Error> {
        let (cluster, uid) = (&self.target().id, &self.pass.root.uid);
        let by_name = Criterion::Controller(uid.clone(), self.pass.root_name().into());
        let criterion = Criterion::Either(Arc::new([by_name, owned_by(uid.to_string())?]));
        let mut children = Vec::new();
        for (source, declared) in self.pass.declaration.sources_in(cluster) {
            let (scope, hub) =
                (Scope { source, cluster, namespace: None, criterion: None }, self.pass.hub());
            if !self.may_be_far(declared) || !self.may_have_children(source, declared)? {
                continue;
            }
            if declared.purpose == Purpose::Marks {
                let marked = self.marked_children(declared)?.into_iter();
                children.extend(marked.map(|child| (child.collection, child.record)));
                continue;
            }
            hub.with(|engine| {
                for store in engine.stores(self.pass.id, &scope)? {
                    let (column, criterion) = (store.column, criterion.clone());
                    let question = Question { column, namespace: None, criterion, tally: None };
                    let records = engine.read(self.pass.id, store.cache, question)?.records;
                    children.extend(
                        records.into_iter().map(|record| (store.collection.clone(), record)),
                    );
                }
                Ok::<_, Error>(())
            })?;
        }
        children.retain(|(_, record)| {
            record.profile.controller().is_none() && self.is_far(record.key().namespace())
        });
        Ok(children)
    }
}
