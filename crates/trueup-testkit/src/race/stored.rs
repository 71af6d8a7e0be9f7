//! A change that the server made.

use std::{sync::Arc, time::Instant};

use kube::core::{ApiResource, DynamicObject};
use serde_json::json;
use trueup_judge::Stored;

use super::ignore::{Address, Ignored};
use crate::{Change, Entry, feed::version_of};

#[derive(Clone, Debug)]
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

    pub fn version(&self) -> u64 {
        version_of(&*self.object)
    }

    pub fn address(&self) -> Address<'_> {
        let (ApiResource { group, plural, .. }, stored) = (&*self.resource, &self.judged);
        Address { group, resource: plural, namespace: stored.namespace(), name: stored.name() }
    }

    /// As it is judged without the ignored fields.
    pub fn without(mut self, ignored: &Ignored) -> Self {
        let mut object = (*self.judged.object).clone();
        ignored.strip(self.address(), &mut object);
        self.judged.object = object.into();
        self
    }

    /// Whether the two differ only in what the server notes of every write.
    pub fn repeats(&self, earlier: &Self) -> bool {
        self.equals_but_for(earlier, None)
    }

    /// Whether only a write to the status subresource can have made it from `earlier`.
    pub fn is_status_write(&self, earlier: &Self) -> bool {
        let mut managers = self.object.metadata.managed_fields.iter().flatten();
        managers.any(|manager| manager.subresource.as_deref() == Some("status"))
            && self.equals_but_for(earlier, Some("status"))
    }

    fn equals_but_for(&self, earlier: &Self, part: Option<&str>) -> bool {
        let content = |stored: &Self| {
            let mut object = (*stored.judged.object).clone();
            for field in ["generation", "managedFields", "resourceVersion"] {
                object["metadata"].as_object_mut().map(|metadata| metadata.remove(field));
            }
            object.as_object_mut().zip(part).map(|(object, part)| object.remove(part));
            object
        };
        self.change == Change::Modified && content(self) == content(earlier)
    }
}
