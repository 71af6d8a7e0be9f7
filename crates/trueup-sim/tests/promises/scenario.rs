//! What happens in one seed: a few disturbances in bad weather, and then a calm.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};
use trueup::{Keeps, LeaderElection, Manager, Settings, Source};
use trueup_controllers::pod_set::{self, PodSet};
use trueup_sim::internals::connect;

use crate::{
    checks::Stamp,
    common::write,
    on_demand,
    world::{Handle, Process, RENEW_DEADLINE, Weather, World, up_to},
};

#[expect(dead_code, reason = "the simulation is the program's main")]
pub mod quickstart {
    include!("../../../../examples/quickstart.rs");

    pub fn controller(keeps: trueup::Keeps) -> Controller {
        Controller::new(reconcile).reads(Source::<Pod>::all().keeping(keeps))
    }

    /// Each pass ends with `after`.
    pub fn followed<F>(
        after: impl Fn(trueup::AnyContext) -> F + Send + Sync + 'static,
    ) -> Controller
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        Controller::new(move |set, cx: Context<PodSet>| {
            let after = after((*cx).clone());
            async move { reconcile(set, cx).await.and(after.await).map(|()| Action::await_change()) }
        })
    }

    /// Each pass begins with `enter`, and keeps what that returns until its end.
    pub fn entered<F>(enter: impl Fn(String) -> F + Send + Sync + 'static) -> Controller
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let pass = move |set, cx: Context<PodSet>| {
            let entering = enter(cx.key().name().into());
            async move {
                let _entered = entering.await;
                reconcile(set, cx).await
            }
        };
        Controller::new(pass).reads(Source::<Pod>::all().only_children())
    }
}

const MOST_REPLICAS: u64 = 4;
/// Longer than any delay, and than a failover.
const LULL: Duration = Duration::from_secs(12);

pub struct Outcome {
    pub violation: Option<String>,
    pub trace: Vec<String>,
}

pub fn simulate(seed: u64, traced: bool) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        fastrand::seed(seed);
        let world = Handle::new(World::new(traced).into());
        let mut replicas = begin(&world);
        for _ in 0..fastrand::u8(2..=7) {
            sleep(up_to(pick([5, 100, 3000]))).await;
            disturb(&world, &mut replicas);
        }
        calm(&world).await;
        let mut world = world.lock();
        // A probe holds the runtime, whose client holds the world.
        world.processes.clear();
        Outcome {
            violation: world.log.violation.take(),
            trace: world.log.trace.take().unwrap_or_default(),
        }
    })
}

/// One replica of the operator.
struct Replica(JoinHandle<()>);

impl Replica {
    fn start(world: &Handle) -> Self {
        let world = world.clone();
        Self(tokio::spawn(async move { run_process(&world).await }))
    }
}

async fn run_process(world: &Handle) {
    struct Death<'a>(&'a Handle, usize);

    impl Drop for Death<'_> {
        fn drop(&mut self) {
            self.0
                .lock()
                .processes
                .get_mut(self.1)
                .into_iter()
                .for_each(|process| process.dead = true);
        }
    }

    let (process, elected, slot_names, keeps) = {
        let mut world = world.lock();
        world.processes.push(Process::default());
        (world.processes.len() - 1, world.elected, world.slot_names, world.keeps)
    };
    let (client, _death) = (connect(world, process), Death(world, process));
    let mut election = LeaderElection::new("leader");
    (election.lease_duration, election.renew_deadline) =
        (RENEW_DEADLINE + Duration::from_secs(2), RENEW_DEADLINE);
    election.retry_period = RENEW_DEADLINE / 2 - Duration::from_millis(200);
    let mut settings = Settings::default();
    settings.namespaces = vec!["default".into()];
    settings.leader_election = elected.then_some(election);
    settings.pass_timeout = Duration::from_secs(pick([1, 60]));
    settings.max_backoff = Duration::from_secs(2);
    settings.watch_timeout = Duration::from_secs(3600);
    settings.streaming_lists = process % 3 == 2;

    let controller = match keeps {
        _ if slot_names => pod_set::controller(),
        Keeps::WhatIsRead => on_demand::controller(world),
        _ => quickstart::controller(keeps),
    };
    let controller =
        controller.reads(Source::<Stamp<Pod>>::all()).reads(Source::<Stamp<PodSet>>::all());
    let clock = world.lock().cluster.server.clock;
    let manager = Manager::simulated(client, move || clock.now(), fastrand::u64(..))
        .settings(settings)
        .controller(controller);
    world.lock().processes[process].probe = Some(manager.probe());
    manager.run_until(std::future::pending()).await.unwrap();
}

