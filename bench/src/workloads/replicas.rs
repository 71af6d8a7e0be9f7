//! Sets of ten pods, created and then scaled to three, through a proxy that can delay pod events.

use std::time::{Duration, Instant};

use anyhow::Result;
use trueup_testkit::{Match, Verb};

use super::rounds::interleave;
use super::sets::{self, Sets};
use crate::contender::Contender::{self, *};
use crate::options::Options;
use crate::results::Run;
use crate::running::Running;

pub const REQUESTS: [&str; 2] =
    ["Requests, no lag (times the floor)", "Requests, 2 s lag (times the floor)"];
pub const WALL: [&str; 2] =
    ["Time to a true status, no lag (s)", "Time to a true status, 2 s lag (s)"];

pub const CONTENDERS: &[Contender] =
    &[Trueup, Go, GoIndexed, GoConsistent, KubeRs, Moved, ReplicaSet];

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    // For each set: ten creates, a status, seven deletes, a status.
    let floor = options.sets * 19;
    run.work = format!("{} sets of 10, then of 3; the floor is {floor} requests", options.sets);
    let plane = sets::plane().await?;
    for (index, lag) in [0, 2].map(Duration::from_secs).into_iter().enumerate() {
        interleave(options, run, CONTENDERS, async |contender, measured| {
            let proxy = plane.proxy().await?;
            let mut running =
                Running::start(&contender.replicas_command(&plane, proxy.kubeconfig())?, options)?;
            let warm_up = Sets::warm_up(&plane, contender, &mut running).await?;
            let sets = Sets::new(&plane, contender).await?;
            proxy.delay_events("pods", lag);
            let requests = || proxy.count(Match::any().when(|request| request.verb != Verb::Watch));
            let before = requests();

            let (mut wall, mut done) = (Duration::ZERO, true);
            for replicas in [10, 3] {
                let start = Instant::now();
                match replicas {
                    10 => sets.create(options.sets, replicas).await?,
                    _ => sets.scale(options.sets, replicas).await?,
                }
                let settled =
                    sets.until_true(&mut running, replicas, lag + Duration::from_secs(1)).await?;
                wall += settled.unwrap_or_else(Instant::now) - start;
                done = settled.is_some();
                if !done {
                    break;
                }
            }
            measured.add_unless_capped(done, WALL[index], wall.as_secs_f64());
            measured.add_unless_capped(
                done,
                REQUESTS[index],
                (requests() - before) as f64 / floor as f64,
            );
            drop((running, proxy));
            warm_up.delete().await?;
            sets.delete().await
        })
        .await?;
    }
    Ok(())
}
