//! How roots are divided among shards.

use std::{collections::BTreeSet, fmt};

use sha2::{Digest, Sha256};

use super::key::Key;

/// This number and [`bucket`] are part of the Lease's format: all replicas must agree on them.
pub(crate) const BUCKETS: Bucket = 1024;
/// A single leader's only bucket. Among shards, its holder does what only a leader may.
pub(crate) const FIRST: Bucket = 0;

pub(crate) type Bucket = u16;
pub(crate) type Buckets = BTreeSet<Bucket>;

/// What is divided among the replicas, when all of them work at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "args", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum ShardBy {
    /// Each namespace goes to one replica, with all its objects
    Namespace,
    /// Each root goes to one replica, with its children
    Root,
}

impl ShardBy {
    pub(crate) fn bucket_of(self, root: &Key) -> Bucket {
        match self {
            Self::Namespace => bucket(&root.namespace, ""),
            Self::Root => bucket(&root.namespace, &root.name),
        }
    }
}

impl fmt::Display for ShardBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Namespace => "namespace",
            Self::Root => "root",
        })
    }
}

/// The kind plays no part, so all controllers of one root run in one replica.
pub(crate) fn bucket(namespace: &str, name: &str) -> Bucket {
    let digest = Sha256::new().chain_update(namespace).chain_update("/").chain_update(name);
    let digest = digest.finalize();
    Bucket::from_be_bytes([digest[0], digest[1]]) % BUCKETS
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Replicas of different releases run side by side, so these values must never change.
    #[test]
    fn buckets_are_those_of_format_1() {
        let web = Key::namespaced("shop", "web");
        assert_eq!(ShardBy::Namespace.bucket_of(&web), 209);
        assert_eq!(ShardBy::Root.bucket_of(&web), 823);
        assert_eq!(ShardBy::Root.bucket_of(&Key::namespaced("", "web")), 508);
    }
}