fn begin(handle: &Handle) -> Vec<Replica> {
    let mut world = handle.lock();
    let (lateness, fault_percent) = (pick([50, 3000]), pick([0, 10, 30, 70]));
    let weather = Weather {
        latency: pick([2, 60]),
        pod_lag: pick([0, 200, 3000]),
        root_lag: pick([0, 0, 1500]),
        lateness,
        fault_percent,
    };
    let (elected, slot_names, replicas) =
        (fastrand::u8(..5) == 0, fastrand::bool(), fastrand::u64(..=MOST_REPLICAS));
    (world.weather, world.elected, world.slot_names) = (weather, elected, slot_names);
    let keeps = if slot_names {
        Keeps::Children
    } else {
        pick([Keeps::All, Keeps::Children, Keeps::WhatIsRead])
    };
    world.keeps = keeps;
    world.log.note(|| {
        format!("{replicas} replicas, elected: {elected}, slot names: {slot_names}, {keeps:?}, {weather:?}")
    });
    let set = json!({"apiVersion": "trueup.dev/v1alpha1", "kind": "PodSet", "metadata": {"name": "web", "namespace": "default"}, "spec": {"replicas": replicas}});
    write(&mut world.cluster, "create", "podsets", &set, set.clone());
    world.budget.creates = replicas as i64;
    (0..=usize::from(elected)).map(|_| Replica::start(handle)).collect()
}

fn disturb(handle: &Handle, replicas: &mut [Replica]) {
    let mut world = handle.lock();
    let pod = fastrand::choice(Vec::from_iter(world.pods())).cloned();
    let what = match (fastrand::u8(..10), pod) {
        (0, Some(pod)) => {
            let live = world.live_pods().len();
            write(
                &mut world.cluster,
                "delete",
                "pods",
                &pod,
                json!({"gracePeriodSeconds": pick([Some(0), None])}),
            );
            world.budget.creates += (live - world.live_pods().len()) as i64;
            world.budget.shrunk = world.store().version();
            format!("deletes {}", pod["metadata"]["name"])
        }
        (1 | 2, Some(pod)) => {
            if pod["spec"]["nodeName"].is_null() {
                write(
                    &mut world.cluster,
                    "create",
                    "pods/binding",
                    &pod,
                    json!({"target": {"name": "node"}}),
                );
            }
            let ready = json!({"type": "Ready", "status": pick(["True", "False"])});
            write(
                &mut world.cluster,
                "patch",
                "pods/status",
                &pod,
                json!({"status": {"phase": "Running", "conditions": [ready]}}),
            );
            format!("runs {}", pod["metadata"]["name"])
        }
        (3, _) => {
            let set = world.set().clone();
            annotate(&mut world, "podsets", &set);
            "pokes the set".into()
        }
        (4, _) => {
            let store = &mut world.cluster.server.store;
            store.compacted = pick([store.compacted, store.version()]);
            world.cluster.end_watches();
            "cuts the watches".into()
        }
        (5, _) => {
            let replica = &mut replicas[fastrand::usize(..replicas.len())];
            replica.0.abort();
            *replica = Replica::start(handle);
            "kills a process".into()
        }
        (6 | 7, _) if world.elected => {
            for process in world.processes.iter_mut().filter(|process| process.renewed.is_some()) {
                process.cut_off_until = Some(Instant::now() + RENEW_DEADLINE);
            }
            "cuts the leader off from its lease".into()
        }
        // A terminating pod stays hidden, and costs a create whose name is taken.
        (6, Some(pod)) if world.keeps == Keeps::Children && world.live_pods().contains(&&pod) => {
            let patch = json!({"metadata": {"labels": {"trueup.dev/child-of": null}}});
            write(&mut world.cluster, "patch", "pods", &pod, patch);
            format!("unlabels {}", pod["metadata"]["name"])
        }
        _ => {
            let replicas = fastrand::u64(..=MOST_REPLICAS);
            scale(&mut world, replicas);
            format!("scales to {replicas}")
        }
    };
    let version = world.store().version();
    world.log.note(|| format!("SOMEONE {what}, at {version}"));
}

