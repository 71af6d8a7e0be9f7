//! Runs trueup and its peers on the same work, checks their answers, and measures them from outside.
//!
//! Start it with `bench/run`, which builds the contenders first.

mod contender;
mod fleet;
mod replay;
mod report;
mod running;
mod workloads;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::report::Results;
use crate::workloads::Workload;

/// Runs trueup and its peers on the same work, and writes a table, JSON and a plot.
#[derive(Debug, Parser)]
#[command(name = "bench/run")]
pub struct Options {
    /// What to run. The default is everything.
    workloads: Vec<Workload>,
    /// Run only the contenders with these names.
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    only: Vec<contender::Contender>,
    /// How often each contender does the work. The table shows the median.
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Pods on the replay server.
    #[arg(long, default_value_t = 200_000, value_parser = within(1000, 2_000_000))]
    pods: usize,
    /// PodHealthySets on the replay server, at most one for every ten pods.
    #[arg(long, default_value_t = 2_000, value_parser = within(10, 200_000))]
    selectors: usize,
    /// Pod events, sent at 2,000 a second.
    #[arg(long, default_value_t = 20_000, value_parser = within(100, 10_000_000))]
    events: usize,
    /// Pods on the real server, for `cold-start`. Each costs the server about 200 KB.
    #[arg(long, default_value_t = 20_000, value_parser = within(100, 200_000))]
    real_pods: usize,
    /// PodSets of ten pods, for `replicas`.
    #[arg(long, default_value_t = 50, value_parser = within(1, 10_000))]
    sets: usize,
    /// PodSets of one pod, for `roots`.
    #[arg(long, default_value_t = 10_000, value_parser = within(10, 200_000))]
    roots: usize,
    /// Seconds after which a contender is stopped, counted for each step of the work.
    #[arg(long, default_value_t = 120)]
    cap: u64,
    /// GiB of resident memory at which a contender is stopped.
    #[arg(long, default_value_t = 10)]
    memory_cap: u64,
    /// Where the results go. Those of workloads that aren't run this time are kept.
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
    /// Run nothing, and write the table and the plot from the results in `--out`.
    #[arg(long)]
    report: bool,
}

fn within(low: u64, high: u64) -> clap::builder::RangedU64ValueParser<usize> {
    clap::builder::RangedU64ValueParser::new().range(low..=high)
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    anyhow::ensure!(
        options.selectors <= options.pods / 10,
        "--selectors is over a tenth of --pods"
    );
    let workloads = match &options.workloads[..] {
        _ if options.report => &[],
        [] => Workload::value_variants(),
        chosen => chosen,
    };
    for workload in workloads {
        let run = workload.run(&options).await?;
        // Saved at once, so that a failure later on doesn't lose it.
        Results::load(&options.out)?.with(run).save(&options.out)?;
    }
    let results = Results::load(&options.out)?;
    results.save(&options.out)?;
    println!("{}", results.markdown());
    Ok(())
}
