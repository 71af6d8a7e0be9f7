//! One replica of the operator.

use std::time::Duration;

use tokio::{task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;
use trueup::{Controller, LeaderElection, Manager, Settings, ShardBy};
use trueup_controllers::pod_set;
use trueup_sim::internals::connect;

use super::world::{Handle, Process};
use crate::{
    scenario::{pick, quickstart},
    world::{RENEW_DEADLINE, up_to},
};

/// How much longer than the renew deadline the Lease lasts. No request takes this long to land.
pub const MARGIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Shards(ShardBy),
    Leader { warm: bool },
}

pub struct Replica {
    task: JoinHandle<()>,
    stop: CancellationToken,
}

impl Replica {
    pub fn start(world: &Handle, mode: Mode, slot_names: bool) -> Self {
        let (world, stop) = (world.clone(), CancellationToken::new());
        let stopping = stop.clone();
        let task =
            tokio::spawn(async move { run_process(&world, mode, slot_names, &stopping).await });
        Self { task, stop }
    }

    pub fn stop(self) {
        self.stop.cancel();
    }

    pub fn kill(self) {
        self.task.abort();
    }
}

async fn run_process(world: &Handle, mode: Mode, slot_names: bool, stop: &CancellationToken) {
    let process = {
        let mut world = world.lock();
        let process = world.processes.len();
        world.processes.push(Process::default());
        world.log.note(|| format!("{process} starts: {mode:?}"));
        process
    };
    let _death = OnDrop(|| world.lock().processes[process].dead = true);
    let (mut settings, mut election) = (Settings::default(), LeaderElection::new("leader"));
    (election.lease_duration, election.renew_deadline) = (RENEW_DEADLINE + MARGIN, RENEW_DEADLINE);
    election.retry_period = RENEW_DEADLINE / 2 - Duration::from_millis(200);
    match mode {
        Mode::Shards(by) => settings.shard_by = Some(by),
        Mode::Leader { warm } => election.warm_standby = warm,
    }
    settings.leader_election = Some(election);
    settings.max_backoff = Duration::from_secs(2);
    settings.watch_timeout = Duration::from_secs(pick([5, 3600]));

    let controller = if slot_names { pod_set::controller() } else { slow(world, process) };
    let clock = world.lock().cluster.server.clock;
    let manager =
        Manager::simulated(connect(world, process), move || clock.now(), fastrand::u64(..));
    if let Err(error) =
        manager.settings(settings).controller(controller).run_until(stop.cancelled()).await
    {
        world.lock().log.violate(format!("{process} fails: {error}"));
    }
}

/// The quickstart, whose generated names hide no duplicate, with passes that may outlast a move.
fn slow(world: &Handle, process: usize) -> Controller {
    let world = world.clone();
    quickstart::entered(move |set| {
        let world = world.clone();
        async move {
            world.lock().begin_work(process, &set);
            let end = OnDrop(move || world.lock().end_work(process, &set));
            sleep(up_to(pick([0, 0, 6000]))).await;
            end
        }
    })
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
