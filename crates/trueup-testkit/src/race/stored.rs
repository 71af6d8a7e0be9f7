//! A change that the server made.

use std::{sync::Arc, time::Instant};

use kube::core::{ApiResource, DynamicObject};
use serde_json::json;
use trueup_judge::Stored;

use crate::{Change, Entry};

#[derive(Debug)]
pub(super) struct StoredChange {
    pub at: Instant,
    pub resource: Arc<ApiResource>,
    pub change: Change,
    pub object: Arc<DynamicObject>,
    judged: Stored,
}

impl StoredChange {
    pub fn new(resource: Arc<ApiResource>, entry: Entry<DynamicObject>) -> Self {
        let mut object = json!(*entry.object);
        // The items of a built-in list have neither.
        object["apiVersion"] = resource.api_version.as_str().into();
        object["kind"] = resource.kind.as_str().into();
        let change = match entry.change {
            Change::Existed => trueup_judge::Change::Existed,
            Change::Created => trueup_judge::Change::Created,
            Change::Modified => trueup_judge::Change::Modified,
            Change::Deleted => trueup_judge::Change::Deleted,
        };
        let judged =
            Stored { resource: resource.plural.as_str().into(), change, object: object.into() };
        Self { at: entry.at, resource, change: entry.change, object: entry.object, judged }
    }

    pub fn judged(&self) -> &Stored {
        &self.judged
    }
}
