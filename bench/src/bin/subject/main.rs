//! A shard, a webhook, and a reader of Secrets.

mod admission;
mod readiness;
mod secrets;
mod shard;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand};
use kube::config::Kubeconfig;

#[derive(Parser)]
struct Options {
    /// The manager's own cluster.
    kubeconfig: PathBuf,
    #[command(subcommand)]
    work: Work,
}

#[derive(Subcommand)]
enum Work {
    Admission {
        #[arg(long)]
        port: u16,
        #[arg(long)]
        certificates: PathBuf,
    },
    Secrets {
        #[command(flatten)]
        manager: Box<trueup::args::ManagerArgs>,
    },
    Shard {
        #[arg(value_parser = trueup::args::duration)]
        wait: Duration,
        #[command(flatten)]
        manager: Box<trueup::args::ManagerArgs>,
    },
}

/// On one thread, as `trueup run` is.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Options { kubeconfig, work } = Options::parse();
    let home = Kubeconfig::read_from(kubeconfig)?.try_into()?;
    match work {
        Work::Admission { port, certificates } => admission::run(home, port, certificates).await,
        Work::Secrets { manager } => secrets::run(*manager).await,
        Work::Shard { wait, manager } => shard::run(*manager, wait).await,
    }
}
