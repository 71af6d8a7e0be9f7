//! All that the reconciler depends on is recorded, so the timer has gone, and kube-runtime's shape with it.

use std::sync::Arc;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use trueup::{Action, Applied, Context, Controller, Error, Manager, ManagerError, Source};

use super::app::{Greeter, deployment};

pub async fn run(manager: Manager) -> Result<(), ManagerError> {
    let controller =
        Controller::new(reconcile).reads(Source::<Secret>::on_demand()).applies::<Deployment>();
    manager.controller(controller).run().await
}

async fn reconcile(greeter: Arc<Greeter>, cx: Context<Greeter>) -> Result<Action, Error> {
    let secret = cx.fetch::<Secret>(&greeter.spec.secret).await?;
    cx.child::<Applied<Deployment>>(deployment(&greeter, secret.as_deref())).await?;
    Ok(Action::await_change())
}
