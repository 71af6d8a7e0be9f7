//! What a test's own checks can see.

use std::{
    any::{Any, TypeId, type_name},
    collections::BTreeMap,
    fmt,
    sync::Arc,
};

use kube::Resource;
use serde::de::DeserializeOwned;
use trueup_judge::Change;

use crate::model::{Event, Store, converted};

/// The state of each fake outside service that has been connected to.
pub type Outsides = BTreeMap<TypeId, Box<dyn Any + Send>>;

/// What is true at one moment, whatever the operator's cache shows.
///
/// A method panics if an object doesn't decode as `K`, which fails the test.
pub struct World<'a> {
    pub(crate) store: &'a Store,
    pub(crate) outsides: &'a Outsides,
}

impl World<'_> {
    /// The objects of a kind that aren't terminating, by namespace and name.
    pub fn live<K>(&self) -> Vec<Arc<K>>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        let events = self.store.of(&resource::<K>());
        events.filter(|event| !event.stored.is_leaving()).map(|event| typed(event)).collect()
    }

    /// The objects of a kind, with those that are terminating.
    pub fn all<K>(&self) -> Vec<Arc<K>>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        self.store.of(&resource::<K>()).map(|event| typed(event)).collect()
    }

    /// One object, terminating or not. Outside the namespace `default`, write `namespace/name`.
    pub fn get<K>(&self, name: &str) -> Option<Arc<K>>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        let get = |namespace, name| self.store.get(&resource::<K>(), namespace, name);
        let found = match name.split_once('/') {
            Some((namespace, name)) => get(namespace, name),
            None => get("default", name).or_else(|| get("", name)),
        };
        found.map(|event| typed(event))
    }

    /// How many objects of a kind have been created so far, with those that are gone.
    pub fn created<K: Resource<DynamicType = ()>>(&self) -> usize {
        let (resource, log) = (resource::<K>(), self.store.log.iter());
        log.filter(|event| {
            event.stored.change == Change::Created && event.kind.resource == resource
        })
        .count()
    }

    /// The state of the [`Outside`](crate::Outside) service `T`.
    pub fn outside<T: Clone + Default + 'static>(&self) -> T {
        let state = self.outsides.get(&TypeId::of::<T>());
        state.and_then(|state| state.downcast_ref()).cloned().unwrap_or_default()
    }
}

impl fmt::Debug for World<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.store.all().map(|event| event.stored.label())).finish()
    }
}

fn resource<K: Resource<DynamicType = ()>>() -> String {
    format!("{}.{}", K::plural(&()), K::group(&())).trim_end_matches('.').into()
}

/// Checks run after every change, so each version of an object is decoded only once.
fn typed<K>(event: &Event) -> Arc<K>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
{
    let mut cached = event.typed.lock();
    if let Some(object) = cached.clone().and_then(|object| object.downcast().ok()) {
        return object;
    }
    let converter = event.kind.converter.as_ref();
    let other = converter
        .map(|webhooks| converted(&**webhooks, event.object().clone(), &K::api_version(&())));
    let object = Arc::new(K::deserialize(other.as_ref().unwrap_or(event.object())).unwrap_or_else(
        |error| panic!("{} doesn't decode as {}: {error}", event.stored.label(), type_name::<K>()),
    ));
    *cached = Some(object.clone());
    object
}
