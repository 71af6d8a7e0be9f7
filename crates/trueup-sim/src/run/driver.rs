//! Going through the steps.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, timeout, timeout_at},
};
use trueup::internals::Probe;
use trueup_judge::Change;

use super::{
    clock::on_virtual_clock,
    operator::replica,
    panics::{keeping_panics, take_panic},
    plan::Plan,
    record::{Record, Role},
    stage::{CURRENT, PROCESS, Stage, Who},
    upheaval::upheave,
};
use crate::{
    declare::{Check, Deed, Fault, Program, Test, program},
    json::{finalizers, is_terminating, text},
    model::{Server, Unmodelled},
    network::{Shared, connect},
    stand_ins,
};

/// A step that isn't over after waiting this many times for a quiet period never will be.
const MOST_WAITS: u32 = 50;
/// The time between the stand-ins' rounds: this, and up to as many milliseconds more.
const ROUND: (Duration, u64) = (Duration::from_millis(20), 100);

/// A test, and the server that each of its runs starts from.
pub struct Prepared {
    pub test: Arc<Test>,
    server: Server,
}

impl Prepared {
    pub fn new(mut test: Test) -> Result<Self, String> {
        let settings = &mut test.settings;
        if settings.cluster_secrets.is_some() {
            return Err(
                "member clusters aren't modelled, so the settings can't have `cluster_secrets`"
                    .into(),
            );
        }
        (settings.metrics_address, settings.health_address) = (None, None);
        if let Some(election) = &mut settings.leader_election {
            election.namespace.get_or_insert("default".into());
        }
        let server = on_virtual_clock(async { test.server() })?;
        Ok(Self { test: test.into(), server })
    }
}

pub fn run(prepared: &Prepared, plan: Plan) -> Record {
    // kube's backoff draws from this, and so may the operator.
    fastrand::seed(plan.seed);
    keeping_panics(|| {
        on_virtual_clock(async {
            let stage =
                Arc::new(Mutex::new(Stage::new(prepared.test.clone(), &prepared.server, plan)));
            CURRENT.set(Arc::downgrade(&stage));
            drive(&stage, &prepared.test).await;
            let mut stage = stage.lock();
            Record {
                struck: std::mem::take(&mut stage.progress.struck),
                ..std::mem::take(&mut stage.record)
            }
        })
    })
}

/// `None` if the run ends early.
async fn drive(stage: &Shared<Stage>, test: &Test) -> Option<()> {
    let mut step = 0;
    while step < test.steps.len() {
        stage.lock().begin_step(step);
        for deed in &test.steps[step].0 {
            play(stage, test, deed).await?;
        }
        stage.lock().check_changes();
        if step == 0 {
            start(stage, test);
        }
        if stage.lock().progress.plan.merged != Some(step + 1) {
            come_to_rest(stage, test).await?;
            if disturb(&mut stage.lock()) {
                come_to_rest(stage, test).await?;
            }
        }
        step = stage.lock().step + 1;
    }
    Some(())
}

fn start(stage: &Shared<Stage>, test: &Test) {
    for (name, actor) in &test.actors {
        launch(stage, Who::Actor(name.clone()), format!("the actor {name}"), actor.clone());
    }
    for _ in 0..=usize::from(test.settings.leader_election.is_some()) {
        tokio::spawn(replica(stage.clone()));
    }
    if let Some(off) = test.switched_off.clone() {
        tokio::spawn(run_stand_ins(stage.clone(), off));
    }
}

/// Starts a program of the test's own, whose error or panic is the test's mistake.
fn launch(stage: &Shared<Stage>, who: Who, name: String, program: Program) -> JoinHandle<()> {
    let process = stage.lock().add_process(who);
    let (client, stage) = (connect(stage, process), stage.clone());
    tokio::spawn(PROCESS.scope(process, async move {
        let ended = AssertUnwindSafe(async { program(client).await }).catch_unwind().await;
        if let Err(why) = ended.unwrap_or_else(|_| Err(take_panic().unwrap_or_default())) {
            stage.lock().fail(Check::Setup, format!("{name} fails: {why}"));
        }
    }))
}

async fn play(stage: &Shared<Stage>, test: &Test, deed: &Deed) -> Option<()> {
    stage.lock().play(deed);
    let act = match deed {
        Deed::Act(_, act) => Some(act.clone()),
        Deed::Upheave(upheaval, root) => {
            let (stage, upheaval, root) = (stage.clone(), *upheaval, root.clone());
            Some(program(move |client| upheave(stage.clone(), client, upheaval, root.clone())))
        }
        Deed::Apply(_) | Deed::Delete(_) => None,
    };
    if let Some(act) = act {
        let stopped = stage.lock().stopped.clone();
        stage.lock().is_acting = true;
        let acting = launch(stage, Who::Test, format!("\"{deed}\""), act);
        let outcome = tokio::select! {
            biased;
            () = stopped.notified() => return None,
            outcome = timeout(test.quiet_period * MOST_WAITS, acting) => outcome,
        };
        let mut stage = stage.lock();
        stage.is_acting = false;
        stage.unrest.lasts(Duration::ZERO);
        if outcome.is_err() {
            stage.fail(Check::Setup, format!("\"{deed}\" never ends"));
        }
    }
    (!stage.lock().is_over()).then_some(())
}

