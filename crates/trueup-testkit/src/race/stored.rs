//! A change that the server made, and how a report names its object.

use std::{sync::Arc, time::Instant};

use kube::{
    ResourceExt,
    core::{ApiResource, DynamicObject},
};

use crate::Change;

#[derive(Debug)]
pub(super) struct StoredChange {
    pub at: Instant,
    pub resource: Arc<ApiResource>,
    pub change: Change,
    pub object: Arc<DynamicObject>,
}

impl StoredChange {
    pub fn is_secret(&self) -> bool {
        self.resource.group.is_empty() && self.resource.plural == "secrets"
    }
}

/// Such as `Pod web-x7k2p`, or `Pod shop/web-x7k2p` outside the default namespace.
pub(super) fn label(stored: &StoredChange) -> String {
    format!(
        "{} {}",
        stored.resource.kind,
        qualified(&stored.object.namespace().unwrap_or_default(), &stored.object.name_any())
    )
}

pub(super) fn qualified(namespace: &str, name: &str) -> String {
    if matches!(namespace, "" | "default") { name.into() } else { format!("{namespace}/{name}") }
}
