//! The manager's stores that handlers read.

use std::{
    any::Any,
    sync::atomic::{AtomicBool, Ordering},
};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use trueup::{Installation, Manager, Source, Store, View};

/// A [`Source`] of any view.
pub trait Declared: Any + Send + Sync {
    fn open(&self, manager: &Manager) -> Box<dyn Opened>;
    fn grant(&self, installation: &mut Installation);
}

/// A [`Store`] of any view.
pub trait Opened: Any + Send + Sync {
    fn full(&self) -> BoxFuture<'_, ()>;
}

#[derive(Default)]
pub struct Stores {
    opened: Vec<Box<dyn Opened>>,
    was_missed: AtomicBool,
}

impl Stores {
    pub fn open(declared: &[Box<dyn Declared>], manager: &Manager) -> Self {
        let opened = declared.iter().map(|source| source.open(manager)).collect();
        Self { opened, ..Self::default() }
    }

    pub fn get<V: View>(&self) -> Option<&Store<V>> {
        let found = self.opened.iter().find_map(|store| (&**store as &dyn Any).downcast_ref());
        self.was_missed.fetch_or(found.is_none(), Ordering::Relaxed);
        found
    }

    /// Whether a handler has asked for one that isn't here.
    pub fn was_missed(&self) -> bool {
        self.was_missed.load(Ordering::Relaxed)
    }

    pub async fn full(&self) {
        join_all(Vec::from_iter(self.opened.iter().map(|store| store.full()))).await;
    }
}

impl<V: View> Declared for Source<V> {
    fn open(&self, manager: &Manager) -> Box<dyn Opened> {
        Box::new(manager.store(self.clone()))
    }

    fn grant(&self, installation: &mut Installation) {
        installation.add_store(self.clone());
    }
}

impl<V: View> Opened for Store<V> {
    fn full(&self) -> BoxFuture<'_, ()> {
        self.ready().map(drop).boxed()
    }
}
