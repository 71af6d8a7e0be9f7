//! The parts of a write's reply that say what it is: an object, a `Status` or a list.

use serde::{Deserialize, de::IgnoredAny};
use smol_str::SmolStr;

use super::intent::Verb;
use crate::{
    cluster::transport::Reply,
    object::{Collection, Uid, Version},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    api_version: SmolStr,
    kind: SmolStr,
    metadata: Metadata,
    details: Metadata,
    items: Option<Vec<Summary>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: SmolStr,
    uid: Option<Uid>,
    resource_version: SmolStr,
    deletion_timestamp: Option<IgnoredAny>,
    deletion_grace_period_seconds: Option<i64>,
    finalizers: Option<Vec<IgnoredAny>>,
}

impl Summary {
    /// A reply that can't be read says nothing, so its write is settled by a list.
    pub fn of(reply: &Reply) -> Self {
        serde_json::from_slice(reply.body()).unwrap_or_default()
    }

    pub fn version(&self) -> Option<Version> {
        Version::parse(&self.metadata.resource_version).ok()
    }

    pub fn uid(&self) -> Option<&Uid> {
        self.metadata.uid.as_ref().or(self.details.uid.as_ref())
    }

    pub fn is_status(&self) -> bool {
        self.kind == "Status"
    }

    /// Whether the reply is an object as that store's watch would show it. A terminating Namespace
    /// is not: it has finalizers of a second sort, so its replies don't say when it is gone.
    pub fn is_object_of(&self, collection: &Collection) -> bool {
        self.kind == collection.resource.kind
            && self.api_version == collection.resource.api_version
            && !(self.kind == "Namespace" && self.metadata.deletion_timestamp.is_some())
    }

    /// Whether the object is gone, though the reply may still show it.
    pub fn is_removal(&self, verb: Verb) -> bool {
        let Metadata {
            deletion_timestamp, deletion_grace_period_seconds: grace, finalizers, ..
        } = &self.metadata;
        let unheld = finalizers.as_ref().is_none_or(Vec::is_empty) && grace.unwrap_or(0) == 0;
        unheld && (verb == Verb::Delete || deletion_timestamp.is_some())
    }

    /// The objects that a deletecollection took.
    pub fn item_names(&self) -> Vec<&str> {
        self.items.iter().flatten().map(|item| item.metadata.name.as_str()).collect()
    }
}
