//! The benchmark's controllers, written with kube-runtime. It finds its cluster through
//! `KUBECONFIG`, and listens on no port.

mod pod_healthy_set;
mod pod_set;
mod pods;
mod website;

use clap::{Parser, ValueEnum};
use futures::Stream;
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use kube::runtime::{self, Controller, controller, reflector::Store, watcher};

/// The allocator that `trueup run` has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Options {
    #[arg(long)]
    controller: Kind,
    /// Decode and cache only the fields of a pod that PodHealthySet reads.
    #[arg(long)]
    slim: bool,
    /// Apply each of a Website's children in every reconcile.
    #[arg(long)]
    apply: bool,
    /// Concurrent reconciles.
    #[arg(long, default_value_t = 16)]
    workers: u16,
}

#[derive(Clone, ValueEnum)]
#[value(rename_all = "lower")]
enum Kind {
    PodSet,
    PodHealthySet,
    Website,
}

fn controller_for(
    _: &Client,
    sites: impl Stream<Item = watcher::Result<website::Website>> + Send + 'static,
    store: Store<website::Website>,
) -> Controller<website::Website> {
    Controller::for_stream(sites, store)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let client = Client::try_default().await?;
    let config = controller::Config::default().concurrency(options.workers);
    match options.controller {
        Kind::Website => website::run(client, config, options.apply).await,
        Kind::PodSet => pod_set::run(client, config).await,
        Kind::PodHealthySet if options.slim => {
            pod_healthy_set::run::<pods::Slim>(client, config).await
        }
        Kind::PodHealthySet => pod_healthy_set::run::<Pod>(client, config).await,
    }
    Ok(())
}
