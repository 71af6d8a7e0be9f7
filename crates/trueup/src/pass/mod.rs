//! What a pass reads and writes through, and what it tells its root.

mod clusters;
mod context;
mod current;
mod declaration;
mod deletion;
mod effect;
mod events;
mod far;
mod fights;
pub mod filter;
mod finalizer;
mod metadata;
mod ownership;
mod reader;
mod rewrites;
mod status;
mod typed;
mod witness;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize},
    },
};

use bytes::Bytes;
use kube::{
    Client,
    core::{ApiResource, Request},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::{
    context::AnyContext,
    effect::{Effect, Presence, Remote},
    finalizer::Lifecycle,
    reader::Reader,
    typed::Context,
};
pub(crate) use self::{
    context::{AnyRoot, Seen},
    current::Current,
    declaration::Declaration,
    deletion::Call,
    effect::AnyEffect,
    far::LATEST_LANDING,
    fights::Fights,
    finalizer::release,
    metadata::{guarded, with_finalizer},
    ownership::{ADOPTION_MANAGER, Kind, Standing},
    status::{
        attested::Note,
        own::Failure,
        report::{Failing, report},
        snapshot::remove_nulls,
    },
};
use self::{deletion::Deletions, rewrites::Rewrites};
use crate::{
    Error, Key, Object, View,
    cluster::{self, Author, Cluster, Writer, collection_path},
    engine::{CacheId, Memory, PassId, StoreView},
    hub::Hub,
    object::{Collection, Record, Uid, bloat, view::short_name},
    sync::Registry,
};

/// One run of a reconciler, without the root's type.
pub(crate) struct Pass {
    pub registry: Arc<Registry>,
    pub declaration: Arc<Declaration>,
    /// The root's cluster.
    pub cluster: Arc<Cluster>,
    pub id: PassId,
    pub key: Key,
    pub root: Arc<Record>,
    pub root_store: StoreView,
    pub memory: Arc<Memory>,
    /// The root was there before the controller watched it, so another process may have worked on it.
    pub inherited: bool,
    /// The reconciler has said what the root's status is to be.
    pub has_set_status: AtomicBool,
    /// It has said there that it failed, or has failed to say anything.
    pub has_told_failure: AtomicBool,
    /// Children that had lost their label before the pass began have it back.
    pub has_revealed: AtomicBool,
    /// The stores of which that isn't so, since they couldn't be searched.
    pub unrevealed: Mutex<BTreeSet<CacheId>>,
    /// How many of its reads have waited so long that it gave up its worker.
    pub waits: AtomicUsize,
    pub deletions: Mutex<Deletions>,
    pub rewrites: Mutex<Rewrites>,
    /// What its reads have shown that bears the root's name and isn't its child, by uid.
    pub lost: Mutex<BTreeMap<String, Found>>,
    pub writer: Arc<Writer>,
    pub client: OnceLock<Client>,
}

/// An object, whatever its view.
pub(crate) type Found = (Arc<Collection>, Arc<Record>);

/// What `kube::core::Request` makes.
pub(crate) type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

impl Pass {
    pub fn hub(&self) -> &Hub {
        &self.registry.hub
    }

    /// The runtime's own end of the pass, which may write after the reconciler no longer can.
    pub fn epilogue(&self) -> Arc<Self> {
        Arc::new(Self {
            registry: self.registry.clone(),
            declaration: self.declaration.clone(),
            cluster: self.cluster.clone(),
            key: self.key.clone(),
            root: self.root.clone(),
            root_store: self.root_store.clone(),
            memory: self.memory.clone(),
            has_set_status: AtomicBool::new(false),
            has_told_failure: AtomicBool::new(false),
            has_revealed: AtomicBool::new(false),
            unrevealed: Mutex::default(),
            waits: AtomicUsize::new(0),
            deletions: Mutex::default(),
            rewrites: Mutex::default(),
            lost: Mutex::default(),
            writer: Arc::new(self.writer.epilogue()),
            client: OnceLock::new(),
            ..*self
        })
    }

    /// For the root's cluster.
    pub fn client(&self) -> &Client {
        self.client
            .get_or_init(|| self.registry.client(&self.cluster, Author::Pass(self.writer.clone())))
    }

    /// Builds requests on the collection that the root is in.
    pub fn roots(&self) -> Request {
        collection(&self.declaration.roots().resource, self.key.namespace())
    }

    pub async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T, Error> {
        self.send_to(&self.cluster, request).await
    }

    async fn send_to<T: DeserializeOwned>(
        &self,
        cluster: &Arc<Cluster>,
        request: Built,
    ) -> Result<T, Error> {
        decode(&self.request(cluster, request).await?)
    }

    async fn request(&self, cluster: &Arc<Cluster>, request: Built) -> Result<Bytes, Error> {
        let (term, author) = (self.registry.term.clone(), Author::Pass(self.writer.clone()));
        cluster::request(cluster.clone(), term, author, request.map_err(kube::Error::BuildRequest)?)
            .await
    }

    async fn fetch_root(&self) -> Result<Option<Value>, Error> {
        fetch_root(self.client(), &self.roots(), &self.key, &self.root.uid).await
    }
}

pub(crate) fn collection(resource: &ApiResource, namespace: Option<&str>) -> Request {
    Request::new(collection_path(resource, namespace))
}

/// Forgives the refusal of a write that was guarded by a uid, if that object no longer exists.
pub(crate) fn unless_gone(error: Error) -> Result<(), Error> {
    if matches!(error.code(), Some(404 | 409)) { Ok(()) } else { Err(error) }
}

/// Pairs a record with its view. A lazy column is checked here, outside the engine's lock. `found` is how
/// many objects the read has found.
pub(crate) fn open<V: View>(
    store: &StoreView,
    record: Arc<Record>,
    found: usize,
) -> Result<Object<V>, Error> {
    let StoreView { collection, column, .. } = store;
    if !collection.is_known_to_fit(*column, &record) {
        let view = collection.view(*column, &record)?;
        if found == 1 || !collection.columns[*column].is_lazy() {
            return Object::open(collection.clone(), record, view)
                .ok_or_else(|| Error::UndeclaredSource { view: short_name::<V>(), cluster: None });
        }
        drop(view);
        collection.columns[*column].close(&record.cells[*column]);
    }
    Ok(Object::closed(collection.clone(), record, *column, found))
}

pub(crate) async fn send<T: DeserializeOwned>(client: &Client, request: Built) -> Result<T, Error> {
    let reply = client.request_text(request.map_err(kube::Error::BuildRequest)?).await?;
    decode(reply.as_bytes())
}

fn decode<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Error> {
    Ok(serde_json::from_slice(&bloat::trim_managed_fields(reply))
        .map_err(kube::Error::SerdeError)?)
}

/// The root as the server has it, with the fields that its type drops. `None` if that uid is gone.
async fn fetch_root(
    client: &Client,
    roots: &Request,
    key: &Key,
    uid: &Uid,
) -> Result<Option<Value>, Error> {
    match send::<Value>(client, roots.get(key.name(), &Default::default())).await {
        Ok(root) => Ok(Some(root).filter(|root| root["metadata"]["uid"] == uid.to_string())),
        Err(error) => unless_gone(error).map(|()| None),
    }
}
