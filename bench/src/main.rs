//! Runs trueup and its peers on the same work, checks their answers, and measures them from outside.
//!
//! Start it with `bench/run`, which builds the contenders first.

mod contender;
mod fleet;
mod options;
mod replay;
mod report;
mod results;
mod running;
mod workloads;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::options::{Options, Workload};
use crate::results::Results;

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
        let run = workloads::run(*workload, &options).await?;
        // Saved at once, so that a failure later on doesn't lose it.
        report::save(&Results::load(&options.out)?.with(run), &options.out)?;
    }
    let results = Results::load(&options.out)?;
    report::save(&results, &options.out)?;
    println!("{}", report::markdown(&results));
    Ok(())
}
