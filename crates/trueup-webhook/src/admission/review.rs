//! What a handler is given.

use std::{any::type_name, fmt, sync::Arc};

use k8s_openapi::api::authentication::v1::UserInfo;
use serde::{Deserialize, Serialize};
use trueup::{Store, View};

use crate::{Error, stores::Stores};

/// A create or an update.
#[derive(Debug)]
#[non_exhaustive]
pub struct Review<K> {
    /// The object as it would be stored. A mutation may come before its name is generated.
    pub new: K,
    /// The object as it is stored, which a create doesn't have.
    pub old: Option<K>,
    /// Who asks, and how.
    pub request: Request,
}

/// A delete.
#[derive(Debug)]
#[non_exhaustive]
pub struct Deletion<K> {
    /// The object as it is stored.
    pub old: K,
    /// Who asks, and how.
    pub request: Request,
}

/// All of a request but its objects.
#[derive(Default)]
#[non_exhaustive]
pub struct Request {
    /// Who sent it.
    pub user: UserInfo,
    /// Nothing will be stored, so a handler must change nothing outside either.
    pub dry_run: bool,
    /// Empty for a cluster-scoped kind.
    pub namespace: String,
    pub(crate) stores: Arc<Stores>,
}

/// What is being done to an object. A patch or an apply is a create or an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it")]
pub enum Operation {
    Create,
    Update,
    Delete,
}

impl<K> Review<K> {
    /// A review by nobody, to call a handler with in a test.
    pub fn new(new: K, old: Option<K>) -> Self {
        Self { new, old, request: Request::default() }
    }
}

impl<K> Deletion<K> {
    /// A deletion by nobody, to call a handler with in a test.
    pub fn new(old: K) -> Self {
        Self { old, request: Request::default() }
    }
}

impl Request {
    /// The store that [`Webhooks::reads`](crate::Webhooks::reads) declared. Its reads are errors until
    /// it is full, and it may lag the server, so it can't uphold a rule across objects by itself.
    pub fn store<V: View>(&self) -> Result<&Store<V>, Error> {
        self.stores.get().ok_or(Error::UndeclaredStore(type_name::<V>()))
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut request = f.debug_struct("Request");
        request.field("user", &self.user.username).field("dry_run", &self.dry_run);
        request.field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
