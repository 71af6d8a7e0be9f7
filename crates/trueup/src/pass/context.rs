use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize},
    },
    time::Duration,
};

use jiff::Timestamp;
use kube::{
    Api, Client, Resource,
    api::{ObjectMeta, PostParams},
    core::NamespaceResourceScope,
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Built, Kind, Pass, Reader, status::snapshot::Snapshot};
use crate::{
    Error, Key, Object, Objects, Source, View,
    cluster::{Author, Cluster},
    object::Cell,
};

/// What one pass reads and writes through, whatever the type of its root. A [`Context`](crate::Context)
/// derefs to it.
///
/// Clones share the pass. Once the pass has ended, they all refuse reads and writes.
#[derive(Clone)]
pub struct AnyContext {
    pub(crate) pass: Arc<Pass>,
    pub(crate) root: Arc<dyn AnyRoot>,
    pub(crate) scratch: Arc<Scratch>,
    /// Set if reads and children are in another cluster than the root.
    pub(super) remote: Option<Arc<(Arc<Cluster>, OnceLock<Client>)>>,
}

/// A root without its type, so that all which works on roots is compiled once.
pub(crate) trait AnyRoot: Send + Sync {
    fn meta(&self) -> &ObjectMeta;
    fn json(&self) -> serde_json::Result<Value>;
    /// Another view of the same type.
    fn cast(&self, view: Cell) -> Option<Arc<dyn AnyRoot>>;

    fn finalizers(&self) -> &[String] {
        self.meta().finalizers.as_deref().unwrap_or_default()
    }
}

/// What a pass makes only if it needs it.
#[derive(Default)]
pub(crate) struct Scratch {
    /// The root as JSON, which each condition and each status write needs.
    pub(super) snapshot: OnceLock<Arc<Snapshot>>,
    /// The pass has merged something into the status, so that is out of date.
    pub has_merged_status: AtomicBool,
    /// Held while the root's metadata is written, so that a pass doesn't conflict with itself.
    pub editing: tokio::sync::Mutex<()>,
    /// Held while an effect is settled.
    pub acting: tokio::sync::Mutex<()>,
    pub named: Mutex<Named>,
    /// How many of those are made once.
    pub created: AtomicUsize,
    /// Held while the list of those that were made is written.
    pub enrolling: tokio::sync::Mutex<()>,
}

/// The children and the sets that a pass has named.
#[derive(Default)]
pub(crate) struct Named {
    pub children: BTreeMap<String, Seen>,
    pub sets: BTreeSet<String>,
}

/// What a pass has seen of a child.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Seen {
    Nothing,
    Alive,
    /// Its last state: it has finished, or is being deleted.
    Ended,
}

impl AnyContext {
    /// The root's namespace and name.
    pub fn key(&self) -> &Key {
        &self.pass.key
    }

    /// The wall clock. Reading it is not recorded, so pair it with [`Action::requeue`](crate::Action::requeue).
    pub fn now(&self) -> Timestamp {
        self.pass.hub().now()
    }

    /// Asks for another pass after `delay` at the latest, even if this one fails.
    ///
    /// Use it where an error could keep the pass from returning [`Action::requeue`](crate::Action::requeue).
    /// The earliest of all such times holds, and the next successful pass cancels it.
    pub fn wake_after(&self, delay: Duration) {
        self.pass.hub().with(|engine| engine.wake_after(self.pass.id, delay));
    }

