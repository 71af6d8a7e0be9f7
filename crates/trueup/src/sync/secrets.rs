//! Keeping the members in step with the kubeconfigs in Secrets.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, time::Instant};

use super::{Access, Registry};
use crate::{
    ClusterSecrets, Source, View,
    cluster::connect::kubeconfig,
    engine::{ControllerId, Following, StoreView},
    object::Record,
    types::error::describe,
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

pub struct Follower {
    registry: Arc<Registry>,
    id: ControllerId,
    changed: Arc<Notify>,
    trusted: bool,
}

impl Follower {
    /// From now until the Secrets have been read, no pass is told which members there are.
    pub fn new(
        registry: Arc<Registry>,
        ClusterSecrets { selector, trusted }: ClusterSecrets,
    ) -> Self {
        let source = Source::<Kubeconfig>::all().matching(selector).any;
        let source = source.resolved(&registry.hub.settings(), &source);
        let id = registry.hub.with(|engine| {
            engine.prove_members(None, Instant::now());
            engine.add_follower(source, Following::AsLeader, Instant::now())
        });
        Self { changed: registry.hub.work_of(id), registry, id, trusted }
    }

    pub async fn run(self) {
        let mut known = Kubeconfigs::new();
        loop {
            if let Some((wanted, proven)) = self.read() {
                known
                    .keys()
                    .filter(|name| !wanted.contains_key(*name))
                    .for_each(|name| self.registry.remove(name));
                for (name, secret) in
                    wanted.iter().filter(|(name, secret)| known.get(*name) != Some(secret))
                {
                    self.registry.add(name, self.access(name, secret.clone()).await);
                }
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

    async fn access(&self, name: &str, secret: Option<Arc<Kubeconfig>>) -> Result<Access, String> {
        let (registry, name, trusted) =
            (self.registry.clone(), format!("{name}-kubeconfig"), self.trusted);
        // A trusted kubeconfig's plugin runs at once.
        let connect = tokio::task::spawn_blocking(move || {
            let value = secret.as_ref().and_then(|secret| secret.data.as_ref()?.value.as_ref());
            let value = value.ok_or_else(|| format!("Secret {name} has no key `value`"))?;
            registry.access(kubeconfig::parse(&String::from_utf8_lossy(&value.0), &name, trusted)?)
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
