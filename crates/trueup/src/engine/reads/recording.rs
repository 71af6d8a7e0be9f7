//! Finding the stores that answer a read, and recording it.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{
    Error, Keeps, Key,
    engine::{
        Answer, CacheId, ControllerId, Criterion, Demand, Engine, Fact, Memory, PassId, Question,
        ReadId, StoreView, sources::wanted::Stores,
    },
    object::source::{AnySource, Namespaces},
    types::{cluster::ClusterId, settings::check_namespace},
};

/// Where a read looks.
pub struct Scope<'a> {
    /// The position of the source among the controller's.
    pub source: usize,
    pub cluster: &'a ClusterId,
    /// `None` is every namespace that the source watches.
    pub namespace: Option<&'a str>,
    /// What is looked for. A source on demand has other stores for each.
    pub criterion: Option<&'a Criterion>,
}

/// What a key depends on now.
pub struct Dependencies {
    pub reads: Vec<String>,
    /// How many deltas bore on the key's reads without changing an answer.
    pub absorbed: u64,
    pub memory: Option<Arc<Memory>>,
}

impl Stores {
    /// Those that hold one namespace, or all.
    pub fn of(
        &self,
        namespace: Option<&str>,
        source: &AnySource,
    ) -> Result<SmallVec<[&(CacheId, usize); 1]>, Error> {
        let Some(name) = namespace else { return Ok(self.by_namespace.values().collect()) };
        let store = self.by_namespace.get("").or_else(|| self.by_namespace.get(name));
        store.map(|store| [store].into()).ok_or_else(|| unwatched(source, name))
    }

    /// The same for a source on demand.
    fn demands(
        &self,
        scope: &Scope,
        criterion: &Criterion,
        source: &AnySource,
    ) -> Result<SmallVec<[Demand; 1]>, Error> {
        match scope.namespace {
            None => Ok(self.permitted.iter().map(|name| Demand::new(name, criterion)).collect()),
            Some(name) if !self.permitted.contains("") && !self.permitted.contains(name) => {
                Err(unwatched(source, name))
            }
            // Nothing can be there, and the name must not get into a request's path.
            Some(name) if check_namespace(name).is_err() => Ok(SmallVec::new()),
            Some(name) => Ok([Demand::new(name, criterion)].into()),
        }
    }
}

fn unwatched(source: &AnySource, namespace: &str) -> Error {
    Error::UnwatchedNamespace { kind: source.resource.kind.clone(), namespace: namespace.into() }
}

impl Engine {
    /// The stores of a scope. The key is woken when they are no longer these.
    pub fn stores(
        &mut self,
        pass: PassId,
        scope: &Scope,
    ) -> Result<SmallVec<[StoreView; 1]>, Error> {
        self.check_open(pass)?;
        let controller = self.keys.states[pass.key].controller;
        let wanted = &self.keys.controllers[controller].sources[scope.source];
        let stores = wanted.clusters.get(scope.cluster);
        let stores = stores.ok_or_else(|| Error::no_member(&scope.cluster.name))?;
        let namespaces = stores.namespaces;
        let found = match (wanted.source.keeps, scope.criterion) {
            (Keeps::WhatIsRead, Some(criterion)) => {
                (stores.demands(scope, criterion, &wanted.source)).map(|all| {
                    all.into_iter().map(|demand| self.demand(pass, scope, demand)).collect()
                })
            }
            _ => (stores.of(scope.namespace, &wanted.source))
                .map(|all| all.into_iter().map(|store| self.view(*store)).collect()),
        };
        if let Some((cache, column)) = namespaces {
            self.depend_on(pass, Fact::Namespaces(cache, scope.namespace.unwrap_or("").into()));
            if scope.namespace.is_none() || found.is_err() {
                self.check_readable(pass, cache, column)?;
            }
        }
        found
    }

