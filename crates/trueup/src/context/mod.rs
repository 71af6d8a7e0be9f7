mod events;
mod finalizer;
mod report;
mod share;
mod snapshot;
mod status;

use std::{
    any::TypeId,
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, PostParams, Preconditions},
    core::{NamespaceResourceScope, Request},
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::Value;

pub use self::finalizer::Lifecycle;
pub(crate) use self::{
    events::RecentEvents,
    finalizer::release,
    report::report,
    share::{Failure, StatusWords},
};
use crate::{
    Error, Key, Object, Objects, Reader, Source, View,
    driver::{self, Declaration, Pass},
    object::{Uid, source::is_namespaced},
};

/// What one pass reads and writes through. `K` is the kind of its root.
///
/// Clones share the pass. Once the pass has ended, they all refuse reads and writes.
pub struct Context<K> {
    pub(crate) pass: Arc<Pass>,
    root: Arc<K>,
    scratch: Arc<Scratch>,
}

/// What a pass makes only if it needs it.
#[derive(Default)]
struct Scratch {
    client: OnceLock<Client>,
    /// The root as JSON, which each condition and each status write needs.
    snapshot: OnceLock<Arc<snapshot::Snapshot>>,
    /// The kinds that have been applied, and whether the first call pruned.
    applied: Mutex<BTreeMap<TypeId, bool>>,
}

impl<K: View<Of = K> + Resource> Context<K> {
    /// The root as it was when the pass began.
    pub fn root(&self) -> &Arc<K> {
        &self.root
    }

    /// The root's namespace and name.
    pub fn key(&self) -> &Key {
        &self.pass.key
    }

    /// The wall clock. Reading it is not recorded, so pair it with [`Action::requeue`](crate::Action::requeue).
    pub fn now(&self) -> Timestamp {
        crate::internals::now()
    }

    /// Asks for another pass after `delay` at the latest, even if this one fails.
    ///
    /// Use it where an error could keep the pass from returning [`Action::requeue`](crate::Action::requeue).
    /// The earliest of all such times holds, and the next successful pass cancels it.
    pub fn wake_after(&self, delay: Duration) {
        self.pass.shared.with(|engine| engine.wake_after(self.pass.id, delay));
    }

