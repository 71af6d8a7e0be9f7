use std::{
    any::TypeId,
    fmt,
    marker::PhantomData,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use smallvec::SmallVec;
use smol_str::SmolStr;
use tokio::time::timeout;

use super::{
    Pass,
    far::owned_by,
    filter::{Filter, function},
    open,
};
use crate::{
    Error, Keeps, Key, Object, Objects, Selector, View,
    cluster::{Cluster, Extent},
    engine::{Answer, Criterion, Demand, Engine, Function, Question, Scope, StoreView},
    object::{Record, ShardKey, source::AnySource, view::short_name},
};

/// How long a pass keeps its worker while it waits for a list. A healthy server answers sooner, so the
/// number of workers also limits how many lists are asked for at once.
const PATIENCE: Duration = Duration::from_millis(100);

/// Reads one source, and records each question so that a change in its answer wakes the key.
///
/// Reads show every write of this process that has returned. They look in the root's namespace, or
/// everywhere if the root is cluster-scoped. Only `fetch` and `fetch_all` ever wait.
#[must_use]
pub struct Reader<'a, V> {
    pass: &'a Pass,
    cluster: &'a Cluster,
    source: Option<&'a AnySource>,
    namespace: Option<&'a str>,
    /// The namespace is the root's only because none was chosen.
    is_default: bool,
    /// The caller knows that a shard may lack what it asks for.
    may_be_short: bool,
    view: PhantomData<fn() -> V>,
}

impl<'a, V: View> Reader<'a, V> {
    /// Looks in this namespace.
    pub fn namespace(self, namespace: &'a str) -> Self {
        Self { namespace: Some(namespace), is_default: false, ..self }
    }

    /// Looks in every namespace that the source watches.
    pub fn all_namespaces(self) -> Self {
        Self { namespace: None, is_default: false, ..self }
    }

    /// Whether the server has this kind, for a [`Source::optional`](crate::Source::optional).
    /// Its CRD's arrival or removal wakes the key.
    pub fn is_served(&self) -> Result<bool, Error> {
        // A source on demand must watch something to find out, and any name will do.
        let name = Criterion::Name("trueup-is-served".into());
        let scope = Scope { criterion: Some(&name), ..self.scope()? };
        self.pass.hub().with(|engine| engine.is_served(self.pass.id, &scope))
    }

    /// The object with this name.
    pub fn get(&self, name: &str) -> Result<Option<Object<V>>, Error> {
        Ok(self.objects(self.named(name)?)?.into_iter().next())
    }

    /// As [`get`](Self::get), for a source [on demand](crate::Source::on_demand). The first read of
    /// a name waits for the server. A pass that waits long lets another have its worker.
    pub async fn fetch(self, name: &str) -> Result<Option<Object<V>>, Error> {
        self.until_listed(&self.named(name)?).await?;
        self.get(name)
    }

    /// As [`list`](Self::list), for a source [on demand](crate::Source::on_demand). It watches the
    /// selector, and the first read waits as that of [`fetch`](Self::fetch) does.
    pub async fn fetch_all(self, filter: impl Into<Filter<V>>) -> Result<Objects<V>, Error> {
        let criterion = filter.into().criterion;
        self.until_listed(&criterion).await?;
        self.objects(criterion)
    }

    /// The root's children. Terminating and retained ones are included, and so are those that have
    /// lost their owner, as in a restore, which the pass then takes back. Children that may be in
    /// other namespaces than the root's are looked for in all, unless one is chosen.
    pub fn owned(&self) -> Result<Objects<V>, Error> {
        let mut children = self.marked()?;
        // A root that is going may have orphaned them, and another home may have a root of this name.
        let takes_back = !self.pass.root.terminating && !self.is_remote();
        children.retain(|child| takes_back || self.pass.controls(child));
        Ok(Objects(children))
    }

