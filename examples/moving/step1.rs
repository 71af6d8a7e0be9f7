//! Only `main` has changed.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use trueup::{Manager, ManagerError};
use trueup_kube::{Controller, watcher::Config};

use super::{
    app::error_policy,
    step0::{reconcile, users},
};

pub async fn run(manager: Manager) -> Result<(), ManagerError> {
    let client = manager.client();
    let controller = Controller::new(Api::all(client.clone()), Config::default());
    let greeters = controller.store();
    let results = controller
        .owns(Api::<Deployment>::all(client.clone()), Config::default())
        .watches(Api::all(client.clone()), Config::default(), move |it| users(&greeters, &it))
        .shutdown_on_signal()
        .run(reconcile, error_policy, Arc::new(client));
    manager.run_until(results.for_each(async |_| {})).await
}
