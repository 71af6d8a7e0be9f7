//! An infrastructure provider for Machines, whose cloud is make-believe.
//!
//! It shows the finalizer helper: a Machine stays until its host has been destroyed.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use trueup::{Action, Context, Controller, Error, Lifecycle, Manager, ManagerError};
use trueup_controllers::machine::Machine;

const FINALIZER: &str = "provider.example.com/host";
const CLOUD_LATENCY: Duration = Duration::from_secs(1);

pub fn controller() -> Controller {
    Controller::new(reconcile).writes::<Machine>(&["patch"])
}

async fn reconcile(machine: Arc<Machine>, cx: Context<Machine>) -> Result<Action, Error> {
    // Named after the uid, so that a pass which is repeated after a crash finds the same host.
    let host = format!("example://{}", machine.metadata.uid.as_deref().unwrap_or_default());
    if cx.finalizer(FINALIZER, call_cloud("destroy", &host)).await? == Lifecycle::Terminating {
        return Ok(Action::await_change());
    }
    if machine.status.as_ref().is_none_or(|status| status.provider_id.is_none()) {
        call_cloud("create", &host).await?;
    }
    let ready = cx.condition("Ready", true, "HostRunning", "");
    cx.conclude(Ok(Action::await_change()), json!({"providerID": host}), [ready]).await
}

async fn call_cloud(verb: &str, host: &str) -> Result<(), Error> {
    tracing::info!(verb, host, "calling the cloud");
    tokio::time::sleep(CLOUD_LATENCY).await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), ManagerError> {
    tracing_subscriber::fmt().init();
    Manager::infer().await?.controller(controller()).run().await
}
