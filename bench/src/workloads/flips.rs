//! One pod's change should cost the same however many other pods and selectors there are.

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

pub const BASE: &str = "CPU a flip, with few of each (µs)";
pub const MANY_PODS: &str = "With many pods (times)";
pub const MANY_SELECTORS: &str = "With many pods and selectors (times)";

const FLIPS: usize = 500;
const FEW_SELECTORS: usize = 10;

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    let sizes =
        [(1_000, FEW_SELECTORS), (options.pods, FEW_SELECTORS), (options.pods, options.pods / 20)];
    run.work = format!(
        "{FLIPS} flips of readiness, status writes included, among (pods, selectors): {sizes:?}"
    );
    let [few, pods, selectors] =
        sizes.map(|(pods, selectors)| Arc::new(Fleet::new(pods, selectors)));
    interleave(options, run, &[Trueup], async |_, measured| {
        let base = cost(options, &few).await?;
        measured.add(BASE, base * 1e6);
        measured.add(MANY_PODS, cost(options, &pods).await? / base);
        measured.add(MANY_SELECTORS, cost(options, &selectors).await? / base);
        Ok(())
    })
    .await
}

async fn cost(options: &Options, fleet: &Arc<Fleet>) -> Result<f64> {
    let server = Replay::start(fleet.clone()).await?;
    let mut running =
        Running::start(&Trueup.command("podhealthyset", server.kubeconfig())?, options)?;
    let settle = async |running: &mut Running| {
        let settled =
            counting::until_right(&server, running).await? && running.until_idle().await?;
        ensure!(settled, "no right answer within the caps");
        running.cpu()
    };
    let before = settle(&mut running).await?;
    // The same apps at every size, so that a flip moves as many counts.
    counting::send(&server, fleet.pods_of(FEW_SELECTORS), FLIPS, 100, |_| true).await;
    Ok((settle(&mut running).await? - before) / FLIPS as f64)
}