    /// Reads the declared source of `V`.
    pub fn read<V: View>(&self) -> Reader<'_, V> {
        Reader::new(&self.pass, self.target(), None)
    }

    /// Reads one of several declared sources of `V`.
    pub fn read_from<'a, V: View>(&'a self, source: &'a Source<V>) -> Reader<'a, V> {
        Reader::new(&self.pass, self.target(), Some(&source.any))
    }

    /// The object with this name in the root's namespace: short for [`Reader::get`].
    pub fn get<V: View>(&self, name: &str) -> Result<Option<Object<V>>, Error> {
        self.read().get(name)
    }

    /// The same for a source [on demand](Source::on_demand): short for [`Reader::fetch`].
    pub async fn fetch<V: View>(&self, name: &str) -> Result<Option<Object<V>>, Error> {
        self.read().fetch(name).await
    }

    /// The root's children: short for [`Reader::owned`].
    pub fn owned<V: View>(&self) -> Result<Objects<V>, Error> {
        self.read().owned()
    }

    /// The pass's client, whose default namespace is the root's.
    ///
    /// Every write through it shows in the store by the time it returns, and is settled if its
    /// reply is lost. Its reads go to the server, and are not recorded.
    pub fn client(&self) -> Client {
        let Pass { registry, writer, .. } = &*self.pass;
        match self.remote.as_deref() {
            Some((cluster, client)) => client
                .get_or_init(|| registry.client(cluster, Author::Pass(writer.clone())))
                .clone(),
            None => self.pass.client().clone(),
        }
    }

    /// A plain `Api` on [`client`](Self::client), in the root's namespace. For another namespace
    /// or a cluster-scoped kind, give that client to `Api::namespaced` or `Api::all`.
    pub fn api<T: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<T> {
        Api::default_namespaced(self.client())
    }

    /// Creates `child` with the root as its controller, in the root's namespace unless it names one.
    ///
    /// `generateName` is safe: the name is chosen before sending, so a lost reply makes no twin.
    pub async fn create_owned<T>(&self, child: T) -> Result<T, Error>
    where
        T: Resource<DynamicType = (), Scope: 'static> + Serialize + DeserializeOwned,
    {
        self.create(&Kind::of::<T>(), child).await
    }

    /// As [`create_owned`](Self::create_owned), for a kind that is known only at run time.
    pub async fn create_in<V, T>(&self, source: &Source<V>, child: T) -> Result<T, Error>
    where
        V: View<Of = T>,
        T: Resource + Serialize + DeserializeOwned,
    {
        self.create(&Kind::of_source(&source.any), child).await
    }

    /// Whether this context's reads and children are in another cluster than the root.
    pub(crate) fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// The cluster of this context's reads and children.
    pub(crate) fn target(&self) -> &Arc<Cluster> {
        self.remote.as_ref().map_or(&self.pass.cluster, |remote| &remote.0)
    }

    pub(crate) async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T, Error> {
        self.pass.send_to(self.target(), request).await
    }

    /// As [`send`](Self::send), with `None` for an object that isn't there.
    pub(crate) async fn find<T: DeserializeOwned>(
        &self,
        request: Built,
    ) -> Result<Option<T>, Error> {
        match self.send(request).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The names, other than generated ones, of the key's creates at `path` that may yet land.
    pub(crate) fn names_in_doubt(&self, path: &str) -> Vec<Key> {
        let origin = self.target().id.origin(path);
        self.pass.hub().with(|engine| engine.names_in_doubt(self.pass.id, &origin))
    }

    /// The root as the store has it now, the pass's own writes included. `None` if it is gone.
    pub(crate) fn current_root(&self) -> Result<Option<Arc<dyn AnyRoot>>, Error> {
        let Pass { root_store, key, root, .. } = &*self.pass;
        let record = self.pass.hub().with(|engine| {
            engine.caches.get(root_store.cache)?.store.get(&key.namespace, &key.name).cloned()
        });
        let Some(record) = record.filter(|record| record.uid == root.uid) else { return Ok(None) };
        if Arc::ptr_eq(&record, root) {
            return Ok(Some(self.root.clone()));
        }
        Ok(self.root.cast(root_store.collection.view(root_store.column, &record)?))
    }

    async fn create<T>(&self, kind: &Kind, child: T) -> Result<T, Error>
    where
        T: Resource + Serialize + DeserializeOwned,
    {
        let namespace = self.namespace_of(kind, child.meta())?;
        let request = self.creation(kind, child, &PostParams::default())?;
        match self.hold_root_for(&kind.resource, namespace.as_deref()).await? {
            true => self.send(request).await,
            false => Err(Error::Terminating),
        }
    }
}

impl fmt::Debug for AnyContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Pass { declaration, key, .. } = &*self.pass;
        let mut context = f.debug_struct("Context");
        context.field("controller", &declaration.name).field("key", key).finish_non_exhaustive()
    }
}
