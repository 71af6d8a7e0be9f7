use std::sync::{Arc, OnceLock, Weak};

use tokio::time::Instant;

use crate::{
    Key,
    engine::{ControllerId, Engine},
    hub::Hub,
};

/// Wakes a controller's keys from outside, for state that the runtime can't watch.
#[derive(Clone, Debug)]
pub struct Trigger(pub(super) Arc<OnceLock<(Weak<Hub>, ControllerId)>>);

impl Trigger {
    /// Asks for a pass that starts after this call, in each cluster where the key has a root.
    ///
    /// It does nothing for a key that has no root, or before the controller runs: every root gets
    /// a pass when it is first seen.
    pub fn wake(&self, key: &Key) {
        self.with(|engine, controller| engine.trigger(controller, key, Instant::now()));
    }

    /// As [`wake`](Self::wake), for every key of the controller.
    pub fn wake_all(&self) {
        self.with(|engine, controller| engine.trigger_all(controller, Instant::now()));
    }

    pub(crate) fn with(&self, step: impl FnOnce(&mut Engine, ControllerId)) {
        if let Some((hub, controller)) = self.0.get()
            && let Some(hub) = hub.upgrade()
        {
            hub.with(|engine| step(engine, *controller));
        }
    }
}
