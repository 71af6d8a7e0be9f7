//! How many pods each contender creates when the network or its own process fails it.

use std::time::Duration;

use anyhow::Result;
use trueup_testkit::{ControlPlane, Fault, Match, Proxy};

use super::replicas;
use super::rounds::interleave;
use super::sets::{self, Sets};
use crate::contender::Contender;
use crate::options::Options;
use crate::results::{Measured, Run};
use crate::running::Running;

const LAG: Duration = Duration::from_secs(2);
/// Longer than the lag and any delay, so that every surplus has had time to show.
const QUIET: Duration = Duration::from_secs(5);

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    run.work = "Pods created, counted at the server".into();
    let plane = &sets::plane().await?;
    for (metric, fault) in [
        ("Watch 2 s behind (right: 200)", None),
        ("And every 7th create's reply lost (200)", Some(Fault::LoseReply)),
        (
            "And every 7th create answered 504, stored later (200)",
            Some(Fault::CommitLate(Duration::from_secs(1))),
        ),
    ] {
        interleave(options, run, replicas::CONTENDERS, async |contender, measured| {
            let mut trial = Trial::start(options, plane, contender, &[]).await?;
            trial.proxy.delay_events("pods", LAG);
            if let Some(fault) = fault {
                trial.proxy.inject(Match::create("pods").every(7), fault);
            }
            trial.sets.create(20, 10).await?;
            let done = trial.sets.until_true(&mut trial.running, 10, QUIET).await?.is_some();
            trial.finish(done, metric, measured).await
        })
        .await?;
    }
    interleave(options, run, replicas::CONTENDERS, async |contender, measured| {
        killed(options, plane, contender, measured).await
    })
    .await?;
    // kube-runtime has no leader election.
    let mut electing = replicas::CONTENDERS.to_vec();
    electing.retain(|contender| !matches!(contender, Contender::KubeRs | Contender::Moved));
    interleave(options, run, &electing, async |contender, measured| {
        frozen(options, plane, contender, measured).await
    })
    .await
}

/// The creates that a killed process had sent reach the server once its successor has made its own.
async fn killed(
    options: &Options,
    plane: &ControlPlane,
    contender: Contender,
    measured: &mut Measured,
) -> Result<()> {
    let mut trial = Trial::start(options, plane, contender, &[]).await?;
    let in_flight = trial.proxy.inject(Match::create("pods"), Fault::HoldRequest);
    trial.sets.create(3, 10).await?;
    in_flight.until_hits(1).await?;
    // By now it has sent all that it will send without an answer.
    trial.running.until_idle().await?;
    trial.running =
        Running::start(&contender.replicas_command(plane, plane.kubeconfig())?, options)?;
    trial.sets.until_true(&mut trial.running, 10, Duration::ZERO).await?;
    in_flight.remove();
    let done = trial.sets.until_true(&mut trial.running, 10, QUIET).await?.is_some();
    trial.finish(done, "Killed with creates in flight (30)", measured).await
}

/// The leader stops in the middle of a pass, and goes on after a standby has finished the work.
async fn frozen(
    options: &Options,
    plane: &ControlPlane,
    contender: Contender,
    measured: &mut Measured,
) -> Result<()> {
    let elect = &["--leader-elect"];
    let mut trial = Trial::start(options, plane, contender, elect).await?;
    let mut command = contender.replicas_command(plane, plane.kubeconfig())?;
    let mut standby = Running::start(command.args(elect), options)?;
    let unanswered = trial.proxy.inject(Match::create("pods").nth(4), Fault::HoldReply);
    trial.sets.create(1, 60).await?;
    unanswered.until_hits(1).await?;
    trial.running.process.freeze();
    unanswered.remove();
    trial.sets.until_true(&mut standby, 60, Duration::ZERO).await?;
    trial.running.process.thaw();
    let done = trial.sets.until_true(&mut standby, 60, QUIET).await?.is_some();
    drop(standby);
    trial.finish(done, "Leader frozen past its lease (60)", measured).await
}

/// A contender that has started behind a proxy, with no sets yet.
struct Trial {
    running: Running,
    proxy: Proxy,
    warm_up: Sets,
    sets: Sets,
}

impl Trial {
    async fn start(
        options: &Options,
        plane: &ControlPlane,
        contender: Contender,
        flags: &[&str],
    ) -> Result<Self> {
        let proxy = plane.proxy().await?;
        let mut command = contender.replicas_command(plane, proxy.kubeconfig())?;
        let mut running = Running::start(command.args(flags), options)?;
        let warm_up = Sets::warm_up(plane, contender, &mut running).await?;
        Ok(Self { running, proxy, warm_up, sets: Sets::new(plane, contender).await? })
    }

    async fn finish(self, done: bool, metric: &str, measured: &mut Measured) -> Result<()> {
        drop((self.running, self.proxy));
        measured.add_unless_capped(done, metric, self.sets.pods.counts().created as f64);
        self.warm_up.delete().await?;
        self.sets.delete().await
    }
}
