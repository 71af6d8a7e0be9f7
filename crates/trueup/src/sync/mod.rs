//! The registry of clusters, and the tasks that keep the engine's stores filled.

mod crd;
mod feeder;
mod frames;
mod listing;
mod monitor;
mod proof;
pub mod secrets;
mod streaming;
mod watch;

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use kube::{Client, Config};
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::{
    sync::Notify,
    task::{AbortHandle, JoinError, JoinSet},
    time::{Instant, sleep},
};

use self::{secrets::Follower, watch::Watch};
use crate::{
    cluster::{self, Author, Cluster, StoreHandle, connect},
    engine::{CacheId, Changed, Engine, Link},
    hub::{Hub, Term},
    types::{cluster::ClusterId, error::BoxError},
};

/// A store on demand outlasts its last reader by this long, or by up to twice that.
const LINGER: Duration = Duration::from_secs(5);

pub struct Registry {
    pub hub: Arc<Hub>,
    pub term: Arc<Term>,
    pub home: Arc<Cluster>,
    /// Locked before the engine, and for as long as it takes to tell the engine of a change.
    members: Mutex<BTreeMap<SmolStr, Arc<Cluster>>>,
}

/// A way to reach an API server.
pub struct Access {
    pub client: Client,
    pub server: http::Uri,
}

/// A task for each store and each member.
#[derive(Default)]
struct Tasks {
    all: JoinSet<()>,
    watches: HashMap<CacheId, (AbortHandle, Arc<Notify>)>,
    monitors: HashMap<ClusterId, AbortHandle>,
}

impl Registry {
    pub fn new(hub: Hub, Access { client, server }: Access) -> Self {
        let hub = Arc::new(hub);
        let home = Arc::new(Cluster::new(hub.clone(), ClusterId::default(), client, &server));
        Self { hub, term: Arc::default(), home, members: Mutex::default() }
    }

    /// Writes to a member have the same field manager as those at home.
    pub fn access(&self, mut config: Config) -> Result<Access, BoxError> {
        connect::identify(&mut config, Some(&self.hub.program));
        Ok(Access { server: config.cluster_url.clone(), client: connect::client(config)? })
    }

    /// Adds a member, in place of any that has its name. One that can't be reached for the given
    /// reason is a member all the same, and is down.
    pub fn add(&self, name: &str, access: Result<Access, String>) {
        let mut members = self.members.lock();
        cut_off(members.remove(name));
        let id = self.hub.with(|engine| {
            let id = engine.add_member(name, Instant::now());
            if let Err(reason) = &access {
                engine.set_link(&id, Link::Down(reason.clone()), Instant::now());
            }
            id
        });
        match access {
            Ok(Access { client, server }) => {
                tracing::info!(cluster = name, "the cluster joins");
                members.insert(
                    name.into(),
                    Arc::new(Cluster::new(self.hub.clone(), id, client, &server)),
                );
            }
            Err(error) => tracing::warn!(cluster = name, error, "the cluster can't be used"),
        }
    }

    pub fn remove(&self, name: &str) {
        let mut members = self.members.lock();
        cut_off(members.remove(name));
        self.hub.with(|engine| engine.remove_member(name, Instant::now()));
    }

    /// Home has the empty name.
    pub fn named(&self, name: &str) -> Option<Arc<Cluster>> {
        if name.is_empty() {
            Some(self.home.clone())
        } else {
            self.members.lock().get(name).cloned()
        }
    }

    pub fn cluster(&self, id: &ClusterId) -> Option<Arc<Cluster>> {
        self.named(&id.name).filter(|cluster| cluster.id == *id)
    }

    pub fn clusters(&self) -> Vec<Arc<Cluster>> {
        [&self.home].into_iter().chain(self.members.lock().values()).cloned().collect()
    }

    pub fn client(&self, cluster: &Arc<Cluster>, author: Author) -> Client {
        cluster::client(cluster.clone(), self.term.clone(), author)
    }

    /// Watches whatever the engine wants watched, until this is dropped or a task panics.
    pub async fn run(self: &Arc<Self>) -> JoinError {
        let mut tasks = Tasks::default();
        if let Some(secrets) = &self.hub.settings().cluster_secrets {
            tasks.all.spawn(Follower::new(self.clone(), secrets).run());
        }
        let mut sweep = pin!(sleep(LINGER));
        loop {
            let Changed { stores, members } =
                self.hub.with(|engine| std::mem::take(&mut engine.changed));
            members.into_iter().for_each(|id| self.follow_member(&mut tasks, id));
            stores.into_iter().for_each(|cache| self.follow_store(&mut tasks, cache));
            tokio::select! {
                biased;
                Some(ended) = tasks.all.join_next() => match ended {
                    Err(error) if error.is_panic() => return error,
                    _ => {}
                },
                () = &mut sweep => {
                    self.hub.with(Engine::close_unread);
                    sweep.set(sleep(LINGER));
                }
                () = self.hub.changed.notified() => {}
            }
        }
    }

    fn follow_member(&self, tasks: &mut Tasks, id: ClusterId) {
        let cluster = self.cluster(&id).filter(|_| !self.hub.with(|engine| engine.is_standby()));
        match (cluster, tasks.monitors.entry(id)) {
            (Some(cluster), Entry::Vacant(slot)) => {
                _ = slot.insert(tasks.all.spawn(monitor::run(cluster)))
            }
            (None, Entry::Occupied(task)) => task.remove().abort(),
            _ => {}
        }
    }

    fn follow_store(&self, tasks: &mut Tasks, cache: CacheId) {
        let store = self
            .hub
            .with(|engine| StoreHandle::new(engine, cache).filter(|_| engine.is_watched(cache)));
        match (
            store.and_then(|store| self.cluster(&store.collection.cluster)),
            tasks.watches.entry(cache),
        ) {
            (Some(cluster), Entry::Vacant(slot)) => {
                let changed = Arc::new(Notify::new());
                slot.insert((
                    tasks.all.spawn(Watch::new(cluster, cache).run(changed.clone())),
                    changed,
                ));
            }
            (Some(_), Entry::Occupied(task)) => task.get().1.notify_one(),
            (None, Entry::Occupied(task)) => task.remove().0.abort(),
            (None, Entry::Vacant(_)) => {}
        }
    }
}

/// Ends a former member's requests, and refuses any more.
fn cut_off(member: Option<Arc<Cluster>>) {
    if let Some(member) = member {
        tracing::info!(cluster = member.id.member(), "the cluster leaves");
        member.transport.outage.iter().for_each(|outage| outage.remove_member());
    }
}
