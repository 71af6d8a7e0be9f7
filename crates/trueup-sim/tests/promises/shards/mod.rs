//! Replicas that join, leave, crash, freeze and lose their Lease while sets are scaled. A few are of
//! another mode than the rest, as in an upgrade.

mod replica;
mod world;

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};
use trueup::ShardBy;

use self::{
    replica::{MARGIN, Mode, Replica},
    world::{Handle, Set, World},
};
use crate::{
    common::write,
    scenario::{Outcome, pick},
    world::{Weather, up_to},
};

const SETS: usize = 5;
const MOST_PODS: i64 = 3;
const MOST_REPLICAS: usize = 4;

struct Deployment {
    world: Handle,
    replicas: Vec<Replica>,
    mode: Mode,
    slot_names: bool,
}

pub fn simulate(seed: u64, traced: bool) -> Outcome {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        fastrand::seed(seed);
        let world = Handle::new(World::new(traced).into());
        begin(&mut world.lock());
        let (mode, slot_names) = (any_mode(), fastrand::u8(..3) == 0);
        let mut deployment =
            Deployment { world: world.clone(), replicas: Vec::new(), mode, slot_names };
        (0..fastrand::u8(1..=3)).for_each(|_| deployment.add());
        for _ in 0..fastrand::u8(3..=6) {
            sleep(up_to(pick([100, 4000, 8000]))).await;
            deployment.disturb();
            sleep(up_to(pick([0, 2000]))).await;
            (0..fastrand::u8(..4)).for_each(|_| edit(&mut world.lock()));
        }
        sleep(up_to(6000)).await;
        calm(&world).await;
        let mut world = world.lock();
        Outcome {
            violation: world.log.violation.take(),
            trace: world.log.trace.take().unwrap_or_default(),
        }
    })
}

fn any_mode() -> Mode {
    let [root, namespace] = [ShardBy::Root, ShardBy::Namespace].map(Mode::Shards);
    let leader = Mode::Leader { warm: fastrand::u8(..4) > 0 };
    pick([root, root, root, namespace, namespace, leader])
}

fn begin(world: &mut World) {
    world.weather = Weather {
        latency: pick([2, 60]),
        pod_lag: pick([0, 200, 5000]),
        root_lag: pick([0, 0, 3000]),
        lateness: pick([50, MARGIN.as_millis() as u64 - 100]),
        fault_percent: pick([0, 10, 30, 70]),
    };
    world.has_late_commits = fastrand::bool();
    for index in 0..SETS {
        let name = format!("set{index}x{}", fastrand::u16(..));
        let namespace = format!("team-{}", fastrand::u16(..));
        let namespace = fastrand::choice(world.sets.values().map(|set| &set.namespace))
            .filter(|_| fastrand::u8(..4) == 0)
            .map_or(namespace, String::clone);
        if world.cluster.server.store.get("namespaces", "", &namespace).is_none() {
            let object =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
            write(&mut world.cluster, "create", "namespaces", &object, object.clone());
        }
        let creates = fastrand::i64(0..MOST_PODS);
        let set = json!({
            "apiVersion": "trueup.dev/v1alpha1",
            "kind": "PodSet",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"replicas": creates},
        });
        write(&mut world.cluster, "create", "podsets", &set, set.clone());
        world.sets.insert(name, Set { namespace, creates, ..Set::default() });
    }
}

impl Deployment {
    fn add(&mut self) {
        let mode = if fastrand::u8(..8) == 0 { any_mode() } else { self.mode };
        self.replicas.push(Replica::start(&self.world, mode, self.slot_names));
    }

    fn disturb(&mut self) {
        let mut world = self.world.lock();
        let alive = (0..world.processes.len()).filter(|process| !world.processes[*process].dead);
        let (process, replica) =
            (fastrand::choice(Vec::from_iter(alive)), fastrand::usize(..self.replicas.len()));
        let what = match (fastrand::u8(..10), process) {
            (0 | 1, _) => {
                self.replicas.swap_remove(replica).stop();
                "stops a replica".into()
            }
            (2, _) => {
                self.replicas.swap_remove(replica).kill();
                "kills a replica".into()
            }
            (3, Some(process)) => {
                let thaw = Instant::now() + up_to(pick([3000, 15_000]));
                world.processes[process].thaw = Some(thaw);
                format!("freezes {process} for {:?}", thaw - Instant::now())
            }
            (4, Some(process)) => {
                world.processes[process].lease_blocked = true;
                format!("cuts {process} off from the Lease")
            }
            (5, _) => {
                let store = &mut world.cluster.server.store;
                store.compacted = pick([store.compacted, store.version()]);
                world.cluster.end_watches();
                "cuts the watches".into()
            }
            _ => "may add a replica".into(),
        };
        world.log.note(|| format!("SOMEONE {what}"));
        drop(world);
        if self.replicas.is_empty()
            || (self.replicas.len() < MOST_REPLICAS && fastrand::u8(..3) > 0)
        {
            self.add();
        }
    }
}

/// With late commits, pods are only ever added. A write that lands after a pod has gone is one of
/// the stated limits, and could not be told from a fault in a move.
fn edit(world: &mut World) {
    let name = fastrand::choice(world.sets.keys()).unwrap().clone();
    let (set, may_shrink) = (world.set(&name).clone(), !world.has_late_commits);
    let pod = fastrand::choice(world.live_pods(&name)).cloned();
    let change = match pod.filter(|_| may_shrink && fastrand::u8(..4) == 0) {
        Some(pod) => {
            write(&mut world.cluster, "delete", "pods", &pod, json!({}));
            1
        }
        None => {
            let old = set["spec"]["replicas"].as_i64().unwrap();
            let new = if may_shrink { fastrand::i64(0..=MOST_PODS) } else { old + 1 };
            write(&mut world.cluster, "patch", "podsets", &set, json!({"spec": {"replicas": new}}));
            new - old
        }
    };
    world.log.note(|| format!("SOMEONE leaves {name} {change} more short"));
    let set = world.sets.get_mut(&name).unwrap();
    (set.creates, set.deletes) = (set.creates + change.max(0), set.deletes - change.min(0));
}

/// Ends the faults. Every set must come right, and then again after a change, so each has a holder.
async fn calm(handle: &Handle) {
    {
        let mut world = handle.lock();
        world.weather.fault_percent = 0;
        world.processes.iter_mut().for_each(|process| process.lease_blocked = false);
    }
    converge(handle).await;
    {
        let mut world = handle.lock();
        for name in Vec::from_iter(world.sets.keys().cloned()) {
            let set = world.set(&name).clone();
            let replicas = set["spec"]["replicas"].as_i64().unwrap() + 1;
            write(
                &mut world.cluster,
                "patch",
                "podsets",
                &set,
                json!({"spec": {"replicas": replicas}}),
            );
            world.sets.get_mut(&name).unwrap().creates += 1;
        }
    }
    converge(handle).await;
}

async fn converge(handle: &Handle) {
    for _ in 0..90 {
        sleep(Duration::from_secs(2)).await;
        let world = handle.lock();
        let is_right = |name: &String| {
            let (set, pods) = (world.set(name), world.live_pods(name).len());
            set["spec"]["replicas"] == pods
                && set["status"]["replicas"] == pods
                && world.sets[name].workers.is_empty()
        };
        if world.sets.keys().all(is_right) {
            return;
        }
    }
    handle.lock().log.violate("convergence: some set never came right".into());
}
