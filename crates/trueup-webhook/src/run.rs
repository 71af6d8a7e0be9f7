//! Joining a manager.

use std::{sync::Arc, time::Duration};

use futures::future::{pending, ready};
use trueup::{Manager, listen, prometheus_client::registry::Registry};

use crate::{
    Certificates, Error, Serving, Webhooks,
    certificates::{Files, Keeper, Target},
    server::{Routes, Server},
    stores::Stores,
};

/// How long readiness waits for the handlers' stores. To fill one may take a conversion, and so a
/// replica that is ready.
const WARM_UP: Duration = Duration::from_secs(20);

impl Webhooks {
    /// Has `manager` serve these, on every replica, from its start until its last write has ended.
    ///
    /// A port that is taken, or certificate files that can't be used at first, stop the manager with a
    /// [`ManagerError::Task`](trueup::ManagerError::Task).
    pub fn serve(self, manager: Manager, serving: Serving) -> Result<Manager, Error> {
        self.check()?;
        serving.check().map_err(Error::Invalid)?;
        let Some(address) = serving.address else { return Ok(manager) };
        let (client, targets) = (manager.unfenced_client(), Target::all(&self, &serving.service));
        let (stores, mut metrics) = (Stores::open(&self.sources, &manager), Registry::default());
        let routes = Arc::new(Routes::new(self, stores, client.clone(), &mut metrics));

        let current = routes.certificate.clone();
        let certificates = async move {
            match serving.certificates.clone() {
                Certificates::Own(rotation) => {
                    Ok(Keeper { client, serving, rotation, targets, current }.run().await)
                }
                Certificates::Files(folder) => Files { folder, current }.run().await,
            }
        };
        let probed = routes.clone();
        let manager = manager
            .metrics(metrics)
            .ready_when("webhooks", move || ready(probed.readiness().map_err(Into::into)));
        Ok(manager.last_task("webhooks", async move |stop| {
            let server = Server::start(listen(address).await?, routes.clone())?;
            let warm_up = async {
                _ = tokio::time::timeout(WARM_UP, routes.stores.full()).await;
                routes.warm.cancel();
                pending().await
            };
            tokio::select! {
                ended = server.run_until(stop) => Ok(ended?),
                Err(why) = certificates => Err(why.into()),
                never = warm_up => never,
            }
        }))
    }
}
