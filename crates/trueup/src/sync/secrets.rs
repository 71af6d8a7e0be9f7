//! Keeping the members in step with the kubeconfigs in Secrets.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::Client;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, time::Instant};

use super::{Access, Registry};
use crate::{
    ClusterSecrets, Source, View,
    cluster::connect::kubeconfig,
    engine::{ControllerId, Following, StoreView},
    object::{
        Record,
        source::{AnySource, Clusters, Namespaces},
    },
    text::describe,
};

const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";

#[derive(Deserialize, Serialize, PartialEq)]
struct Kubeconfig {
    data: Option<Data>,
}

#[derive(Deserialize, Serialize, PartialEq)]
struct Data {
    value: Option<ByteString>,
}

impl View for Kubeconfig {
    type Of = Secret;
}

/// By member, what its Secret holds.
type Kubeconfigs = BTreeMap<String, Option<Arc<Kubeconfig>>>;

/// A server's address and authority, and the context's namespace. While those stay, so does the member.
type Place = (http::Uri, Option<Vec<Vec<u8>>>, String);

struct Joined {
    place: Place,
    client: Arc<Mutex<Client>>,
}

impl Joined {
    /// A client that sends each request with the credentials of that moment.
    fn latest(&self) -> Client {
        let current = self.client.clone();
        let send = move |request| {
            let client = current.lock().clone();
            async move { client.send(request).await }
        };
        Client::new(tower::service_fn(send), self.place.2.clone())
    }
}

pub struct Follower {
    registry: Arc<Registry>,
    id: ControllerId,
    changed: Arc<Notify>,
    trusted: bool,
}

/// `own` is the operator's namespace.
pub fn source_of(
    ClusterSecrets { selector, namespaces, .. }: &ClusterSecrets,
    own: &str,
) -> AnySource {
    let source = Source::<Kubeconfig>::all().matching(selector.clone()).any;
    let namespaces = match &namespaces[..] {
        [] => Namespaces::Named([own.into()].into()),
        named if named.iter().any(|name| name == "*") => Namespaces::All,
        named => Namespaces::Named(named.iter().cloned().collect()),
    };
    AnySource { namespaces, clusters: Clusters::Home, ..source }
}

impl Follower {
    /// From now until the Secrets have been read, no pass is told which members there are.
    pub fn new(registry: Arc<Registry>, secrets: &ClusterSecrets) -> Self {
        let source = source_of(secrets, registry.home.transport.default_namespace());
        let id = registry.hub.with(|engine| {
            engine.prove_members(None, Instant::now());
            engine.add_follower(source, Following::AsLeader, Instant::now())
        });
        Self { changed: registry.hub.work_of(id), registry, id, trusted: secrets.trusted }
    }

    pub async fn run(self) {
        let (mut known, mut joined) = (Kubeconfigs::new(), BTreeMap::<String, Joined>::new());
        loop {
            if let Some((wanted, proven)) = self.read() {
                known
                    .keys()
                    .filter(|name| !wanted.contains_key(*name))
                    .for_each(|name| self.registry.remove(name));
                for (name, secret) in
                    wanted.iter().filter(|(name, secret)| known.get(*name) != Some(secret))
                {
                    let found = self.connect(name, secret.clone()).await;
                    match (found, joined.remove(name)) {
                        (Ok((place, access)), Some(member)) if place == member.place => {
                            tracing::info!(cluster = name, "the cluster has new credentials");
                            *member.client.lock() = access.client;
                            joined.insert(name.clone(), member);
                        }
                        (Ok((place, Access { client, server })), _) => {
                            let member = Joined { place, client: Arc::new(Mutex::new(client)) };
                            self.registry.add(name, Ok(Access { client: member.latest(), server }));
                            joined.insert(name.clone(), member);
                        }
                        (Err(why), _) => self.registry.add(name, Err(why)),
                    }
                }
                joined.retain(|name, _| wanted.contains_key(name));
                known = wanted;
                self.registry.hub.with(|engine| engine.prove_members(Some(proven), Instant::now()));
            }
            self.changed.notified().await;
        }
    }

    /// With the take of buckets for which they are proven current. `None` while the Secrets can't
    /// be read, which leaves the members as they are.
    fn read(&self) -> Option<(Kubeconfigs, u64)> {
        self.registry.hub.with(|engine| {
            let mut found = Kubeconfigs::new();
            let stores =
                engine.followed(self.id, None, false).ok().filter(|_| !engine.is_standby());
            for StoreView { cache, column, collection } in stores? {
                found.extend(engine.caches[cache].store.records().filter_map(|(_, record)| {
                    let view = collection.view(column, record).ok();
                    Some((member_name(record)?, view.and_then(|view| view.downcast().ok())))
                }));
            }
            Some((found, engine.proven_for(self.id)))
        })
    }

    async fn connect(
        &self,
        name: &str,
        secret: Option<Arc<Kubeconfig>>,
    ) -> Result<(Place, Access), String> {
        let (registry, name, trusted) =
            (self.registry.clone(), format!("{name}-kubeconfig"), self.trusted);
        // A trusted kubeconfig's plugin runs at once.
        let connect = tokio::task::spawn_blocking(move || {
            let value = secret.as_ref().and_then(|secret| secret.data.as_ref()?.value.as_ref());
            let value = value.ok_or_else(|| format!("Secret {name} has no key `value`"))?;
            let config = kubeconfig::parse(&String::from_utf8_lossy(&value.0), &name, trusted)?;
            let place = (
                config.cluster_url.clone(),
                config.root_cert.clone(),
                config.default_namespace.clone(),
            );
            registry.access(config).map(|access| (place, access))
        });
        let crashed = |_| "its kubeconfig can't be used".to_owned();
        connect.await.map_err(crashed)?.map_err(|error| describe(&*error))
    }
}

/// Cluster API puts its label on all of a cluster's Secrets, which may include a user's kubeconfig.
fn member_name(secret: &Record) -> Option<String> {
    let name = secret.name().strip_suffix("-kubeconfig")?;
    let is_the_clusters = secret.label(CLUSTER_NAME).is_none_or(|cluster| cluster == name);
    is_the_clusters.then(|| format!("{}/{name}", secret.namespace()))
}
