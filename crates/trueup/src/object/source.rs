use std::{any::TypeId, collections::BTreeSet, fmt, marker::PhantomData, sync::Arc};

use kube::{
    Resource,
    core::{ApiResource, ClusterResourceScope, DynamicObject, discovery::Scope},
};

use super::{
    Column, Plain,
    lazy::{Lazy, Verbatim},
    marks::{CHILD_OF, kind_name},
};
use crate::{
    Selector, Settings, View, names,
    types::{fields::Fields, settings::check_namespace},
};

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
    pub namespaces: Namespaces,
    pub clusters: Clusters,
    pub optional: bool,
    pub selector: Selector,
    pub fields: Fields,
    /// The root's children may be in any of its namespaces.
    pub across_namespaces: bool,
    pub keeps: Keeps,
    pub holding: Holding,
    pub purpose: Purpose,
    pub view: TypeId,
    /// The type that it is a view of.
    pub of: TypeId,
    pub column: Arc<dyn Column>,
}

/// Which objects a source keeps, for [`Source::keeping`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Keeps {
    /// As [`Source::all`].
    All,
    /// As [`Source::children`].
    Children,
    /// As [`Source::on_demand`].
    WhatIsRead,
}

/// What a controller declared a source for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Reads,
    /// A controller's children, in the user's view.
    Owns,
    /// The marks of those children.
    Marks,
}

