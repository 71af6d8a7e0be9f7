//! Looking into a running manager without being recorded.

use std::sync::{Arc, Weak};

use crate::{
    AnyContext, Controller, Manager, Object, View, children::Leftovers, controller::Controllers,
    hub::Hub, sync::Access,
};

/// A window on a manager's engine.
#[expect(missing_debug_implementations, reason = "it is not part of the API")]
pub struct Probe(Arc<Hub>, Weak<Controllers>);

impl Manager {
    /// Uses a client as it is, with this wall clock and this seed for all that is random.
    #[doc(hidden)]
    pub fn simulated(
        client: kube::Client,
        clock: impl Fn() -> jiff::Timestamp + Send + Sync + 'static,
        seed: u64,
    ) -> Self {
        let hub = Hub::new("simulation", Box::new(clock), fastrand::Rng::with_seed(seed));
        Self::on(hub, Access { client, server: http::Uri::default() })
    }

    #[doc(hidden)]
    pub fn probe(&self) -> Probe {
        Probe(self.controllers.registry.hub.clone(), Arc::downgrade(&self.controllers))
    }
}

impl Controller {
    /// The resources that it can do without, each as its API version and plural name.
    #[doc(hidden)]
    pub fn optional_resources(&self) -> impl Iterator<Item = (String, String)> {
        let optional = self.sources().filter(|source| source.optional);
        optional.map(|source| (source.resource.api_version.clone(), source.resource.plural.clone()))
    }
}

impl AnyContext {
    /// Lets the pass name its children and sets once more.
    #[doc(hidden)]
    pub fn forget_names(&self) {
        *self.scratch.named.lock() = Default::default();
    }
}

impl Probe {
    /// The leftovers of every root, in order.
    pub fn leftovers(&self) -> Vec<String> {
        let mut leftovers = Vec::new();
        for declaration in self.1.upgrade().iter().flat_map(|controllers| controllers.running()) {
            self.0.with(|engine| {
                let keys = engine.keys_of(declaration.id);
                let memories = keys.filter_map(|(cluster, key)| {
                    engine.dependencies(declaration.id, cluster, key)?.memory
                });
                leftovers.extend(memories.flat_map(|memory| Leftovers::of(&memory)));
            });
        }
        leftovers.sort_unstable();
        leftovers
    }

    /// What the first store with this view holds, once it has synced.
    pub fn objects<V: View>(&self) -> Option<Vec<Object<V>>> {
        let id = std::any::TypeId::of::<crate::object::Plain<V>>();
        self.0.with(|engine| {
            engine
                .caches
                .iter()
                .filter_map(|(_, cache)| cache.is_current().then_some(&cache.store))
                .find_map(|store| {
                    let column =
                        store.collection.columns.iter().position(|column| column.id() == id)?;
                    let open = |(_, record): (u32, &Arc<crate::object::Record>)| {
                        let view = store.collection.view(column, record).ok()?;
                        Object::open(store.collection.clone(), record.clone(), view)
                    };
                    store.records().map(open).collect()
                })
        })
    }

    /// How many passes have begun.
    pub fn passes(&self) -> u64 {
        self.0.with(|engine| engine.passes)
    }
}