    /// The objects under a selector or an index key.
    pub fn list(&self, filter: impl Into<Filter<V>>) -> Result<Objects<V>, Error> {
        self.objects(filter.into().criterion)
    }

    /// How many objects under a selector or an index key satisfy `predicate`.
    ///
    /// This is a tally: the first read walks the objects, deltas keep the number from then on, and
    /// the key wakes only when the number changes. `predicate` must depend on the object alone,
    /// so a closure that captures doesn't compile. Nor may it read the clock: no change would
    /// tell the tally that time has passed. On whole pods or a packed source, it may be applied to
    /// objects that only another tally is over, so that they are decoded once.
    pub fn count<F>(&self, filter: impl Into<Filter<V>>, predicate: F) -> Result<usize, Error>
    where
        F: Fn(&Object<V>) -> bool + Send + Sync + 'static,
    {
        let weight = function::<F, V, _>(move |object| i64::from(predicate(object)));
        let criterion = filter.into().criterion;
        let count = |(_, answer): &(StoreView, Answer)| {
            usize::try_from(answer.sum).ok().filter(|count| *count <= answer.members)
        };
        match self.ask(&criterion, Some(&weight), false)?.iter().map(count).sum() {
            Some(count) => Ok(count),
            // The count is impossible, because the predicate has changed its mind about an object.
            None => {
                tracing::warn!("a predicate depends on more than its object: counting again");
                Ok(self.ask(&criterion, Some(&weight), true)?.iter().filter_map(count).sum())
            }
        }
    }

    /// The sum of `value` over a selector or an index key: a tally, like [`count`](Self::count).
    /// A sum beyond the range of `i64` saturates.
    pub fn sum<F>(&self, filter: impl Into<Filter<V>>, value: F) -> Result<i64, Error>
    where
        F: Fn(&Object<V>) -> i64 + Send + Sync + 'static,
    {
        let answers =
            self.ask(&filter.into().criterion, Some(&function::<F, V, _>(value)), false)?;
        let sum: i128 = answers.iter().map(|(_, answer)| answer.sum).sum();
        Ok(sum.try_into().unwrap_or(if sum < 0 { i64::MIN } else { i64::MAX }))
    }

    pub(crate) fn new(pass: &'a Pass, cluster: &'a Cluster, source: Option<&'a AnySource>) -> Self {
        Self {
            pass,
            cluster,
            source,
            namespace: pass.key.namespace(),
            is_default: true,
            may_be_short: false,
            view: PhantomData,
        }
    }

    /// The objects that the root controls, and those with no controller that bear its name.
    pub(crate) fn marked(&self) -> Result<Vec<Object<V>>, Error> {
        let (root, (_, source)) = (&self.pass.root.uid, self.declared()?);
        let may_be_far = self.is_remote() || self.pass.may_be_far(source);
        let may_be_retained =
            self.pass.declaration.owns(&source.resource) && !self.lacks_strangers()?;
        let name = SmolStr::from(self.pass.root_name());
        let mut criterion = Criterion::Controller(root.clone(), name.clone());
        if may_be_far || may_be_retained {
            criterion = Criterion::Either(Arc::new([criterion, owned_by(root.to_string())?]));
        }
        let namespace = self.namespace.filter(|_| !(may_be_far && self.is_default));
        let Objects(mut found) = Self { namespace, ..*self }.objects(criterion)?;
        found.retain(|it| self.pass.controls(it) || it.record.profile.root.as_ref() == Some(&name));
        Ok(found)
    }

    /// As [`get`](Self::get), but if the source [lacks strangers](Self::lacks_strangers), one may be missed.
    pub(crate) fn holder(self, name: &str) -> Result<Option<Object<V>>, Error> {
        Self { may_be_short: self.lacks_strangers()?, ..self }.get(name)
    }

