//! What ten times the roots cost trueup, and whether a live change waits for the start-up flood.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use trueup_testkit::{ControlPlane, Match};

use super::rounds::interleave;
use super::sets::{self, Sets};
use crate::contender::{self, Contender::Trueup};
use crate::options::Options;
use crate::results::{Measured, Run};
use crate::running::{Endpoint, Running};

pub const GROWTH: [&str; 3] =
    ["10 × roots: CPU (times)", "10 × roots: wall time (times)", "10 × roots: memory (times)"];
pub const FLOOD: &str = "Restart: from ready to every root reconciled (ms)";
pub const AHEAD: &str = "Restart: roots still waiting when the scaled one's create was sent";
pub const LATENCY: &str = "Restart: from the scale to that create (ms)";
pub const OTHER_WRITES: &str = "Restart: writes for other roots";

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    run.work = format!("{} and {} PodSets of one pod", options.roots / 10, options.roots);
    interleave(options, run, &[Trueup], async |_, measured| {
        let (.., small) = settle(options, options.roots / 10).await?;
        let (plane, sets, large) = settle(options, options.roots).await?;
        for (index, metric) in GROWTH.into_iter().enumerate() {
            measured.add(metric, large[index] / small[index]);
        }
        restart(options, &plane, &sets, measured).await
    })
    .await
}

/// Serves new sets on a new server, and returns the CPU, wall time and peak memory that it took.
async fn settle(options: &Options, roots: usize) -> Result<(ControlPlane, Sets, [f64; 3])> {
    let plane = sets::plane().await?;
    let sets = Sets::new(&plane, Trueup).await?;
    sets.create(roots, 1).await?;
    let mut running = Running::start(&Trueup.command("podset", plane.kubeconfig())?, options)?;
    let settled = sets.until_true(&mut running, 1, Duration::ZERO).await?;
    ensure!(settled.is_some(), "{roots} roots didn't settle within the caps");
    let cost = [running.cpu()?, running.started.elapsed().as_secs_f64(), running.peak_memory()?];
    Ok((plane, sets, cost))
}

async fn restart(
    options: &Options,
    plane: &ControlPlane,
    sets: &Sets,
    measured: &mut Measured,
) -> Result<()> {
    let (proxy, metrics, probes) = (plane.proxy().await?, Endpoint::free()?, Endpoint::free()?);
    let command = contender::trueup(
        "podset",
        proxy.kubeconfig(),
        &metrics.0.to_string(),
        &probes.0.to_string(),
    )?;
    let mut running = Running::start(&command, options)?;
    ensure!(running.until(async |_| Ok(probes.is_ready().await)).await?, "never ready");
    let (ready, roots) = (Instant::now(), options.roots as f64);

    let scale = async {
        sets.scale(1, 2).await?;
        trueup_testkit::eventually(
            || async { proxy.count(Match::create("pods")) },
            |&sent| sent > 0,
        )
        .await?;
        metrics.reconciles().await
    };
    let flood = async {
        let ended = running.until(async |_| Ok(metrics.reconciles().await? >= roots)).await?;
        ensure!(ended, "the flood didn't end within the caps");
        Ok(ready.elapsed())
    };
    let (reconciled, flood) = tokio::try_join!(scale, flood)?;
    running.until_idle().await?;
    measured.add(FLOOD, flood.as_secs_f64() * 1e3);
    measured
        .add(LATENCY, (proxy.requests(Match::create("pods"))[0].at - ready).as_secs_f64() * 1e3);
    measured.add(AHEAD, (roots - reconciled).max(0.0));
    let others = Match::writes().when(|write| !write.name.starts_with("set-0"));
    measured.add(OTHER_WRITES, proxy.count(others) as f64);
    Ok(())
}