async fn come_to_rest(stage: &Shared<Stage>, test: &Test) -> Option<()> {
    let stopped = stage.lock().stopped.clone();
    for _ in 0..MOST_WAITS {
        let due = stage.lock().unrest.until + test.quiet_period;
        _ = timeout_at(due, stopped.notified()).await;
        let mut stage = stage.lock();
        stage.check_panics();
        if stage.is_over() {
            return None;
        }
        if Instant::now() >= stage.unrest.until + test.quiet_period {
            stage.record_rest();
            check_rest(&mut stage, test);
            return (!stage.is_over()).then_some(());
        }
    }
    let mut stage = stage.lock();
    let last = stage.record.changes.last().map(|event| event.stored.label());
    let unsteadiness = stage.unsteadiness();
    stage.fail(
        Check::Quiet,
        format!(
            "the cluster never rests for {:?}; the last change is to {}{unsteadiness}",
            test.quiet_period,
            last.unwrap_or_default()
        ),
    );
    None
}

fn check_rest(stage: &mut Stage, test: &Test) {
    let step = stage.step;
    let is_recent = |(at, _): &(Instant, _)| at.elapsed() < test.quiet_period * 9 / 10;
    // At the start, the first step may yet bring a CRD.
    let is_due = step > 0 || test.steps.len() == 1;
    if let Some((_, refusal)) = stage.unrest.refused.take().filter(is_recent).filter(|_| is_due) {
        stage.fail(Check::Refusals, refusal);
    }
    if step + 1 == test.steps.len() {
        let is_stuck =
            |object: &&serde_json::Value| is_terminating(object) && !finalizers(object).is_empty();
        let stuck = stage.cluster.server.store.all().filter(|event| is_stuck(&event.object()));
        // An owner that only waits for its dependents is not the one to name.
        let stuck = stuck.min_by_key(|event| {
            finalizers(event.object()).iter().all(|name| !text(name).contains('/'))
        });
        if let Some(event) = stuck.cloned() {
            let names = Vec::from_iter(finalizers(event.object()).iter().map(text)).join(", ");
            stage.fail(
                Check::Finalizers,
                format!("{} was deleted, and is held for good by {names}", event.stored.label()),
            );
        }
        let alive = stage.processes.iter().filter(|process| !process.is_dead);
        let mut leftovers =
            alive.filter_map(|process| process.probe.as_ref()).flat_map(Probe::leftovers);
        if let Some(leftover) = leftovers.next() {
            stage.fail(Check::Leftovers, leftover);
        }
    }
    stage.check_survival();
    for (_, claim) in test.eventually.iter().filter(|(after, _)| *after == step) {
        stage.check_claim(Check::Eventually, claim);
    }
}

/// Returns whether a fault strikes the resting cluster.
fn disturb(stage: &mut Stage) -> bool {
    let possible = [Fault::Restart, Fault::Relist, Fault::Nudge];
    let (_, Some(strike)) = stage.progress.meet(stage.step, "rest", &possible, 8, 1) else {
        return false;
    };
    stage.is_after_rest = true;
    stage.unrest.lasts(Duration::ZERO);
    match strike.fault {
        Fault::Restart => {
            stage.note(Role::Fault, "", "the operator dies at rest".into());
            if stage.progress.plan.is_second_look && has_read_real_clock(&stage.record) {
                std::thread::sleep(Duration::from_secs(1));
            }
            stage.kill_operators();
        }
        Fault::Relist => {
            stage.note(Role::Fault, "", "every watch ends at rest, and can't be resumed".into());
            stage.cluster.server.store.skip(1);
            stage.compacted = stage.cluster.server.store.version();
            stage.cluster.end_watches();
        }
        _ => {
            stage.note(Role::Fault, "", "someone annotates the test's objects at rest".into());
            stage.nudge();
        }
    }
    true
}

/// Whether the operator has written the real time, which hardly moves in a run unless that waits.
fn has_read_real_clock(record: &Record) -> bool {
    let now = jiff::Timestamp::now();
    let signs = [now.strftime("%F").to_string(), (now.as_second() / 1000).to_string()];
    let mut children = record
        .writes
        .iter()
        .filter(|(call, _)| call.subresource.is_empty() && call.resource != "events");
    children.any(|(call, _)| signs.iter().any(|sign| call.body.to_string().contains(sign)))
}

async fn run_stand_ins(stage: Shared<Stage>, off: Vec<stand_ins::StandIn>) {
    let (changed, mut wake) = (stage.lock().changed.clone(), None);
    loop {
        match wake {
            Some(delay) => _ = timeout(delay, changed.notified()).await,
            None => changed.notified().await,
        }
        let delay = {
            let stage = &mut *stage.lock();
            stage.progress.meet(stage.step, "round", &[], 0, ROUND.1).0
        };
        sleep(ROUND.0 + delay).await;

        let mut stage = stage.lock();
        let before = stage.cluster.server.store.version();
        wake =
            stand_ins::round(&mut stage.cluster.server, &off).unwrap_or_else(|Unmodelled(what)| {
                stage.fail(Check::Modelled, format!("the model lacks {what}"));
                None
            });
        let changes = stage.cluster.server.store.since(before).to_vec();
        for event in &changes {
            let verb = match event.stored.change {
                Change::Created => "creates",
                Change::Deleted => "removes",
                _ => "updates",
            };
            stage.note(
                Role::Event,
                &event.kind.plural,
                format!("Kubernetes {verb} {}", event.stored.label()),
            );
        }
        if !changes.is_empty() {
            stage.check_changes();
        }
        // The cluster isn't at rest while a Job waits to be collected.
        wake.inspect(|delay| stage.unrest.lasts(*delay));
    }
}