    /// Whether the source is sure to hold only the root's own children.
    pub(crate) fn lacks_strangers(&self) -> Result<bool, Error> {
        let scope = self.scope()?;
        let shard_key = self.pass.hub().with(|engine| engine.shard_key(self.pass.id, &scope));
        Ok(matches!(shard_key, Some(ShardKey::Controller { .. })))
    }

    /// As [`get`](Self::get), whatever the source's view is.
    pub(crate) fn record(&self, name: &str) -> Result<Option<(StoreView, Arc<Record>)>, Error> {
        let mut answers = self.ask(&Criterion::Name(name.into()), None, false)?.into_iter();
        Ok(answers.find_map(|(store, answer)| Some((store, answer.records.into_iter().next()?))))
    }

    /// The stores that answer its reads.
    pub(crate) fn stores(&self) -> Result<SmallVec<[StoreView; 1]>, Error> {
        let scope = self.scope()?;
        self.pass.hub().with(|engine| engine.stores(self.pass.id, &scope))
    }

    /// The labels of the objects that the source holds.
    pub(crate) fn selector(&self) -> Result<Selector, Error> {
        Ok(self.declared()?.1.selector.clone())
    }

    /// Brings the store level with the server for one name.
    pub(crate) async fn refresh(&self, name: &str) -> Result<(), Error> {
        let scope = self.scope()?;
        let key = Key::namespaced(scope.namespace.unwrap_or_default(), name);
        for store in self.stores()? {
            let refresh = self.cluster.refresh(store.cache, Extent::Name(&key));
            Box::pin(self.cluster.wait_for(Some(self.pass.id), refresh)).await?;
        }
        Ok(())
    }

    /// Has the key woken when an object that the source doesn't select changes or goes.
    pub(crate) fn follow_stranger(&self, name: &str) -> Result<(), Error> {
        let (scope, criterion) = (self.scope()?, Criterion::Name(name.into()));
        self.pass.hub().with(|engine| {
            engine.stores(self.pass.id, &scope)?;
            let demand = Demand::new(scope.namespace.unwrap_or_default(), &criterion);
            let StoreView { cache, column, .. } = engine.demand(self.pass.id, &scope, demand);
            // If it isn't listed yet, the end of the list wakes the key.
            _ = engine.read(
                self.pass.id,
                cache,
                Question { column, namespace: None, criterion, tally: None },
            );
            Ok(())
        })
    }

    fn named(&self, name: &str) -> Result<Criterion, Error> {
        let (_, source) = self.declared()?;
        if source.namespaced && self.namespace.is_none() {
            return Err(Error::NoNamespace { kind: source.resource.kind.clone() });
        }
        Ok(Criterion::Name(name.into()))
    }

    async fn until_listed(&self, criterion: &Criterion) -> Result<(), Error> {
        let (scope, hub) = (Scope { criterion: Some(criterion), ..self.scope()? }, self.pass.hub());
        while let Some(mut news) = hub.with(|engine| engine.listing(self.pass.id, &scope))? {
            if timeout(PATIENCE, &mut news).await.is_ok() {
                continue;
            }
            self.pass.waits.fetch_add(1, Ordering::Relaxed);
            hub.with(|engine| engine.stall(self.pass.id));
            _ = news.await;
            if self.pass.waits.fetch_sub(1, Ordering::Relaxed) == 1
                && let Some(has_worker) = hub.with(|engine| engine.resume(self.pass.id))
            {
                _ = has_worker.await;
            }
        }
        Ok(())
    }

    fn objects(&self, criterion: Criterion) -> Result<Objects<V>, Error> {
        let mut objects = Vec::new();
        for (store, answer) in self.ask(&criterion, None, false)? {
            let found = answer.records.len();
            for record in answer.records {
                let object = open(&store, record, found)?;
                self.pass.note_if_lost(&object);
                objects.push(object);
            }
        }
        objects.sort_unstable_by(|a, b| Record::order(&a.record, &b.record));
        Ok(Objects(objects))
    }

