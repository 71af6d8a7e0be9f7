//! A member cluster that stops answering should not slow the passes for the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;

use super::rounds::interleave;
use super::subject::{Note, notes, now, percentile};
use crate::contender::{self, Contender::Trueup};
use crate::fleet::{Count, Fleet};
use crate::options::Options;
use crate::replay::Replay;
use crate::results::Run;
use crate::running::Running;

pub const RISE: &str = "The others' p99, one black-holed over none (times)";
/// With none black-holed, and with one.
const PERCENTILES: [(usize, [&str; 2]); 3] = [
    (50, ["Event to pass, median, none (µs)", "Event to pass, median, one black-holed (µs)"]),
    (99, ["Event to pass, p99, none (µs)", "Event to pass, p99, one black-holed (µs)"]),
    (100, ["Event to pass, slowest, none (µs)", "Event to pass, slowest, one black-holed (µs)"]),
];
const UNANSWERED: &str = "Passes that wrote to the black hole";
const REFUSED: &str = "Passes that were told it is down";

const MEMBERS: usize = 20;
/// The member that may be black-holed. Its events never count.
const VICTIM: usize = 0;
const SETS: usize = 1_000;
const PODS: usize = 2_000;
/// A member is found to be down after a little over 5 s, so about half of this comes before.
const SECONDS: usize = 10;

/// The flip of a pod that one set counts.
struct Event {
    set: usize,
    at: f64,
}

struct Turn {
    /// From each of the others' events to its pass, in µs.
    times: Vec<f64>,
    unanswered: usize,
    refused: usize,
}

struct Servers {
    home: Replay,
    members: Vec<Replay>,
}

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    run.work = format!(
        "{SETS} roots for {MEMBERS} members, and {} events a second for {SECONDS} s",
        options.rate
    );
    let (fleet, mut hole_first) = (Arc::new(Fleet::new(PODS, SETS)), false);
    interleave(options, run, &[Trueup], async |_, measured| {
        hole_first = !hole_first;
        let first = turn(options, &fleet, hole_first).await?;
        let second = turn(options, &fleet, !hole_first).await?;
        let [none, one] = if hole_first { [second, first] } else { [first, second] };
        ensure!(one.unanswered > 0, "no pass wrote to the black hole");
        for (percent, metrics) in PERCENTILES {
            measured.add(metrics[0], percentile(&none.times, percent));
            measured.add(metrics[1], percentile(&one.times, percent));
        }
        measured.add(RISE, percentile(&one.times, 99) / percentile(&none.times, 99));
        measured.add(UNANSWERED, one.unanswered as f64);
        measured.add(REFUSED, one.refused as f64);
        Ok(())
    })
    .await
}

async fn turn(options: &Options, fleet: &Arc<Fleet>, has_hole: bool) -> Result<Turn> {
    let start = || Replay::start(fleet.clone());
    let members = try_join_all((0..MEMBERS).map(|_| start())).await?;
    let servers = Servers { home: start().await?, members };
    let mut command = contender::subject(servers.home.kubeconfig(), "black-hole")?;
    command.args(servers.members.iter().map(Replay::kubeconfig));
    let mut running = Running::start(&command, options)?;
    servers.until_right(&mut running, None).await?;
    ensure!(running.until_idle().await?, "never idle");

    let began = now()?;
    if has_hole {
        servers.members[VICTIM].black_hole();
    }
    let events = servers.send(fleet, options.rate).await?;
    servers.until_right(&mut running, Some(VICTIM)).await?;

    let (passes, refusals) = (notes(&running, "pass"), notes(&running, "down"));
    let for_victim = |notes: &[Note]| {
        notes.iter().filter(|note| note.at > began && member_of(note.numbers[0]) == VICTIM).count()
    };
    let (unanswered, refused) = (for_victim(&passes), for_victim(&refusals));
    Ok(Turn { times: times(&events, &passes)?, unanswered, refused })
}

impl Servers {
    /// Flips pods at a steady rate, half at home and half in members, and returns the events that
    /// aren't the victim's. The sets take turns, in an order that is the same in every run.
    async fn send(&self, fleet: &Fleet, per_second: usize) -> Result<Vec<Event>> {
        let mut rng = fastrand::Rng::with_seed(1);
        // Each tenth set counts a group, so the flips for the other nine wake it too.
        let mut sets = Vec::from_iter((0..SETS).filter(|set| set % 10 != 9));
        rng.shuffle(&mut sets);
        let (mut ticks, mut tick) = (tokio::time::interval(Duration::from_millis(1)), 0);
        let mut events = Vec::new();
        for (sent, &set) in sets.iter().cycle().take(per_second * SECONDS).enumerate() {
            while tick <= sent * 1000 / per_second {
                ticks.tick().await;
                tick += 1;
            }
            let server = if rng.bool() { &self.home } else { &self.members[member_of(set)] };
            let at = now()?;
            server.pods.change(fleet.pods_of(set).end, true);
            events.extend((member_of(set) != VICTIM).then_some(Event { set, at }));
        }
        Ok(events)
    }

    /// Waits until each member's own sets say the sum of its pods and those at home.
    async fn until_right(&self, running: &mut Running, except: Option<usize>) -> Result<()> {
        let home = self.home.pods.counts();
        let members = Vec::from_iter(self.members.iter().map(|member| member.pods.counts()));
        let is_right = |set: usize| {
            let member = member_of(set);
            let (here, there) = (home[set], members[member][set]);
            let sum = Count { total: here.total + there.total, ready: here.ready + there.ready };
            Some(member) == except || self.members[member].sets.count(set) == Some(sum)
        };
        let right = running.until(async |_| Ok((0..SETS).all(is_right))).await?;
        ensure!(right, "no right answer within the caps");
        Ok(())
    }
}

/// As the subject has it.
fn member_of(set: usize) -> usize {
    set / 10 % MEMBERS
}

/// The µs from each event to the next pass of its set. Nothing else wakes those sets.
fn times(events: &[Event], passes: &[Note]) -> Result<Vec<f64>> {
    let mut by_set = BTreeMap::<usize, Vec<f64>>::new();
    for pass in passes {
        by_set.entry(pass.numbers[0]).or_default().push(pass.at);
    }
    let time = |Event { set, at }: &Event| {
        let pass = by_set.get(set).and_then(|passes| passes.iter().find(|pass| *pass > at));
        Ok((pass.with_context(|| format!("an event for set-{set} had no pass"))? - at) * 1e6)
    };
    events.iter().map(time).collect()
}
