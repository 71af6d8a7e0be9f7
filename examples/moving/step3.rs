//! `child` has replaced the apply, and `owns` with it.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::{Api, Client};
use trueup::{Applied, Error, Manager, ManagerError, Source};
use trueup_kube::{Controller, controller::Action, watcher::Config};

use super::app::{Greeter, TIMER, deployment, error_policy};

pub async fn run(manager: Manager) -> Result<(), ManagerError> {
    let client = manager.client();
    let results = Controller::new(Api::all(client.clone()), Config::default())
        .declare(|it| it.reads(Source::<Secret>::on_demand()).applies::<Deployment>())
        .shutdown_on_signal()
        .run(reconcile, error_policy, Arc::new(client));
    manager.run_until(results.for_each(async |_| {})).await
}

async fn reconcile(greeter: Arc<Greeter>, _: Arc<Client>) -> Result<Action, Error> {
    let cx = trueup_kube::context()?;
    let secret = cx.fetch::<Secret>(&greeter.spec.secret).await?;
    cx.child::<Applied<Deployment>>(deployment(&greeter, secret.as_deref())).await?;
    Ok(Action::requeue(TIMER))
}