    fn ask(
        &self,
        criterion: &Criterion,
        tally: Option<&Function<i64>>,
        afresh: bool,
    ) -> Result<Vec<(StoreView, Answer)>, Error> {
        let (scope, hub) = (Scope { criterion: Some(criterion), ..self.scope()? }, self.pass.hub());
        let stores = |engine: &mut Engine| {
            let stores = engine.stores(self.pass.id, &scope)?;
            stores.iter().try_for_each(|store| self.check_labelled(engine, store))?;
            if !self.may_be_short {
                engine.check_share(self.pass.id, &scope, criterion)?;
            }
            Ok::<_, Error>(stores)
        };
        let question = |store: &StoreView| Question {
            column: store.column,
            namespace: scope.namespace.map(Into::into),
            criterion: criterion.clone(),
            tally: tally.cloned(),
        };
        if self.declared()?.1.column.is_lazy() {
            hub.with(stores)?.iter().for_each(|store| hub.prepare(store, &question(store)));
        }
        hub.with(|engine| {
            let stores = stores(engine)?;
            let ask = |store: StoreView| {
                if afresh {
                    engine.recount(store.cache, &question(&store));
                }
                let answer = engine.read(self.pass.id, store.cache, question(&store))?;
                Ok((store, answer))
            };
            stores.into_iter().map(ask).collect()
        })
    }

    /// A child that has gone out of sight during the pass may still exist. The next pass finds out.
    fn check_labelled(&self, engine: &mut Engine, store: &StoreView) -> Result<(), Error> {
        let has_lost_one = store.collection.keeps == Keeps::Children
            && engine.caches[store.cache].unlabelled.of(&self.pass.root.uid).next().is_some();
        if self.pass.has_revealed.load(Ordering::Relaxed)
            && (has_lost_one || self.pass.unrevealed.lock().contains(&store.cache))
        {
            engine.check_readable(self.pass.id, store.cache, store.column)?;
            return Err(Error::rebuilding(&store.collection.resource.kind));
        }
        Ok(())
    }

    fn is_remote(&self) -> bool {
        self.cluster.id.name != self.pass.cluster.id.name
    }

    fn scope(&self) -> Result<Scope<'a>, Error> {
        let (source, declared) = self.declared()?;
        let namespace = self.namespace.filter(|_| declared.namespaced);
        Ok(Scope { source, cluster: &self.cluster.id, namespace, criterion: None })
    }

    /// The roots stand in for a source only if no other fits.
    fn declared(&self) -> Result<(usize, &'a AnySource), Error> {
        let (pass, cluster) = (self.pass, &self.cluster.id);
        // The runtime's own reads name the declaration's very source, which spares comparing any.
        let is_given = |(_, declared): &(_, &AnySource)| {
            self.source.is_some_and(|source| std::ptr::eq(*declared, source))
        };
        if let Some(found) = pass.declaration.sources_in(cluster).find(is_given) {
            return Ok(found);
        }
        let given = self.source.map(|source| source.clone().under(pass.declaration.roots()));
        let fitting = || {
            pass.declaration.sources_in(cluster).filter(|(_, declared)| match &given {
                Some(source) => *declared == source,
                None => declared.view == TypeId::of::<V>(),
            })
        };
        let mut others = fitting().filter(|(position, _)| *position > 0);
        match (others.next().or_else(|| fitting().next()), others.next()) {
            (Some(found), None) => Ok(found),
            (Some(_), Some(_)) => Err(Error::AmbiguousSource { view: short_name::<V>() }),
            (None, _) => Err(Error::UndeclaredSource {
                view: short_name::<V>(),
                cluster: (cluster.name != pass.cluster.id.name).then(|| cluster.name.to_string()),
            }),
        }
    }
}

impl<V> fmt::Debug for Reader<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut reader = f.debug_struct("Reader");
        reader.field("view", &short_name::<V>()).field("namespace", &self.namespace).finish()
    }
}
