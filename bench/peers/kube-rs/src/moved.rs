//! The same PodSet and Website controllers, moved to trueup-kube.

#[expect(dead_code, reason = "this has its own main")]
#[path = "../../../../examples/kube_rs_podset.rs"]
mod pod_set;
mod website;

use futures::Stream;
use kube::Client;
use trueup_kube::{self as runtime, Config, Controller, Manager, reflector::Store, watcher};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(clap::Parser)]
struct Options {
    /// `podset` or `website`.
    #[arg(long)]
    controller: String,
    /// Concurrent reconciles.
    #[arg(long, default_value_t = 16)]
    workers: u16,
}

fn controller_for(
    client: &Client,
    sites: impl Stream<Item = watcher::Result<website::Website>> + Send + 'static,
    store: Store<website::Website>,
) -> Controller<website::Website> {
    Controller::for_stream(client, sites, store)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (options, manager) = (<Options as clap::Parser>::parse(), Manager::infer().await?);
    let (client, config) = (manager.client(), Config::default().concurrency(options.workers));
    match &*options.controller {
        "podset" => manager.run_until(pod_set::run(client, config)).await?,
        "website" => manager.run_until(website::run(client, config, false)).await?,
        other => anyhow::bail!("no controller is called {other:?}"),
    }
    Ok(())
}