/// What a shard must keep of a source. Each covers those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holding {
    Children,
    Usual,
    Everything,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Namespaces {
    /// Whichever the settings say.
    Managers,
    All,
    Named(BTreeSet<String>),
    Matching(Selector),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Clusters {
    /// Wherever the controller's roots are.
    Roots,
    Home,
    Members,
}

impl<V: View> Source<V> {
    /// Every object of the view's resource, in the manager's namespaces.
    ///
    /// Whole objects are kept as the server sent them, and are decoded when a pass looks inside.
    pub fn all() -> Self
    where
        V::Of: Resource<DynamicType = (), Scope: 'static>,
    {
        Self::new(ApiResource::erase::<V::Of>(&()), is_namespaced::<V::Of>())
    }

    /// Only the children of this controller's roots. The server leaves out all other objects of the
    /// kind, so they cost nothing, and to every read they are absent.
    ///
    /// The runtime selects them by a label that it gives each child. A child that lacks the label, or
    /// loses it, is labelled again before any read could miss it.
    pub fn children() -> Self
    where
        V::Of: Resource<DynamicType = (), Scope: 'static>,
    {
        Self::all().keeping(Keeps::Children)
    }

    /// Only the objects that passes read, such as the Secrets that roots refer to. Nothing is listed
    /// at the start. Read them with [`cx.fetch`](crate::AnyContext::fetch) or
    /// [`Reader::fetch_all`](crate::Reader::fetch_all).
    ///
    /// The first read of a name or a selector starts a watch of it, which all keys share. The watch
    /// ends a few seconds after the last key has stopped reading it.
    pub fn on_demand() -> Self
    where
        V::Of: Resource<DynamicType = (), Scope: 'static>,
    {
        Self::all().keeping(Keeps::WhatIsRead)
    }

    /// Makes a [`dynamic`](Self::dynamic) source keep only [children](Self::children), or only
    /// [what is read](Self::on_demand).
    #[must_use]
    pub fn keeping(mut self, keeps: Keeps) -> Self {
        self.any.keeps = keeps;
        self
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
        let named = BTreeSet::from_iter(namespaces.into_iter().map(Into::into));
        self.any.namespaces =
            if named.is_empty() { Namespaces::Managers } else { Namespaces::Named(named) };
        self
    }

    /// Watches the namespaces with these labels rather than the manager's, with one watch each, as
    /// they come and go. A cluster-scoped resource ignores this.
    #[must_use]
    pub fn in_namespaces_matching(mut self, selector: Selector) -> Self {
        self.any.namespaces = Namespaces::Matching(selector);
        self
    }

    /// Watches every member cluster rather than the roots' cluster. Passes read it through
    /// [`Context::cluster`](crate::AnyContext::cluster).
    ///
    /// Given as a controller's roots, it makes the controller run in each member.
    #[must_use]
    pub fn in_members(mut self) -> Self {
        self.any.clusters = Clusters::Members;
        self
    }

    /// Watches the manager's own cluster, for a controller whose roots are in members. Passes read
    /// it through [`Context::home`](crate::AnyContext::home).
    #[must_use]
    pub fn in_home(mut self) -> Self {
        self.any.clusters = Clusters::Home;
        self
    }

    /// Lets the controller run, and the process be ready, while the server lacks this kind. Ask
    /// [`Reader::is_served`](crate::Reader::is_served) first: until then, any other read is an error.
    #[must_use]
    pub fn optional(mut self) -> Self {
        self.any.optional = true;
        self
    }

    /// Keeps only the objects that match. To every read, the others are absent.
    #[must_use]
    pub fn matching(mut self, selector: Selector) -> Self {
        self.any.selector = selector;
        self
    }

    /// Keeps only the objects whose field at `path`, such as `spec.nodeName`, has this value. The
    /// server must support that field selector for the kind.
    ///
    /// With the path `metadata.name`, the generated RBAC covers that name alone.
    #[must_use]
    pub fn with_field(mut self, path: &str, value: &str) -> Self {
        self.any.fields.add(path, true, value);
        self
    }

    /// As [`with_field`](Self::with_field), for the objects that have any other value.
    #[must_use]
    pub fn without_field(mut self, path: &str, value: &str) -> Self {
        self.any.fields.add(path, false, value);
        self
    }

    /// Lets a namespaced root have children of this kind in any namespace that the source watches.
    /// Without it such a child is refused, since a root's author could otherwise aim it anywhere.
    ///
    /// No owner reference can reach there. The child carries the root's uid in the label
    /// `trueup.dev/owner`, and the root gets a finalizer that deletes it first.
    #[must_use]
    pub fn across_namespaces(mut self) -> Self {
        self.any.across_namespaces = true;
        self
    }

    /// Says that passes read only their root's children, through [`Reader::owned`](crate::Reader::owned)
    /// or [`Replicas`](crate::Replicas) with no adoption. When sharded by root, a replica then keeps
    /// only its own roots' children, and any other read is an error.
    ///
    /// It changes nothing for a source that is given to `owns`, or whose objects no
    /// owner reference can reach.
    #[must_use]
    pub fn only_children(mut self) -> Self {
        self.any.holding = Holding::Children;
        self
    }

    /// Has every shard keep all of this source, so that passes can read beyond their root's namespace.
    #[must_use]
    pub fn unsharded(mut self) -> Self {
        self.any.holding = Holding::Everything;
        self
    }

    /// Keeps objects compressed, and decodes them when they are looked inside.
    ///
    /// This is for readers that need every field of many objects. A smaller view is better
    /// wherever one will do.
    #[cfg(feature = "packed")]
    #[must_use]
    pub fn packed(mut self) -> Self {
        self.any.column = Arc::new(Lazy::<V, super::packing::Packing>::default());
        self
    }

    pub(crate) fn of(any: AnySource) -> Self {
        Self { any, view: PhantomData }
    }

    fn new(resource: ApiResource, namespaced: bool) -> Self {
        let any = AnySource {
            column: usual_column::<V>(&resource),
            resource,
            namespaced,
            namespaces: Namespaces::Managers,
            clusters: Clusters::Roots,
            optional: false,
            selector: Selector::default(),
            fields: Fields::default(),
            across_namespaces: false,
            keeps: Keeps::All,
            holding: Holding::Usual,
            purpose: Purpose::Reads,
            view: TypeId::of::<V>(),
            of: TypeId::of::<V::Of>(),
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
        self.any.fmt(f)
    }
}

impl AnySource {
    /// The same objects through another view.
    pub fn viewed_as<W: View>(&self, purpose: Purpose) -> Self {
        let (view, column) = (TypeId::of::<W>(), Arc::new(Plain::<W>::default()));
        Self { view, column, purpose, ..self.clone() }
    }

    /// The same objects, undecoded, and with no more than their metadata unless another view needs that.
    pub fn undecoded_metadata(self) -> Self {
        Self { column: Arc::new(Lazy::<DynamicObject, Verbatim<true>>::default()), ..self }
    }

    /// The source as a controller of these roots has it.
    pub fn under(mut self, roots: &Self) -> Self {
        if self.keeps == Keeps::Children {
            self.selector = self.selector.and(&Selector::label(CHILD_OF, &roots.as_label()));
        }
        self
    }

    /// The value of [`CHILD_OF`] on the children of these roots.
    pub fn as_label(&self) -> String {
        names::label_value(&kind_name(&self.resource).to_lowercase())
    }

    /// Takes in a second declaration of an equal source.
    pub fn merge(&mut self, other: &Self) {
        self.optional &= other.optional;
        self.across_namespaces |= other.across_namespaces;
        self.holding = self.holding.max(other.holding);
        if self.purpose == Purpose::Reads {
            self.purpose = other.purpose;
        }
    }

    /// The source with nothing left to the manager's settings or to the place of the `roots`.
    pub fn resolved(&self, settings: &Settings, roots: &Self) -> Self {
        let namespaces = match (&self.namespaces, &settings.namespace_selector) {
            _ if !self.namespaced => Namespaces::All,
            (Namespaces::Managers, Some(selector)) => Namespaces::Matching(selector.clone()),
            (Namespaces::Managers, None) if settings.namespaces.is_empty() => Namespaces::All,
            (Namespaces::Managers, None) => {
                Namespaces::Named(settings.namespaces.iter().cloned().collect())
            }
            (own, _) => own.clone(),
        };
        let clusters = if self.is_in_members(roots) { Clusters::Members } else { Clusters::Home };
        Self { namespaces, clusters, ..self.clone() }
    }

    pub fn is_in_members(&self, roots: &Self) -> bool {
        match self.clusters {
            Clusters::Roots => roots.clusters == Clusters::Members,
            own => own == Clusters::Members,
        }
    }

    /// Whether both are the same but for their views.
    pub fn has_objects_of(&self, other: &Self) -> bool {
        self.resource == other.resource
            && self.namespaces == other.namespaces
            && self.clusters == other.clusters
            && self.selector == other.selector
            && self.fields == other.fields
            && self.keeps == other.keeps
    }

    /// Whether both are of one resource, in whichever versions.
    pub fn is_of(&self, resource: &ApiResource) -> bool {
        self.resource.group == resource.group && self.resource.plural == resource.plural
    }

    pub fn check(&self) -> Result<(), String> {
        self.fields.check()?;
        match &self.namespaces {
            Namespaces::Named(names) if self.namespaced => {
                names.iter().try_for_each(|name| check_namespace(name))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for AnySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("kind", &self.resource.kind)
            .field("namespaces", &self.namespaces)
            .field("clusters", &self.clusters)
            .field("keeps", &self.keeps)
            .field("optional", &self.optional)
            .field("selector", &self.selector.to_string())
            .field("fields", &self.fields.to_string())
            .finish_non_exhaustive()
    }
}

impl PartialEq for AnySource {
    fn eq(&self, other: &Self) -> bool {
        self.column.id() == other.column.id() && self.has_objects_of(other)
    }
}

/// Decoded, a whole object is ten times its bytes, so it is kept as the server sent it. A type of the
/// user's own for a built-in kind is there to keep less, and so is a [`Root`](crate::Root).
fn usual_column<V: View>(resource: &ApiResource) -> Arc<dyn Column> {
    let name = std::any::type_name::<V>();
    let is_whole = name.starts_with("k8s_openapi::")
        || TypeId::of::<V>() == TypeId::of::<DynamicObject>()
        || (TypeId::of::<V>() == TypeId::of::<V::Of>()
            && is_custom(resource)
            && !name.starts_with("trueup::"));
    if is_whole {
        Arc::new(Lazy::<V, Verbatim>::default())
    } else {
        Arc::new(Plain::<V>::default())
    }
}

pub(crate) fn is_custom(resource: &ApiResource) -> bool {
    resource.group.contains('.') && !resource.group.ends_with(".k8s.io")
}

pub(crate) fn is_namespaced<K: Resource<Scope: 'static>>() -> bool {
    TypeId::of::<K::Scope>() != TypeId::of::<ClusterResourceScope>()
}
