//! A whole operator: Redis servers for each `Cache`, and a Job and a bucket for each `Backup`.
//!
//! `cache_operator manifests` prints its installation. In a cluster, mount a disk that all nodes
//! share at the path of `--buckets`.

pub mod api;
mod backup;
mod bucket;
mod cache;
pub mod v1;
pub mod webhooks;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use kube::CustomResourceExt;
use trueup::{
    Controller, Installation, Manager,
    args::{InstallArgs, LogArgs, ManagerArgs},
    prometheus_client::{metrics::counter::Counter, registry::Registry},
};
use trueup_webhook::WebhookArgs;

use self::webhooks::webhooks;

const NAME: &str = "cache-operator";

#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// The folder that holds the buckets
    #[arg(long, default_value = "/var/lib/buckets")]
    buckets: PathBuf,
    #[command(flatten)]
    manager: ManagerArgs,
    #[command(flatten)]
    webhooks: WebhookArgs,
    #[command(flatten)]
    log: LogArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Print the CRDs, the RBAC and the Deployment
    Manifests(InstallArgs),
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cli = Cli::parse();
    if let Some(Command::Manifests(args)) = cli.command {
        print!("{}", manifests(args.installation(NAME))?);
        return Ok(());
    }
    cli.log.init();
    let buckets = std::path::absolute(cli.buckets)?;
    let manager = operator(cli.manager.manager(NAME).await?, buckets);
    Ok(webhooks().serve(manager, cli.webhooks.serving(NAME))?.run().await?)
}

pub fn manifests(mut installation: Installation) -> Result<String, trueup_webhook::Error> {
    // Caches are still stored in their first version, so the release before can take over again.
    installation.crds = vec![v1::Cache::crd(), api::Backup::crd()];
    webhooks().yaml(&installation, &controllers(PathBuf::new(), Counter::default()))
}

pub fn operator(manager: Manager, buckets: PathBuf) -> Manager {
    let (mut metrics, made) = (Registry::default(), Counter::default());
    metrics.register("cache_buckets_made", "Buckets made for backups", made.clone());
    controllers(buckets, made).into_iter().fold(manager.metrics(metrics), Manager::controller)
}

fn controllers(folder: PathBuf, made: Counter) -> [Controller; 3] {
    [cache::controller(), backup::counter(), backup::controller(bucket::Buckets { folder, made })]
}
