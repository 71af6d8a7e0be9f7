//! Relists in which nothing has changed should wake nothing and hold no second copy.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::counting;
use super::rounds::interleave;
use crate::contender::{self, Contender::Trueup};
use crate::fleet::Fleet;
use crate::options::Options;
use crate::replay::Replay;
use crate::results::Run;
use crate::running::{Endpoint, MIB, Running};

pub const RECONCILES: &str = "Reconciles";
pub const SETTLED: &str = "Settled memory (MiB)";
pub const GROWTH: &str = "Peak over settled memory (times)";

const RELISTS: usize = 5;

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    let fleet = Arc::new(Fleet::new(options.pods / 4, options.pods / 400));
    run.work = format!(
        "{RELISTS} relists of {} unchanged pods, {} selectors",
        fleet.pods, fleet.selectors
    );
    interleave(options, run, &[Trueup], async |_, measured| {
        let (server, metrics) = (Replay::start(fleet.clone()).await?, Endpoint::free()?);
        let command =
            contender::trueup("podhealthyset", server.kubeconfig(), &metrics.0.to_string(), "0")?;
        let mut running = Running::start(&command, options)?;
        let started =
            counting::until_right(&server, &mut running).await? && running.until_idle().await?;
        ensure!(started, "no right answer within the caps");
        let (reconciles, settled) = (metrics.reconciles().await?, running.memory()?);
        ensure!(reconciles >= fleet.selectors as f64, "the metrics don't count reconciles");

        for _ in 0..RELISTS {
            let lists = server.pods.lists();
            server.pods.expire(None);
            let relisted = running.until(async |_| Ok(server.pods.lists() > lists)).await?;
            ensure!(relisted && running.until_idle().await?, "no relist within the caps");
        }
        ensure!(server.is_right()(), "a relist changed a status");
        measured.add(RECONCILES, metrics.reconciles().await? - reconciles);
        measured.add(SETTLED, settled / MIB);
        measured.add(GROWTH, running.peak_memory()? / settled);
        Ok(())
    })
    .await
}
