//! What a label costs whose value is the pod's own, and which no selector names.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::counting::until_right;
use super::rounds::interleave;
use crate::contender::Contender::Trueup;
use crate::fleet::{Fleet, OWN_LABEL};
use crate::options::Options;
use crate::replay::Replay;
use crate::results::Run;
use crate::running::Running;

pub const COST: [(usize, &str); 2] =
    [(1, "One own label: bytes for it"), (10, "Ten own labels: bytes for each")];

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    run.work = format!("{} pods, with labels of {OWN_LABEL} bytes of text", options.pods);
    interleave(options, run, &[Trueup], async |_, measured| {
        let without = memory_a_pod(options, 0).await?;
        for (labels, metric) in COST {
            measured.add(metric, (memory_a_pod(options, labels).await? - without) / labels as f64);
        }
        Ok(())
    })
    .await
}

async fn memory_a_pod(options: &Options, labels: usize) -> Result<f64> {
    let fleet = Fleet::with_own_labels(options.pods, options.selectors, labels);
    let server = Replay::start(Arc::new(fleet)).await?;
    let mut running =
        Running::start(&Trueup.command("podhealthyset", server.kubeconfig())?, options)?;
    ensure!(until_right(&server, &mut running).await?, "no right answer within the caps");
    Ok(running.peak_memory()? / options.pods as f64)
}
