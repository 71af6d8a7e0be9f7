//! One root whose every pass looks inside thousands of whole pods, over the replay server.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::counting::until_right;
use super::rounds::interleave;
use crate::contender::Contender::*;
use crate::fleet::Fleet;
use crate::options::Options;
use crate::replay::Replay;
use crate::results::Run;
use crate::running::{MIB, Running};

/// The first passes, which aren't timed, and the rest.
const PASSES: [usize; 2] = [3, 100];

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    let fleet = Arc::new(Fleet::of_apps(options.real_pods, 1, 1, 0));
    run.work = format!("{} pods under one selector", fleet.pods);
    interleave(options, run, &[TrueupWalking, Go], async |contender, measured| {
        let server = Replay::start(fleet.clone()).await?;
        let mut running =
            Running::start(&contender.command("podhealthyset", server.kubeconfig())?, options)?;
        let mut used = Vec::new();
        for passes in PASSES {
            for pod in 0..passes {
                server.pods.change(pod, true);
                ensure!(until_right(&server, &mut running).await?, "a pass outlasted the cap");
            }
            used.push(running.cpu()?);
        }
        measured.add("CPU through the first passes (s)", used[0]);
        measured.add("CPU a later pass (ms)", (used[1] - used[0]) * 1e3 / PASSES[1] as f64);
        measured.add("Peak memory (MiB)", running.peak_memory()? / MIB);
        Ok(())
    })
    .await
}
