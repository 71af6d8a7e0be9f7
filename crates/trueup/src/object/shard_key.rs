//! Which of a source's objects a shard can do without.

use super::source::{AnySource, Clusters, Holding, Namespaces, Purpose};
use crate::{
    Key, ShardBy,
    types::buckets::{Bucket, bucket},
};

/// What puts an object in a bucket. A store with a shard key keeps only its replica's buckets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ShardKey {
    Namespace,
    /// It is a root.
    Name,
    /// It goes with its controller, which may be namespaced.
    Controller {
        namespaced: bool,
    },
}

impl ShardKey {
    /// The shard key of one of a controller's resolved sources, of which the first is its roots.
    pub fn of(sources: &[AnySource], position: usize, by: ShardBy) -> Option<Self> {
        let (roots, source) = (&sources[0], &sources[position]);
        let crosses = |other: &AnySource| other.across_namespaces && other.is_of(&source.resource);
        // A root in one member may have children in any other, which are sought in all namespaces.
        let is_near = source.clusters == roots.clusters
            && (position == 0 || roots.clusters != Clusters::Members)
            && (source.namespaced || !roots.namespaced)
            && !sources.iter().any(crosses);
        match by {
            _ if !is_near || source.holding == Holding::Everything => None,
            // One that names namespaces of its own is there to be read from any root.
            ShardBy::Namespace => [&Namespaces::All, &roots.namespaces]
                .contains(&&source.namespaces)
                .then_some(Self::Namespace),
            ShardBy::Root if position == 0 => Some(Self::Name),
            // What `apply` and `child` keep is looked up by name, since a stranger may have that name.
            ShardBy::Root => (source.holding == Holding::Children
                && source.purpose == Purpose::Reads)
                .then_some(Self::Controller { namespaced: roots.namespaced }),
        }
    }

    /// An object with no controller is in no bucket of a shard key by controller.
    pub fn bucket(self, namespace: &str, name: &str, controller: Option<&str>) -> Option<Bucket> {
        Some(match self {
            Self::Namespace => bucket(namespace, ""),
            Self::Name => bucket(namespace, name),
            Self::Controller { namespaced: true } => bucket(namespace, controller?),
            Self::Controller { namespaced: false } => bucket("", controller?),
        })
    }

    /// Whether an object that a root's pass creates is sure to be in that root's bucket.
    pub fn keeps_with(self, root: &Key, namespace: &str, controller: Option<&str>) -> bool {
        match self {
            Self::Namespace => root.namespace == namespace,
            Self::Name => false,
            Self::Controller { namespaced } => {
                controller == Some(root.name()) && (!namespaced || root.namespace == namespace)
            }
        }
    }
}
