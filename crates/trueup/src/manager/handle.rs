use std::sync::{Arc, Weak};

use kube::Config;

use crate::{Controller, ManagerError, Running, cluster::connect, controller::Controllers};

/// The longest name of a member: that of a namespace, a slash and that of a Secret.
const LONGEST_NAME: usize = 317;

/// Changes what a [`Manager`](crate::Manager) runs. It doesn't keep the manager alive, so a
/// reconciler may hold one.
///
/// What is added before the manager runs, or on a standby, begins when the process leads.
///
/// It changes this process alone. With [shards](crate::Settings::shard_by), make each change on
/// every replica, as from a [`task`](crate::Manager::task): a pass runs on only one.
#[derive(Clone, Debug)]
pub struct Handle(pub(super) Weak<Controllers>);

impl Handle {
    /// Adds a controller, whose name must be free. It shares the watches that are open already, and
    /// its passes begin when its sources are full; this doesn't wait for that.
    pub async fn start(&self, controller: Controller) -> Result<Running, ManagerError> {
        self.controllers()?.add(controller)
    }

    /// Adds a member cluster, in place of any that has this name. Call it inside a Tokio runtime.
    ///
    /// The server isn't asked: one that doesn't answer is a member that is down. The name is up to
    /// 317 printable ASCII characters, with no space.
    pub fn add_cluster(&self, name: &str, mut config: Config) -> Result<(), ManagerError> {
        if !(1..=LONGEST_NAME).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err(ManagerError::Settings(format!(
                "{name:?} is not a valid name for a cluster"
            )));
        }
        connect::proxy::reconsider(&mut config);
        let registry = &self.controllers()?.registry;
        registry.add(name, Ok(registry.access(config).map_err(ManagerError::Config)?));
        Ok(())
    }

    /// Removes a member, if there is one of this name. Its watches end, and its writes that are under
    /// way are [in doubt](crate::Error::InDoubt). What was made there stays.
    pub fn remove_cluster(&self, name: &str) {
        if let Some(controllers) = self.0.upgrade() {
            controllers.registry.remove(name);
        }
    }

    pub(crate) fn controllers(&self) -> Result<Arc<Controllers>, ManagerError> {
        let controllers =
            self.0.upgrade().filter(|controllers| !controllers.stopping.is_cancelled());
        controllers.ok_or(ManagerError::Stopped)
    }
}
