//! `trueup cluster`.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use trueup_testkit::{ControlPlane, FakeNodes, PodState};

use crate::terminal::{self, BOLD};

#[derive(clap::Args)]
pub struct Args {
    /// Leave pods pending: run no scheduler and no fake node
    #[arg(long)]
    no_nodes: bool,
    /// Run Kubernetes' Deployment and ReplicaSet controllers
    #[arg(long)]
    workload_controllers: bool,
    /// Run these controllers of kube-controller-manager, such as statefulset, ttl or daemonset
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    kube_controllers: Vec<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        result = serve(args) => result,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

async fn serve(args: Args) -> Result<()> {
    let builder = ControlPlane::builder()
        .crds(trueup_controllers::crds())
        .garbage_collector()
        .quota_controller()
        .controllers(["job", "pvc-protection"])
        .controllers(&args.kube_controllers);
    let builder = if args.workload_controllers { builder.workload_controllers() } else { builder };
    let plane = if args.no_nodes { builder } else { builder.scheduler() }.start().await?;
    let nodes = if args.no_nodes { None } else { Some(plane.nodes(None, PodState::Ready).await?) };
    nodes.iter().for_each(FakeNodes::finish_jobs);
    let _volumes = plane.volumes().await?;
    let [kubeconfig, kubectl] =
        [plane.kubeconfig(), plane.kubectl()].map(|path| quoted(&path.to_string_lossy()));
    terminal::print(&format!(
        "{BOLD}A local control plane is up, with trueup's CRDs.{BOLD:#} Ctrl-C stops it and deletes its data.\n\
         In another shell:\n\n  export KUBECONFIG={kubeconfig}\n  {kubectl} get podsets\n  trueup run\n"
    ))?;
    std::future::pending().await
}

/// `text` as one word for a shell.
fn quoted(text: &str) -> String {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
