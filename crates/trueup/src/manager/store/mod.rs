//! Reading a source outside any pass.

mod changes;

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use self::changes::Subscription;
pub use self::changes::{Change, Changes};
use super::Manager;
use crate::{
    Error, Filter, ManagerError, Object, Objects, Source, View,
    engine::{ControllerId, Criterion, Following, Question, StoreView},
    hub::Hub,
    object::{
        Record,
        source::{AnySource, Clusters},
        view::short_name,
    },
    pass::open,
};

/// A source that is read outside any pass, on every replica. Clones share it.
///
/// Its reads are not recorded. They show this process's own writes, and other processes' as the
/// watch brings them. A store that isn't full is an error, and never a short answer.
pub struct Store<V> {
    shared: Arc<Shared>,
    namespace: Option<String>,
    view: std::marker::PhantomData<fn() -> V>,
}

struct Shared {
    hub: Arc<Hub>,
    source: AnySource,
    /// Set when the manager runs, since its settings choose the namespaces.
    follower: OnceLock<ControllerId>,
    /// Sends once, when the manager runs, and closes when it has ended.
    life: watch::Receiver<()>,
}

/// A manager's stores, which can be read until this is dropped.
#[derive(Default)]
pub struct Stores {
    declared: Mutex<Vec<Arc<Shared>>>,
    life: watch::Sender<()>,
}

impl Manager {
    /// Watches `source` on every replica, leader or not, for a task, a route or a check to read. It
    /// shares its watch with the controllers, and `/readyz` waits for it.
    pub fn store<V: View>(&self, source: Source<V>) -> Store<V> {
        let (hub, life) = (self.controllers.registry.hub.clone(), self.stores.life.subscribe());
        let shared = Arc::new(Shared { hub, source: source.any, follower: OnceLock::new(), life });
        self.stores.declared.lock().push(shared.clone());
        Store { shared, namespace: None, view: Default::default() }
    }
}

impl<V: View> Store<V> {
    /// The same store, looking in one namespace rather than all.
    #[must_use]
    pub fn namespace(&self, namespace: &str) -> Self {
        Self { namespace: self.shared.source.namespaced.then(|| namespace.into()), ..self.clone() }
    }

    /// The object with this name. For a namespaced kind, choose a [`namespace`](Self::namespace) first.
    pub fn get(&self, name: &str) -> Result<Option<Object<V>>, Error> {
        let source = &self.shared.source;
        if source.namespaced && self.namespace.is_none() {
            return Err(Error::NoNamespace { kind: source.resource.kind.clone() });
        }
        Ok(self.objects(Criterion::Name(name.into()))?.into_iter().next())
    }

    /// The objects under a selector or an index key.
    pub fn list(&self, filter: impl Into<Filter<V>>) -> Result<Objects<V>, Error> {
        self.objects(filter.into().criterion)
    }

    /// Waits until the store is full. It fails only if the manager stops first.
    pub async fn ready(&self) -> Result<(), ManagerError> {
        let subscription = Subscription::new(&self.shared, Following::OnEveryReplica).await;
        let subscription = subscription.ok_or(ManagerError::Stopped)?;
        let full = subscription.when_full(self.namespace.as_deref(), |_, _| Some(())).await;
        full.ok_or(ManagerError::Stopped)
    }

    /// Follows the store: first all that it holds, and then each change.
    pub fn follow(&self) -> Changes<V> {
        Changes::new(self.clone())
    }

    fn objects(&self, criterion: Criterion) -> Result<Objects<V>, Error> {
        let Shared { hub, source, follower, .. } = &*self.shared;
        let kind = || source.resource.kind.clone();
        if self.shared.has_ended() {
            return Err(Error::Unavailable {
                what: kind(),
                reason: ManagerError::Stopped.to_string(),
            });
        }
        let follower = *follower.get().ok_or_else(|| Error::rebuilding(&kind()))?;
        let (namespace, mut found) = (self.namespace.as_deref(), Vec::new());
        let question = |store: &StoreView| {
            let (namespace, criterion) = (namespace.map(Into::into), criterion.clone());
            Question { column: store.column, namespace, criterion, tally: None }
        };
        if source.column.is_lazy() {
            let stores = hub.with(|engine| engine.followed(follower, namespace, false))?;
            stores.iter().for_each(|store| hub.prepare(store, &question(store)));
        }
        hub.with(|engine| {
            for store in engine.followed(follower, namespace, false)? {
                found.push((engine.peek(store.cache, &question(&store))?, store));
            }
            Ok::<_, Error>(())
        })?;
        let mut objects = Vec::new();
        for (records, store) in found {
            let found = records.len();
            for record in records {
                objects.push(open(&store, record, found)?);
            }
        }
        objects.sort_unstable_by(|a, b| Record::order(&a.record, &b.record));
        Ok(Objects(objects))
    }
}

impl<V> Clone for Store<V> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), namespace: self.namespace.clone(), view: self.view }
    }
}

impl<V> fmt::Debug for Store<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut store = f.debug_struct("Store");
        store.field("view", &short_name::<V>()).field("namespace", &self.namespace).finish()
    }
}

impl Shared {
    fn add_follower(&self, following: Following) -> ControllerId {
        let source = self.source.resolved(&self.hub.settings(), &self.source);
        self.hub.with(|engine| engine.add_follower(source, following, Instant::now()))
    }

    fn has_ended(&self) -> bool {
        self.life.has_changed().is_err()
    }
}

impl Stores {
    pub fn open(&self) -> Result<(), String> {
        for store in self.declared.lock().iter() {
            store.source.check()?;
            if store.source.clusters == Clusters::Members {
                let kind = &store.source.resource.kind;
                return Err(format!(
                    "the store of {kind} is in member clusters, which only passes can read"
                ));
            }
            if store.source.keeps != crate::Keeps::All {
                let kind = &store.source.resource.kind;
                return Err(format!(
                    "the store of {kind} must be `Source::all()`: only passes have children, or read on demand"
                ));
            }
            store.follower.get_or_init(|| store.add_follower(Following::OnEveryReplica));
        }
        self.life.send_replace(());
        Ok(())
    }
}
