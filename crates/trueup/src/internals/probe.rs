//! Looking into a running manager without being recorded.

use std::sync::Arc;

use crate::{Manager, Object, View, driver::Shared};

/// A window on a manager's engine.
pub struct Probe(Arc<Shared>);

impl Manager {
    /// Uses a client as it is, for the simulation's model of the server.
    #[doc(hidden)]
    pub fn with_client(client: kube::Client) -> Self {
        Self::on(client, &http::Uri::default(), "simulation")
    }

    #[doc(hidden)]
    pub fn probe(&self) -> Probe {
        Probe(self.shared.clone())
    }
}

impl Probe {
    /// What the first store with this view holds, once it has synced.
    pub fn objects<V: View>(&self) -> Option<Vec<Object<V>>> {
        let id = std::any::TypeId::of::<crate::object::Plain<V>>();
        self.0.with(|engine| {
            engine
                .caches
                .iter()
                .map(|cache| &cache.store)
                .filter(|store| store.is_synced())
                .find_map(|store| {
                    let column =
                        store.collection.columns.iter().position(|column| column.id() == id)?;
                    let open = |(_, record): (u32, &Arc<crate::object::Record>)| {
                        Some(Object {
                            record: record.clone(),
                            view: record.cells[column].clone().downcast().ok()?,
                        })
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