    /// Answers a question and records it. It is recorded even if an object can't be read, so that
    /// the object's repair wakes the key.
    pub fn read(
        &mut self,
        pass: PassId,
        cache: CacheId,
        question: Question,
    ) -> Result<Answer, Error> {
        self.check_open(pass)?;
        self.check_readable(pass, cache, question.column)?;
        let crate::engine::Cache { store, readers, .. } = &mut self.caches[cache];
        let id = readers.subscribe(store, pass.key, question);
        self.keys.states[pass.key].record(ReadId::Question(cache, id));
        readers.answer(store, id)
    }

    /// Whether the server has a scope's resource, as a recorded read.
    pub fn is_served(&mut self, pass: PassId, scope: &Scope) -> Result<bool, Error> {
        let mut is_served = true;
        for StoreView { cache, column, collection } in self.stores(pass, scope)? {
            self.depend_on(pass, Fact::Served(cache));
            match self.caches[cache].is_absent(self.held.take_of(&self.keys.states[pass.key].key)) {
                true => is_served = false,
                // Its rights may be for other names than the one that is watched here.
                false if collection.is_on_demand() && self.caches[cache].is_refused => {}
                false => self.check_readable(pass, cache, column)?,
            }
        }
        Ok(is_served)
    }

    pub fn recount(&mut self, cache: CacheId, question: &Question) {
        let crate::engine::Cache { store, readers, .. } = &mut self.caches[cache];
        readers.recount(store, question);
    }

    /// Whether a label can take a root out of a controller's sight.
    pub fn can_lose_roots(&self, controller: ControllerId) -> bool {
        self.keys.controllers.get(controller).is_some_and(|controller| {
            let roots = &controller.sources[0].source;
            !roots.selector.selects_all()
                || !roots.fields.is_empty()
                || matches!(roots.namespaces, Namespaces::Matching(_))
        })
    }

    /// Whether a controller's roots include those of this namespace.
    pub fn has_roots_in(
        &self,
        controller: ControllerId,
        cluster: &ClusterId,
        namespace: &str,
    ) -> bool {
        let stores = self.keys.controllers[controller].sources[0].clusters.get(cluster);
        stores.is_some_and(|stores| {
            ["", namespace].iter().any(|name| stores.by_namespace.contains_key(*name))
        })
    }

    pub fn dependencies(
        &self,
        controller: ControllerId,
        cluster: &str,
        key: &Key,
    ) -> Option<Dependencies> {
        let state = &self.keys.states[self.keys.find(controller, cluster, key)?];
        let describe = |read: &ReadId| match *read {
            ReadId::Fact(id) => self.describe_fact(id),
            ReadId::Question(cache, id) => {
                let (collection, question) = (
                    &self.caches[cache].store.collection,
                    &self.caches[cache].readers.get(id).question,
                );
                let (kind, cluster) = (&collection.resource.kind, collection.cluster.suffix());
                let namespace = question.namespace.as_ref().map(|name| format!(" in {name}"));
                Some(format!("{kind}{}{cluster}: {question}", namespace.unwrap_or_default()))
            }
        };
        Some(Dependencies {
            reads: state.reads.iter().filter_map(describe).collect(),
            absorbed: state.absorbed,
            memory: state.memory.clone(),
        })
    }

    pub fn unsubscribe(&mut self, key: crate::engine::KeyId, read: ReadId) {
        match read {
            ReadId::Question(cache, id) => self.caches[cache].readers.unsubscribe(key, id),
            ReadId::Fact(id) => self.facts.unsubscribe(key, id),
        }
    }

    /// If a column can't be read, the key is woken when it can.
    pub fn check_readable(
        &mut self,
        pass: PassId,
        cache: CacheId,
        column: usize,
    ) -> Result<(), Error> {
        self.caches[cache]
            .check(column, self.held.take_of(&self.keys.states[pass.key].key))
            .inspect_err(|_| self.depend_on(pass, Fact::Readable(cache)))
    }

    pub fn view(&self, (cache, column): (CacheId, usize)) -> StoreView {
        StoreView { cache, column, collection: self.caches[cache].store.collection.clone() }
    }
}
