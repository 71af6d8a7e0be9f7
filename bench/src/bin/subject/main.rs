//! Operators whose kinds, controllers and clusters come and go, and a webhook. The times of passes can't be seen
//! from outside, so each prints notes: a word, the monotonic clock in seconds, and numbers.

mod admission;
mod black_hole;
mod cycles;
mod late_crds;
mod notes;
mod readiness;
mod shard;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand};
use kube::Config;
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
    LateCrds {
        kinds: usize,
    },
    Cycles {
        warm_up: usize,
        cycles: usize,
    },
    BlackHole {
        members: Vec<PathBuf>,
    },
    Admission {
        #[arg(long)]
        port: u16,
        #[arg(long)]
        certificates: PathBuf,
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
    let home = config(&kubeconfig)?;
    match work {
        Work::LateCrds { kinds } => late_crds::run(home, kinds).await,
        Work::Cycles { warm_up, cycles } => cycles::run(home, warm_up, cycles).await,
        Work::Admission { port, certificates } => admission::run(home, port, certificates).await,
        Work::Shard { wait, manager } => shard::run(*manager, wait).await,
        Work::BlackHole { members } => {
            let members = members.iter().map(|member| config(member)).collect::<Result<_>>()?;
            black_hole::run(home, members).await
        }
    }
}

fn config(kubeconfig: &Path) -> Result<Config> {
    Ok(Kubeconfig::read_from(kubeconfig)?.try_into()?)
}
