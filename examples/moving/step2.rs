//! A read has replaced the mapper.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::{Api, Client};
use trueup::{Error, Manager, ManagerError, Source};
use trueup_kube::{Controller, controller::Action, watcher::Config};

use super::{
    app::{Greeter, TIMER, error_policy},
    step0::apply,
};

pub async fn run(manager: Manager) -> Result<(), ManagerError> {
    let client = manager.client();
    let results = Controller::new(Api::all(client.clone()), Config::default())
        .owns(Api::<Deployment>::all(client.clone()), Config::default())
        .declare(|it| it.reads(Source::<Secret>::on_demand()))
        .shutdown_on_signal()
        .run(reconcile, error_policy, Arc::new(client));
    manager.run_until(results.for_each(async |_| {})).await
}

async fn reconcile(greeter: Arc<Greeter>, client: Arc<Client>) -> Result<Action, Error> {
    let secret = trueup_kube::context()?.fetch::<Secret>(&greeter.spec.secret).await?;
    apply(&client, &greeter, secret.as_deref()).await?;
    Ok(Action::requeue(TIMER))
}
