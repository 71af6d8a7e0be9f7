//! How evenly shards divide the pods, and how much more work five do than one.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::counting::until_right;
use super::rounds::interleave;
use crate::contender::{self, Contender::Trueup};
use crate::fleet::Fleet;
use crate::options::Options;
use crate::replay::Replay;
use crate::results::{Measured, Run};
use crate::running::{Endpoint, MIB, Running};

const SIZES: [usize; 3] = [1, 3, 5];
/// For three and for five replicas.
pub const LARGEST: [&str; 2] = [
    "3 replicas: the largest store, over an even share",
    "5 replicas: the largest store, over an even share",
];
pub const TIME: &str = "5 replicas: time for a pass of every root, over that of 1";
const WAIT: &str = "200ms";

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    let fleet = Arc::new(Fleet::owned_by_sets(options.pods));
    run.work =
        format!("{} pods of {} roots, by root; a pass waits {WAIT}", fleet.pods, fleet.selectors);
    interleave(options, run, &[Trueup], async |_, measured| {
        let mut results = Vec::new();
        for replicas in SIZES {
            results.push(turn(options, &fleet, replicas, measured).await?);
        }
        measured.add(LARGEST[0], results[1].0);
        measured.add(LARGEST[1], results[2].0);
        measured.add(TIME, results[2].1 / results[0].1);
        Ok(())
    })
    .await
}

/// Returns the largest store over an even share, and the seconds for a pass of every root.
async fn turn(
    options: &Options,
    fleet: &Arc<Fleet>,
    replicas: usize,
    measured: &mut Measured,
) -> Result<(f64, f64)> {
    let server = Replay::start(fleet.clone()).await?;
    let (mut shards, mut endpoints) = (Vec::new(), Vec::new());
    for _ in 0..replicas {
        let metrics = Endpoint::free()?;
        let mut command = contender::subject(server.kubeconfig(), "shard")?;
        command.args([WAIT, "--shard-by=root", "--health-probe-bind-address=0"]);
        shards.push(Running::start(
            command.arg(format!("--metrics-bind-address={}", metrics.0)),
            options,
        )?);
        endpoints.push(metrics);
    }
    ensure!(until_right(&server, &mut shards[0]).await?, "{replicas} didn't start within the caps");
    let (mut stores, mut memory, mut cpu) = (Vec::new(), 0.0_f64, 0.0_f64);
    for (shard, endpoint) in shards.iter_mut().zip(endpoints) {
        shard.until_idle().await?;
        stores.push(
            endpoint.sum(r#"trueup_store_objects{group="",version="v1",resource="pods""#).await?,
        );
        (memory, cpu) = (memory.max(shard.peak_memory()?), cpu.max(shard.cpu()?));
    }
    ensure!(stores.iter().sum::<f64>() == fleet.pods as f64, "the stores hold {stores:?}");
    measured.add(&format!("{replicas} at work: the most peak memory (MiB)"), memory / MIB);
    measured.add(&format!("{replicas} at work: the most CPU to start (s)"), cpu);

    let began = Instant::now();
    (0..fleet.selectors).for_each(|set| server.pods.change(fleet.pods_of(set).end, true));
    let is_done = until_right(&server, &mut shards[0]).await?;
    ensure!(is_done, "{replicas} replicas didn't finish within the caps");
    let seconds = began.elapsed().as_secs_f64();
    measured.add(&format!("{replicas} at work: time for a pass of every root (s)"), seconds);
    let largest = stores.into_iter().fold(0.0, f64::max);
    Ok((largest * replicas as f64 / fleet.pods as f64, seconds))
}
