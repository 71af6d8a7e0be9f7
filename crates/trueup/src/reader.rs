use std::{any::TypeId, collections::BTreeMap, marker::PhantomData, sync::Arc};

use crate::{
    Error, Filter, Key, Object, Objects, Source, View,
    driver::{Binding, Pass, StoreView},
    engine::{Answer, Criterion, Function, Question},
    filter::function,
    object::{Record, view::short_name},
};

/// Reads one source, and records each question so that a change in its answer wakes the key.
///
/// Reads never wait and never call the server, and they show every write of this process that has
/// returned. They look in the root's namespace, or everywhere if the root is cluster-scoped.
#[must_use]
pub struct Reader<'a, V> {
    pass: &'a Pass,
    source: Option<&'a Source<V>>,
    namespace: Option<&'a str>,
    view: PhantomData<fn() -> V>,
}

impl<'a, V: View> Reader<'a, V> {
    /// Looks in this namespace.
    pub fn namespace(self, namespace: &'a str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    /// Looks in every namespace that the source watches.
    pub fn all_namespaces(self) -> Self {
        Self { namespace: None, ..self }
    }

    /// The object with this name.
    pub fn get(&self, name: &str) -> Result<Option<Object<V>>, Error> {
        let source = &self.binding()?.source;
        if source.namespaced && self.namespace.is_none() {
            return Err(Error::NoNamespace { kind: source.resource.kind.clone() });
        }
        Ok(self.objects(Criterion::Name(name.into()))?.into_iter().next())
    }

    /// The objects that the root controls, by uid. Terminating ones are included.
    pub fn owned(&self) -> Result<Objects<V>, Error> {
        self.objects(Criterion::Controller(self.pass.root.uid.clone()))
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
    /// tell the tally that time has passed.
    pub fn count<F>(&self, filter: impl Into<Filter<V>>, predicate: F) -> Result<usize, Error>
    where
        F: Fn(&Object<V>) -> bool + Send + Sync + 'static,
    {
        let weight = function::<F, V, _>(move |object| i64::from(predicate(object)));
        let criterion = filter.into().criterion;
        let count = |(part, answer): &(&StoreView, Answer)| match usize::try_from(answer.sum) {
            Ok(count) if count <= answer.members => Ok(count),
            _ => self.recount(part, self.question(part, &criterion, Some(weight.clone()))),
        };
        self.ask(&criterion, Some(weight.clone()))?.iter().map(count).sum()
    }

    /// The sum of `value` over a selector or an index key: a tally, like [`count`](Self::count).
    /// A sum beyond the range of `i64` saturates.
    pub fn sum<F>(&self, filter: impl Into<Filter<V>>, value: F) -> Result<i64, Error>
    where
        F: Fn(&Object<V>) -> i64 + Send + Sync + 'static,
    {
        let answers = self.ask(&filter.into().criterion, Some(function::<F, V, _>(value)))?;
        let sum: i128 = answers.iter().map(|(_, answer)| answer.sum).sum();
        Ok(sum.try_into().unwrap_or(if sum < 0 { i64::MIN } else { i64::MAX }))
    }

    pub(crate) fn new(pass: &'a Pass, source: Option<&'a Source<V>>) -> Self {
        Self { pass, source, namespace: pass.key.namespace(), view: PhantomData }
    }

    /// Whether the source would hold an object with these labels.
    pub(crate) fn selects(&self, labels: &BTreeMap<String, String>) -> Result<bool, Error> {
        Ok(self.binding()?.source.selector.matches(labels))
    }

    /// Brings the store level with the server for one name.
    pub(crate) async fn refresh(&self, name: &str) -> Result<(), Error> {
        for part in self.parts()? {
            let namespace = self.namespace.filter(|_| part.namespaced).unwrap_or_default();
            let refresh = self.pass.shared.refresh(part.cache, Key::namespaced(namespace, name));
            refresh.await.map_err(|trouble| Error::transient("Failed", trouble.to_string()))?;
        }
        Ok(())
    }

    fn objects(&self, criterion: Criterion) -> Result<Objects<V>, Error> {
        let mut objects = Vec::new();
        for (part, answer) in self.ask(&criterion, None)? {
            for record in answer.records {
                objects.push(self.pass.open(part, record)?);
            }
        }
        objects.sort_unstable_by(|a, b| Record::order(&a.record, &b.record));
        Ok(Objects(objects))
    }

    /// Mends a count that is impossible, because its predicate has changed its mind about an object.
    fn recount(&self, part: &StoreView, question: Question) -> Result<usize, Error> {
        tracing::warn!(%question, "a predicate depends on more than its object: counting again");
        self.pass.shared.with(|engine| {
            engine.recount(part.cache, &question);
            Ok(engine.read(self.pass.id, part.cache, question)?.sum.try_into().unwrap_or(0))
        })
    }

    fn ask(
        &self,
        criterion: &Criterion,
        tally: Option<Function<i64>>,
    ) -> Result<Vec<(&'a StoreView, Answer)>, Error> {
        let parts = self.parts()?;
        self.pass.shared.with(|engine| {
            let ask = |part: &'a StoreView| {
                let question = self.question(part, criterion, tally.clone());
                Ok((part, engine.read(self.pass.id, part.cache, question)?))
            };
            parts.iter().map(ask).collect()
        })
    }

    fn question(
        &self,
        part: &StoreView,
        criterion: &Criterion,
        tally: Option<Function<i64>>,
    ) -> Question {
        let namespace = self.namespace.filter(|_| part.namespaced).map(Into::into);
        Question { column: part.column, namespace, criterion: criterion.clone(), tally }
    }

    fn parts(&self) -> Result<&'a [StoreView], Error> {
        let binding = self.binding()?;
        binding.parts_in(self.namespace.filter(|_| binding.source.namespaced))
    }

    fn binding(&self) -> Result<&'a Binding, Error> {
        let wanted = |binding: &&Binding| match self.source {
            Some(source) => binding.source == source.any,
            None => binding.source.view == TypeId::of::<V>(),
        };
        let declaration = &self.pass.declaration;
        let mut declared = declaration.reads.iter().filter(wanted);
        match (declared.next().or(Some(&declaration.roots).filter(wanted)), declared.next()) {
            (Some(binding), None) => Ok(binding),
            (Some(_), Some(_)) => Err(Error::AmbiguousSource { view: short_name::<V>() }),
            (None, _) => Err(Error::UndeclaredSource { view: short_name::<V>() }),
        }
    }
}

impl Pass {
    /// Pairs a record with its view. A packed view is decoded here, outside the engine's lock.
    pub(crate) fn open<V: View>(
        &self,
        part: &StoreView,
        record: Arc<Record>,
    ) -> Result<Object<V>, Error> {
        let view = part.collection.view(part.column, &record)?.downcast();
        let view = view.map_err(|_| Error::UndeclaredSource { view: short_name::<V>() })?;
        Ok(Object { record, view })
    }
}
