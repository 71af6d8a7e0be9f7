//! PodHealthySet over the replay server: the start, a stream of events, and a relist.

use std::ops::Range;
use std::sync::{Arc, atomic::Ordering};
use std::time::Duration;

use anyhow::Result;

use super::rounds::interleave;
use crate::contender::Contender::{self, *};
use crate::fleet::{Encoding, Fleet};
use crate::options::Options;
use crate::replay::Replay;
use crate::results::{Measured, Run};
use crate::running::{MIB, Running};

pub const START_CPU: &str = "CPU to the first right answer (s)";
pub const POD_MEMORY: &str = "Memory a pod by then (bytes)";
pub const EVENT_CPU: &str = "CPU an event (µs)";
pub const RELIST_CPU: &str = "CPU for a relist (s)";
pub const PEAK_MEMORY: &str = "Peak memory, through the relist (MiB)";

const CONTENDERS: &[Contender] = &[
    Floor,
    Trueup,
    TrueupDefaults,
    TrueupStreaming,
    TrueupWhole,
    TrueupPacked,
    Go,
    GoIndexed,
    GoConsistent,
    GoTrimmed,
    KubeRs,
    KubeRsSlim,
];

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    let Options { pods, selectors, sidecars, .. } = *options;
    let fleet = Arc::new(Fleet::of_apps(pods, selectors, selectors.max(pods / 100), sidecars));
    let mean_size = |encoding: Encoding| {
        let sizes = fleet.initial_states().into_iter().enumerate();
        sizes.map(|(pod, state)| fleet.pod_len(pod, state, encoding)).sum::<usize>() / fleet.pods
    };
    run.work = format!(
        "{} pods (mean {} bytes of JSON, {} of protobuf), {} selectors, {} events",
        fleet.pods,
        mean_size(Encoding::Json),
        mean_size(Encoding::Protobuf),
        fleet.selectors,
        options.events,
    );
    interleave(options, run, CONTENDERS, async |contender, measured| {
        turn(options, &fleet, contender, measured).await
    })
    .await
}

async fn turn(
    options: &Options,
    fleet: &Arc<Fleet>,
    contender: Contender,
    measured: &mut Measured,
) -> Result<()> {
    let server = Replay::start(fleet.clone()).await?;
    // The floor reads only protobuf.
    server.pods.only_json.store(options.json && contender != Floor, Ordering::Relaxed);
    let mut running =
        Running::start(&contender.command("podhealthyset", server.kubeconfig())?, options)?;
    let until_done = async |lists: usize, running: &mut Running| match contender {
        Floor => Ok(running.until(async |_| Ok(server.pods.lists() >= lists)).await?
            && running.until_idle().await?),
        _ => until_right(&server, running).await,
    };
    let started = until_done(1, &mut running).await?;
    measured.add_unless_capped(started, START_CPU, running.cpu()?);
    measured.add_unless_capped(started, POD_MEMORY, running.peak_memory()? / fleet.pods as f64);

    // One that has fallen behind skips the events, but still goes through the relist: its memory
    // is known once it holds both lists, whether or not it catches up.
    if started && running.until_idle().await? {
        let before = running.cpu()?;
        let pods = fleet.pods_of(fleet.selectors);
        send(&server, pods, options.events, 2_000, |event| event % 4 == 3).await;
        let done = until_done(1, &mut running).await? && running.until_idle().await?;
        measured.add_unless_capped(
            done,
            EVENT_CPU,
            (running.cpu()? - before) * 1e6 / options.events as f64,
        );
    }

    let (before, kept_up) = (running.cpu()?, !measured.met_a_cap());
    server.pods.expire(Some(0));
    let done = until_done(2, &mut running).await? && running.until_idle().await?;
    if kept_up {
        measured.add_unless_capped(done, RELIST_CPU, running.cpu()? - before);
    }
    measured.add_unless_capped(done, PEAK_MEMORY, running.peak_memory()? / MIB);
    Ok(())
}

/// Waits until every set's status is right. False if a cap comes first.
pub async fn until_right(server: &Replay, running: &mut Running) -> Result<bool> {
    let is_right = server.is_right();
    running.until(async |_| Ok(is_right())).await
}

/// Changes random `pods` at a steady rate, in bursts 10 ms apart. `flips` says which changes
/// turn readiness over; the rest move no count.
pub async fn send(
    server: &Replay,
    pods: Range<usize>,
    events: usize,
    per_second: usize,
    flips: fn(usize) -> bool,
) {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut ticks = tokio::time::interval(Duration::from_millis(10));
    for event in 0..events {
        if event.is_multiple_of(per_second / 100) {
            ticks.tick().await;
        }
        server.pods.change(rng.usize(pods.clone()), flips(event));
    }
}
