//! What ten times the pods of one PodSet cost trueup to create.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::rounds::interleave;
use super::sets::{self, Sets};
use crate::contender::Contender::Trueup;
use crate::options::Options;
use crate::results::Run;
use crate::running::Running;

pub const GROWTH: &str = "10 × pods: CPU (times)";
const CPU: [&str; 2] = ["A tenth of the pods: CPU (s)", "All the pods: CPU (s)"];

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    let sizes = [options.real_pods / 10, options.real_pods];
    run.work = format!("One PodSet of {} pods, and one of {}", sizes[0], sizes[1]);
    interleave(options, run, &[Trueup], async |_, measured| {
        let times = [fill(options, sizes[0]).await?, fill(options, sizes[1]).await?];
        CPU.into_iter().zip(times).for_each(|(metric, time)| measured.add(metric, time));
        measured.add(GROWTH, times[1] / times[0]);
        Ok(())
    })
    .await
}

/// The seconds of CPU that a process which has already started takes for it, on a new server.
async fn fill(options: &Options, pods: usize) -> Result<f64> {
    let plane = sets::plane().await?;
    let mut running = Running::start(&Trueup.command("podset", plane.kubeconfig())?, options)?;
    Sets::warm_up(&plane, Trueup, &mut running).await?;
    let (sets, before) = (Sets::new(&plane, Trueup).await?, running.cpu()?);
    sets.create(1, pods).await?;
    let settled = sets.until_true(&mut running, pods, Duration::ZERO).await?;
    ensure!(settled.is_some(), "the set didn't fill within the caps");
    Ok(running.cpu()? - before)
}
