//! What ten times the pods, and ten times the selectors, cost trueup.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::counting;
use super::rounds::interleave;
use crate::contender::Contender::Trueup;
use crate::fleet::Fleet;
use crate::options::Options;
use crate::replay::Replay;
use crate::results::Run;
use crate::running::Running;

/// For each dimension: how many times the CPU, the wall time and the peak memory grow.
pub const GROWTH: [[&str; 3]; 2] = [
    ["10 × pods: CPU (times)", "10 × pods: wall time (times)", "10 × pods: memory (times)"],
    [
        "10 × selectors: CPU (times)",
        "10 × selectors: wall time (times)",
        "10 × selectors: memory (times)",
    ],
];

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    // Each pair holds the other dimension small, or it would hide the growth.
    let (few, selectors) = (options.pods / 10, options.pods / 200);
    let sizes =
        [[(few, few / 100), (options.pods, few / 100)], [(few, selectors), (few, selectors * 10)]];
    run.work = format!("To the first right answer, from and to (pods, selectors): {sizes:?}");
    let fleets =
        sizes.map(|pair| pair.map(|(pods, selectors)| Arc::new(Fleet::new(pods, selectors))));
    interleave(options, run, &[Trueup], async |_, measured| {
        for ([small, large], metrics) in fleets.iter().zip(GROWTH) {
            let (small, large) = (cost(options, small).await?, cost(options, large).await?);
            for (index, metric) in metrics.into_iter().enumerate() {
                measured.add(metric, large[index] / small[index]);
            }
        }
        Ok(())
    })
    .await
}

async fn cost(options: &Options, fleet: &Arc<Fleet>) -> Result<[f64; 3]> {
    let server = Replay::start(fleet.clone()).await?;
    let mut running =
        Running::start(&Trueup.command("podhealthyset", server.kubeconfig())?, options)?;
    ensure!(counting::until_right(&server, &mut running).await?, "no right answer within the caps");
    Ok([running.cpu()?, running.started.elapsed().as_secs_f64(), running.peak_memory()?])
}