/// Ends the faults, waits for the right answer, and then counts passes and writes exactly.
async fn calm(world: &Handle) {
    sleep(up_to(4000)).await;
    world.lock().weather.fault_percent = 0;
    if !comes_to_rest(world).await {
        return world
            .lock()
            .log
            .violate("convergence: the pods and the status never came right and stayed so".into());
    }

    let (passes, writes, _) = activity(&world.lock());
    {
        let mut world = world.lock();
        world.weather = Weather::default();
        let pod = world.pods().next().cloned();
        // The quickstart reads whole pods, so to it an annotation is news.
        if let Some(pod) = pod.filter(|_| world.slot_names) {
            annotate(&mut world, "pods", &pod);
        }
    }
    sleep(Duration::from_millis(10)).await;
    {
        let mut world = world.lock();
        let replicas = world.live_pods().len() as u64 + 1;
        scale(&mut world, replicas);
    }
    sleep(Duration::from_millis(100)).await;
    let mut world = world.lock();
    let (now, wrote, _) = activity(&world);
    if (now - passes, wrote - writes) != (1, 2) || !is_converged(&world) {
        world.log.violate(format!(
            "exact wake-ups: one more replica took {} passes and {} writes",
            now - passes,
            wrote - writes
        ));
    }
}

/// Whether the state comes right, with nothing new for a whole lull.
async fn comes_to_rest(world: &Handle) -> bool {
    for _ in 0..8 {
        let before = activity(&world.lock());
        sleep(LULL).await;
        let world = world.lock();
        if activity(&world) == before && is_converged(&world) {
            return true;
        }
    }
    false
}

/// The passes, the writes and the processes that there have been.
fn activity(world: &World) -> (u64, usize, usize) {
    (
        (0..world.processes.len()).map(|process| world.passes(process)).sum(),
        world.writes,
        world.processes.len(),
    )
}

fn is_converged(world: &World) -> bool {
    let (set, pods) = (world.set(), world.live_pods());
    let ready =
        pods.iter().filter(|pod| pod["status"]["conditions"][0]["status"] == "True").count();
    let names = Value::from_iter(pods.iter().map(|pod| pod["metadata"]["name"].clone()));
    let status = &set["status"];
    set["spec"]["replicas"] == pods.len()
        && status["replicas"] == pods.len()
        && (!world.slot_names || (status["readyReplicas"] == ready && status["podNames"] == names))
}

fn scale(world: &mut World, replicas: u64) {
    let set = world.set().clone();
    let change = replicas as i64 - set["spec"]["replicas"].as_i64().unwrap();
    write(&mut world.cluster, "patch", "podsets", &set, json!({"spec": {"replicas": replicas}}));
    world.budget.creates += change.max(0);
    world.budget.deletes += (-change).max(0);
}

fn annotate(world: &mut World, resource: &str, object: &Value) {
    let annotations = json!({"note": fastrand::u32(..).to_string()});
    write(
        &mut world.cluster,
        "patch",
        resource,
        object,
        json!({"metadata": {"annotations": annotations}}),
    );
}

pub fn pick<T: Copy, const N: usize>(choices: [T; N]) -> T {
    choices[fastrand::usize(..N)]
}
