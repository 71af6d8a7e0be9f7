use std::{any::TypeId, fmt, marker::PhantomData, sync::Arc};

use serde::Serialize;
use smol_str::SmolStr;

use crate::{
    Object, Selector, View,
    engine::{Criterion, Function},
};

/// Which objects a read is about: those under a [`Selector`], under one key of an [`Index`], or
/// under a combination of these.
pub struct Filter<V> {
    pub(crate) criterion: Criterion,
    view: PhantomData<fn() -> V>,
}

impl<V> Filter<V> {
    /// The objects under both. A tally over a combination is kept by deltas like any other.
    #[must_use]
    pub fn and(self, other: impl Into<Self>) -> Self {
        let parts = Arc::new([self.criterion, other.into().criterion]);
        Self { criterion: Criterion::Both(parts), view: PhantomData }
    }

    /// The objects under either, each once.
    #[must_use]
    pub fn or(self, other: impl Into<Self>) -> Self {
        let parts = Arc::new([self.criterion, other.into().criterion]);
        Self { criterion: Criterion::Either(parts), view: PhantomData }
    }
}

impl<V> Clone for Filter<V> {
    fn clone(&self) -> Self {
        Self { criterion: self.criterion.clone(), view: PhantomData }
    }
}

impl<V> fmt::Debug for Filter<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Filter({})", self.criterion)
    }
}

impl<V> From<Selector> for Filter<V> {
    fn from(selector: Selector) -> Self {
        Self { criterion: Criterion::Labels(selector), view: PhantomData }
    }
}

impl<V> From<&Selector> for Filter<V> {
    fn from(selector: &Selector) -> Self {
        selector.clone().into()
    }
}

/// Files each object of a view under keys of type `T`.
///
/// An index needs no declaration. Its first read builds it, and deltas keep it from then on.
///
/// ```
/// # use trueup::{Context, Error, Index, Object, k8s_openapi::api::core::v1::{Node, Pod}};
/// fn pods_on(node: &str, cx: &Context<Node>) -> Result<usize, Error> {
///     let by_node = Index::new("node", |pod: &Object<Pod>| pod.spec.as_ref()?.node_name.clone());
///     cx.read::<Pod>().count(by_node.key(node), |_| true)
/// }
/// ```
pub struct Index<V, T> {
    name: &'static str,
    keys: Function<Vec<SmolStr>>,
    types: PhantomData<fn(T) -> V>,
}

impl<V: View, T: Serialize> Index<V, T> {
    /// An index whose keys for an object are those that `keys` returns. `name` is for diagnostics.
    ///
    /// `keys` must depend on the object alone, so a closure that captures doesn't compile.
    pub fn new<F, I>(name: &'static str, keys: F) -> Self
    where
        F: Fn(&Object<V>) -> I + Send + Sync + 'static,
        I: IntoIterator<Item = T>,
    {
        let keys =
            function::<F, V, _>(move |object| keys(object).into_iter().map(encode).collect());
        Self { name, keys, types: PhantomData }
    }

    /// The objects filed under `key`.
    pub fn key(&self, key: impl Into<T>) -> Filter<V> {
        let (name, keys) = (self.name, self.keys.clone());
        Filter {
            criterion: Criterion::Index { name, keys, key: encode(key.into()) },
            view: PhantomData,
        }
    }
}

impl<V, T> Clone for Index<V, T> {
    fn clone(&self) -> Self {
        Self { name: self.name, keys: self.keys.clone(), types: PhantomData }
    }
}

impl<V, T> fmt::Debug for Index<V, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Index").field(&self.name).finish()
    }
}

/// Erases `call`, which wraps a user's function of type `F`.
///
/// The function's type is its identity, which lets passes and keys share one tally or index. That
/// is sound only for a function with no state of its own.
pub(crate) fn function<F: 'static, V: View, T>(
    call: impl Fn(&Object<V>) -> T + Send + Sync + 'static,
) -> Function<T> {
    const {
        assert!(
            size_of::<F>() == 0,
            "a tally or an index needs a function item, or a closure that captures nothing"
        );
    }
    Function {
        id: TypeId::of::<F>(),
        call: Arc::new(move |collection, record, view| {
            Some(call(&Object::open(collection.clone(), record.clone(), view)?))
        }),
    }
}

/// JSON keeps distinct keys distinct, tuples included, and reads well in diagnostics.
fn encode(key: impl Serialize) -> SmolStr {
    serde_json::to_string(&key).expect("an index key must be representable as JSON").into()
}
