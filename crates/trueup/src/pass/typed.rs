//! The little of a pass that knows its root's type.

use std::{collections::BTreeMap, fmt, ops::Deref, sync::Arc};

use kube::{Resource, api::ObjectMeta};
use serde_json::Value;

use super::{AnyContext, AnyRoot, Pass, open};
use crate::{Error, View, object::Cell};

/// What one pass reads and writes through. `K` is the kind of its root.
///
/// Most of its methods are those of [`AnyContext`], to which it derefs. A helper that serves several
/// kinds of root can take that.
pub struct Context<K> {
    root: Arc<K>,
    any: AnyContext,
}

impl<K: View<Of = K> + Resource> Context<K> {
    /// The root as it was when the pass began.
    pub fn root(&self) -> &Arc<K> {
        &self.root
    }

    /// As [`AnyContext::cluster`].
    pub fn cluster(&self, name: &str) -> Result<Self, Error> {
        self.any.cluster(name).map(|any| self.with(any))
    }

    /// As [`AnyContext::home`].
    pub fn home(&self) -> Self {
        self.with(self.any.home())
    }

    /// As [`AnyContext::in_each_cluster`].
    pub async fn in_each_cluster<T, Fut>(
        &self,
        work: impl Fn(Self) -> Fut,
    ) -> Result<BTreeMap<String, T>, Error>
    where
        Fut: Future<Output = Result<T, Error>>,
    {
        self.any.in_each_cluster(|any| work(self.with(any))).await
    }

    pub(crate) fn new(pass: Arc<Pass>) -> Result<Self, Error> {
        let root = open::<K>(&pass.root_store, pass.root.clone(), 1)?.view().clone();
        let any = AnyContext { pass, root: root.clone(), scratch: Arc::default(), remote: None };
        Ok(Self { root, any })
    }

    fn with(&self, any: AnyContext) -> Self {
        Self { root: self.root.clone(), any }
    }
}

impl<K: View + Resource> AnyRoot for K {
    fn meta(&self) -> &ObjectMeta {
        Resource::meta(self)
    }

    fn json(&self) -> serde_json::Result<Value> {
        serde_json::to_value(self)
    }

    fn cast(&self, view: Cell) -> Option<Arc<dyn AnyRoot>> {
        Some(view.downcast::<K>().ok()?)
    }
}

impl<K> Deref for Context<K> {
    type Target = AnyContext;

    fn deref(&self) -> &AnyContext {
        &self.any
    }
}

impl<K> AsRef<AnyContext> for Context<K> {
    fn as_ref(&self) -> &AnyContext {
        self
    }
}

impl AsRef<Self> for AnyContext {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl<K> Clone for Context<K> {
    fn clone(&self) -> Self {
        Self { root: self.root.clone(), any: self.any.clone() }
    }
}

impl<K> fmt::Debug for Context<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.any.fmt(f)
    }
}
