//! The operator on kube-runtime.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::api::{Api, Patch, PatchParams};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::{Controller, controller::Action, watcher::Config};
use kube::{Client, ResourceExt};

use super::app::{Greeter, TIMER, deployment, error_policy};

pub async fn run(client: Client) {
    let controller = Controller::new(Api::all(client.clone()), Config::default());
    let greeters = controller.store();
    controller
        .owns(Api::<Deployment>::all(client.clone()), Config::default())
        .watches(Api::all(client.clone()), Config::default(), move |it| users(&greeters, &it))
        .shutdown_on_signal()
        .run(reconcile, error_policy, Arc::new(client))
        .for_each(async |_| {})
        .await;
}

pub fn users(greeters: &Store<Greeter>, secret: &Secret) -> Vec<ObjectRef<Greeter>> {
    let uses =
        |it: &Greeter| it.namespace() == secret.namespace() && it.spec.secret == secret.name_any();
    greeters.state_filter(uses).iter().map(|it| ObjectRef::from_obj(&**it)).collect()
}

pub async fn reconcile(greeter: Arc<Greeter>, client: Arc<Client>) -> kube::Result<Action> {
    let secrets =
        Api::<Secret>::namespaced((*client).clone(), &greeter.namespace().unwrap_or_default());
    let secret = secrets.get_opt(&greeter.spec.secret).await?;
    apply(&client, &greeter, secret.as_ref()).await?;
    Ok(Action::requeue(TIMER))
}

pub async fn apply(
    client: &Client,
    greeter: &Greeter,
    secret: Option<&Secret>,
) -> kube::Result<()> {
    let api =
        Api::<Deployment>::namespaced(client.clone(), &greeter.namespace().unwrap_or_default());
    let (params, manifest) = (PatchParams::apply("greeter").force(), deployment(greeter, secret));
    api.patch(&greeter.name_any(), &params, &Patch::Apply(manifest)).await.map(drop)
}
