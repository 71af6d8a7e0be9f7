//! The `trueup` binary, run as a user would run it.

mod connect;
mod crashes;
mod holds;
mod install;
#[cfg(feature = "local")]
mod local;
#[cfg(feature = "local")]
mod new;
#[cfg(feature = "local")]
mod plan;
#[cfg(feature = "local")]
mod race;
mod run;
mod scope;
mod shards;
mod trace;
mod tunnel;

use std::{path::Path, process::Command};

use trueup_testkit::{Process, eventually};
use trueup_tests::{Endpoint, Rig};

/// The command, with nothing of the ambient cluster in reach.
fn trueup(kubeconfig: impl AsRef<Path>, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_trueup"));
    command.args(args).env("KUBECONFIG", kubeconfig.as_ref()).env_remove("KUBERNETES_SERVICE_HOST");
    command.env_remove("RUST_LOG").env_remove("CLICOLOR_FORCE").env("COLUMNS", "80");
    command
}

/// Runs a command to its end, and returns its exit code and all that it printed.
async fn finish(command: &Command) -> (Option<i32>, String) {
    let mut process = Process::spawn(command).unwrap();
    (process.wait().await.unwrap().code(), process.output())
}

/// Starts `trueup run`, and waits until it is ready.
async fn operate(kubeconfig: &Path, flags: &[&str]) -> (Process, Endpoint) {
    let endpoint = Endpoint::unused();
    let mut command = trueup(kubeconfig, &["run"]);
    command.args(flags).arg(format!("--metrics-bind-address={}", endpoint.metrics()));
    command.arg(format!("--health-probe-bind-address={}", endpoint.health()));
    let process = Process::spawn(&command).unwrap();
    let state = || async { (endpoint.probe("/readyz").await, process.output()) };
    eventually(state, |(answer, _)| matches!(answer, Some((200, _)))).await.unwrap();
    (process, endpoint)
}

/// Starts one controller in the rig's namespace, behind its proxy.
async fn operate_in(rig: &Rig, controller: &str) -> (Process, Endpoint) {
    operate(rig.proxy.kubeconfig(), &["--controllers", controller, "--namespace", &rig.namespace])
        .await
}

async fn until_printed(process: &Process, text: &str) -> String {
    eventually(|| async { process.output() }, |output| output.contains(text)).await.unwrap()
}