    /// Reads the declared source of `V`.
    pub fn read<V: View>(&self) -> Reader<'_, V> {
        Reader::new(&self.pass, None)
    }

    /// Reads one of several declared sources of `V`.
    pub fn read_from<'a, V: View>(&'a self, source: &'a Source<V>) -> Reader<'a, V> {
        Reader::new(&self.pass, Some(source))
    }

    /// The object with this name in the root's namespace: short for [`Reader::get`].
    pub fn get<V: View>(&self, name: &str) -> Result<Option<Object<V>>, Error> {
        self.read().get(name)
    }

    /// The objects that the root controls: short for [`Reader::owned`].
    pub fn owned<V: View>(&self) -> Result<Objects<V>, Error> {
        self.read().owned()
    }

    /// The pass's client, whose default namespace is the root's.
    ///
    /// Every write through it shows in the store by the time it returns, and is settled if its
    /// reply is lost. Its reads go to the server, and are not recorded.
    pub fn client(&self) -> Client {
        self.scratch.client.get_or_init(|| self.pass.client()).clone()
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
        self.send(self.creation(child, &PostParams::default())?).await
    }

    /// Deletes this very object, and never a successor under its name.
    /// One that is already gone counts as deleted.
    pub async fn delete<V: View<Of: Resource<DynamicType = ()>>>(
        &self,
        object: &Object<V>,
    ) -> Result<(), Error> {
        let only_this = Preconditions { uid: Some(object.uid()), resource_version: None };
        let params = DeleteParams::background().preconditions(only_this);
        let request =
            Request::new(V::Of::url_path(&(), object.namespace())).delete(object.name(), &params);
        self.send::<IgnoredAny>(request).await.map(drop).or_else(unless_gone)
    }

    /// A reference that makes the root an object's controller.
    pub fn owner_reference(&self) -> OwnerReference {
        let resource = &self.pass.declaration.roots.source.resource;
        OwnerReference {
            api_version: resource.api_version.clone(),
            kind: resource.kind.clone(),
            name: self.key().name().to_owned(),
            uid: self.pass.root.uid.to_string(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }

    pub(crate) fn new(pass: Arc<Pass>) -> Result<Self, Error> {
        let root = pass.open(&pass.root_store, pass.root.clone())?.view;
        Ok(Self { pass, root, scratch: Arc::default() })
    }

    /// The request that creates `child`. It is a fraction of the size of the child, which it outlives.
    pub(crate) fn creation<T>(&self, mut child: T, params: &PostParams) -> Result<Built, Error>
    where
        T: Resource<DynamicType = (), Scope: 'static> + Serialize,
    {
        let metadata = child.meta_mut();
        let name = metadata.name.as_ref().or(metadata.generate_name.as_ref());
        metadata.namespace =
            self.home_of::<T>(name.map_or("", |name| name), metadata.namespace.as_deref())?;
        let (owners, root) =
            (metadata.owner_references.get_or_insert_default(), self.owner_reference());
        owners.retain(|owner| owner.uid != root.uid);
        owners.push(root);
        let collection = Request::new(T::url_path(&(), metadata.namespace.as_deref()));
        Ok(collection.create(params, serde_json::to_vec(&child)?))
    }

    /// The namespace in which a child of the root can live. The garbage collector would take an
    /// owner in another namespace for a missing one, and delete the child.
    pub(crate) fn home_of<T>(
        &self,
        name: &str,
        asked: Option<&str>,
    ) -> Result<Option<String>, Error>
    where
        T: Resource<DynamicType = (), Scope: 'static>,
    {
        let kind = T::kind(&()).into_owned();
        match (is_namespaced::<T>(), self.key().namespace(), asked) {
            (false, None, _) => Ok(None),
            (true, None, None) => Err(Error::NoNamespace { kind }),
            (true, None, Some(home)) => Ok(Some(home.to_owned())),
            (true, Some(home), _) if asked.is_none_or(|asked| asked == home) => {
                Ok(Some(home.to_owned()))
            }
            (_, Some(home), _) => Err(Error::Child {
                kind,
                name: name.into(),
                reason: format!("must be in its owner's namespace, {home}"),
            }),
        }
    }

    pub(crate) async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T, Error> {
        send(&self.client(), request).await
    }

    /// The names, other than generated ones, of the key's creates in `collection` that may yet land.
    pub(crate) fn names_in_doubt(&self, collection: &str) -> Vec<Key> {
        self.pass.shared.with(|engine| engine.names_in_doubt(self.pass.id, collection))
    }

    /// Notes an apply of a kind. If it isn't the pass's first, returns whether that one pruned.
    pub(crate) fn note_apply(&self, kind: TypeId, prunes: bool) -> Option<bool> {
        let mut applied = self.scratch.applied.lock();
        let first = applied.get(&kind).copied();
        applied.entry(kind).or_insert(prunes);
        first
    }

    /// Builds requests on the collection that the root is in.
    pub(crate) fn roots(&self) -> Request {
        roots(&self.pass.declaration, self.key())
    }

    /// The root as the store has it now, the pass's own writes included. `None` if it is gone.
    pub(crate) fn current_root(&self) -> Result<Option<Arc<K>>, Error> {
        let Pass { shared, root_store, key, root, .. } = &*self.pass;
        let record = shared.with(|engine| {
            engine.caches[root_store.cache].store.get(&key.namespace, &key.name).cloned()
        });
        let record = record.filter(|record| record.uid == root.uid);
        record.map(|record| Ok(self.pass.open(root_store, record)?.view)).transpose()
    }
}

impl<K> Clone for Context<K> {
    fn clone(&self) -> Self {
        Self { pass: self.pass.clone(), root: self.root.clone(), scratch: self.scratch.clone() }
    }
}

impl Pass {
    fn client(self: &Arc<Self>) -> Client {
        driver::client(self.shared.clone(), Some(self.clone()))
    }
}

/// What `kube::core::Request` makes.
pub(crate) type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

async fn send<T: DeserializeOwned>(client: &Client, request: Built) -> Result<T, Error> {
    Ok(client.request(request.map_err(kube::Error::BuildRequest)?).await?)
}

fn roots(declaration: &Declaration, key: &Key) -> Request {
    Request::new(driver::collection_path(&declaration.roots.source.resource, key.namespace()))
}

/// The root as the server has it, with the fields that its type drops. `None` if that uid is gone.
async fn fetch_root(
    client: &Client,
    declaration: &Declaration,
    key: &Key,
    uid: &Uid,
) -> Result<Option<Value>, Error> {
    match send::<Value>(client, roots(declaration, key).get(key.name(), &Default::default())).await
    {
        Ok(root) => Ok(Some(root).filter(|root| root["metadata"]["uid"] == uid.to_string())),
        Err(error) => unless_gone(error).map(|()| None),
    }
}

/// Forgives the refusal of a write that was guarded by a uid, if that object no longer exists.
pub(crate) fn unless_gone(error: Error) -> Result<(), Error> {
    if matches!(error.code(), Some(404 | 409)) { Ok(()) } else { Err(error) }
}
