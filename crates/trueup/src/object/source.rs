use std::{any::TypeId, fmt, marker::PhantomData, sync::Arc};

use kube::{
    Resource,
    core::{ApiResource, ClusterResourceScope, DynamicObject, discovery::Scope},
};

use super::{Column, Plain};
use crate::{Selector, View};

/// Which objects to keep in the store, and through which view.
///
/// Sources with the same resource, namespace and selector share one watch, whatever their views
/// and controllers.
pub struct Source<V> {
    pub(crate) any: AnySource,
    view: PhantomData<fn() -> V>,
}

/// A [`Source`] without its type.
#[derive(Clone)]
pub(crate) struct AnySource {
    pub resource: ApiResource,
    pub namespaced: bool,
    /// Empty leaves the choice to the manager.
    pub namespaces: Vec<String>,
    pub selector: Selector,
    pub view: TypeId,
    pub column: Arc<dyn Column>,
}

impl<V: View> Source<V> {
    /// Every object of the view's resource, in the manager's namespaces.
    pub fn all() -> Self
    where
        V::Of: Resource<DynamicType = (), Scope: 'static>,
    {
        Self::new(ApiResource::erase::<V::Of>(&()), is_namespaced::<V::Of>())
    }

    /// Every object of a resource that is known only at run time.
    pub fn dynamic(resource: ApiResource, scope: Scope) -> Self
    where
        V: View<Of = DynamicObject>,
    {
        Self::new(resource, scope == Scope::Namespaced)
    }

    /// Watches these namespaces rather than the manager's, with one watch each.
    /// A cluster-scoped resource ignores this.
    #[must_use]
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.any.namespaces = namespaces.into_iter().map(Into::into).collect();
        self
    }

    /// Keeps only the objects that match. To every read, the others are absent.
    #[must_use]
    pub fn matching(mut self, selector: Selector) -> Self {
        self.any.selector = selector;
        self
    }

    /// Keeps objects compressed, and decodes them on each read.
    ///
    /// This is for readers that need every field of many objects. Any change to an object then
    /// wakes its readers, so a smaller view is better wherever one will do.
    #[cfg(feature = "packed")]
    #[must_use]
    pub fn packed(mut self) -> Self {
        self.any.column = Arc::new(super::packed::Packed::<V>::default());
        self
    }

    fn new(resource: ApiResource, namespaced: bool) -> Self {
        let any = AnySource {
            resource,
            namespaced,
            namespaces: Vec::new(),
            selector: Selector::default(),
            view: TypeId::of::<V>(),
            column: Arc::new(Plain::<V>::default()),
        };
        Self { any, view: PhantomData }
    }
}

impl<V> Clone for Source<V> {
    fn clone(&self) -> Self {
        Self { any: self.any.clone(), view: PhantomData }
    }
}

impl<V> fmt::Debug for Source<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("kind", &self.any.resource.kind)
            .field("namespaces", &self.any.namespaces)
            .field("selector", &self.any.selector.to_string())
            .finish()
    }
}

impl AnySource {
    /// The namespaces to watch, given the manager's. Empty is all.
    pub fn namespaces_or<'a>(&'a self, managers: &'a [String]) -> &'a [String] {
        if self.namespaces.is_empty() { managers } else { &self.namespaces }
    }
}

impl PartialEq for AnySource {
    fn eq(&self, other: &Self) -> bool {
        self.column.id() == other.column.id()
            && self.resource == other.resource
            && self.namespaces == other.namespaces
            && self.selector == other.selector
    }
}

pub(crate) fn is_namespaced<K: Resource<Scope: 'static>>() -> bool {
    TypeId::of::<K::Scope>() != TypeId::of::<ClusterResourceScope>()
}
