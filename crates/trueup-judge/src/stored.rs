//! A change that the server made, and how a report names its object.

use std::sync::Arc;

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Stored {
    /// The plural name.
    pub resource: Arc<str>,
    pub change: Change,
    pub object: Arc<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It was there before the record began.
    Existed,
    Created,
    Modified,
    Deleted,
}

impl Stored {
    pub fn uid(&self) -> &str {
        self.metadata("uid")
    }

    pub fn name(&self) -> &str {
        self.metadata("name")
    }

    /// Empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        self.metadata("namespace")
    }

    /// Whether it is gone, or terminating.
    pub fn is_leaving(&self) -> bool {
        self.change == Change::Deleted || self.object["metadata"]["deletionTimestamp"].is_string()
    }

    pub fn is_secret(&self) -> bool {
        &*self.resource == "secrets" && self.object["apiVersion"] == "v1"
    }

    /// Such as `Pod web-x7k2p`, or `Pod shop/web-x7k2p` outside the default namespace.
    pub fn label(&self) -> String {
        let kind = self.object["kind"].as_str().unwrap_or_default();
        format!("{kind} {}", qualified(self.namespace(), self.name()))
    }

    fn metadata(&self, field: &str) -> &str {
        self.object["metadata"][field].as_str().unwrap_or_default()
    }
}

/// Whether the API server itself has this group. Others under `k8s.io`, such as the Gateway API's, come as CRDs.
pub fn is_built_in(group: &str) -> bool {
    const KNOWN: &str = "admissionregistration apiextensions apiregistration certificates coordination \
        discovery events flowcontrol.apiserver internal.apiserver networking node rbac.authorization \
        resource scheduling storage storagemigration";
    !group.contains('.')
        || KNOWN.split(' ').any(|known| group.strip_suffix(".k8s.io") == Some(known))
}

pub fn qualified(namespace: &str, name: &str) -> String {
    if matches!(namespace, "" | "default") { name.into() } else { format!("{namespace}/{name}") }
}
