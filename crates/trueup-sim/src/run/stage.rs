//! The state of one run.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use trueup::{internals::Probe, rbac::Rules};
use trueup_judge::{Difference, Family, Upheaval};

use super::{
    panics::take_panic,
    plan::{Plan, Progress},
    record::{Broken, Moment, Record, Rest, Role},
    rest::Unrest,
};
use crate::{
    declare::{Check, Claim, Outsides, Test, World},
    model::{Event, Server},
    network::Cluster,
};

thread_local! {
    /// The run that this thread is in.
    pub static CURRENT: RefCell<Weak<Mutex<Stage>>> = const { RefCell::new(Weak::new()) };
}

tokio::task_local! {
    /// The process whose main task this is.
    pub static PROCESS: usize;
}

pub struct Stage {
    pub test: Arc<Test>,
    pub cluster: Cluster,
    pub outsides: Outsides,
    pub progress: Progress,
    pub processes: Vec<Process>,
    /// What the operator may do. With `None`, anything.
    pub rights: Option<Arc<Rules>>,
    /// The resources that it can do without, by API version and plural name.
    pub optional: Vec<(String, String)>,
    /// The operator's reads from before this version have expired.
    pub compacted: u64,
    pub step: usize,
    /// The step has ended, and whatever happens now is the answer to a fault at rest.
    pub is_after_rest: bool,
    /// One of the test's closures is running.
    pub is_acting: bool,
    /// A root is on its way to a new cluster, where no operator runs yet.
    pub is_resettling: bool,
    /// The upheavals of this step, each with what should have come through it.
    pub survivors: Vec<(Upheaval, Family)>,
    is_abandoned: bool,
    pub unrest: Unrest,
    pub losses: Losses,
    pub record: Record,
    /// Says that a check has failed.
    pub stopped: Arc<Notify>,
    /// Says that the stand-ins have something to look at.
    pub changed: Arc<Notify>,
    step_began: Instant,
    /// The last version that has been checked.
    checked: u64,
}

/// What has happened to claims and Secrets since the cluster was last at rest.
#[derive(Default)]
pub struct Losses {
    /// The test has changed one of its own objects, which may be a request to delete something.
    pub may_be_asked: bool,
    /// Those that the operator has deleted since, each with its call.
    pub deleted: BTreeMap<String, String>,
}

pub struct Process {
    /// Into the operator's runtime.
    pub probe: Option<Probe>,
    pub who: Who,
    pub is_dead: bool,
    /// Its requests on the Lease go nowhere until then.
    pub cut_off_until: Option<Instant>,
    pub killed: Arc<Notify>,
}

#[derive(Clone, PartialEq)]
pub enum Who {
    Operator,
    Test,
    Actor(String),
}

impl Stage {
    pub fn new(test: Arc<Test>, server: &Server, plan: Plan) -> Self {
        let (outsides, processes, rights, optional, record, stopped, changed) = Default::default();
        let mut server = server.fork(plan.seed, plan.late_by);
        // Versions come out otherwise too, in case the operator copies one.
        server.store.skip(plan.late_by.as_secs());
        Self {
            test,
            checked: server.store.version(),
            compacted: server.store.compacted,
            cluster: Cluster::new(server),
            progress: Progress::new(plan),
            outsides,
            processes,
            rights,
            optional,
            step: 0,
            is_after_rest: false,
            is_acting: false,
            is_resettling: false,
            survivors: Vec::new(),
            is_abandoned: false,
            unrest: Unrest::after(Instant::now()),
            losses: Losses::default(),
            record,
            stopped,
            changed,
            step_began: Instant::now(),
        }
    }

    pub fn add_process(&mut self, who: Who) -> usize {
        self.processes.push(Process {
            probe: None,
            who,
            is_dead: false,
            cut_off_until: None,
            killed: Arc::default(),
        });
        self.processes.len() - 1
    }

    pub fn is_over(&self) -> bool {
        self.record.broken.is_some() || self.is_abandoned
    }

    pub fn note(&mut self, role: Role, resource: &str, text: String) {
        if !self.is_over() {
            let (seconds, version) =
                (self.step_began.elapsed().as_secs_f64(), self.cluster.server.store.version());
            self.record.trace.push(Moment {
                seconds,
                step: self.step,
                role,
                resource: resource.into(),
                version,
                text,
            });
        }
    }

    /// Ends the run, unless the test skips this check.
    pub fn fail(&mut self, check: Check, what: impl Into<String>) {
        if check.is_optional() && self.progress.plan.is_for_comparison() {
            self.record.unmet.push((self.step, what.into()));
        } else if check == Check::Setup && self.progress.has_hurried() {
            // The test's steps may count on work that was cut short. What came before is still judged.
            self.is_abandoned = true;
            self.stopped.notify_one();
        } else if self.test.checks(check) && !self.is_over() {
            let (step, moments) = (self.step, self.record.trace.len());
            let difference = (check == Check::Quiet).then_some(Difference::NeverQuiet);
            self.record.broken = Some(Broken {
                check,
                step,
                what: vec![what.into()],
                difference,
                moments,
                culprit: None,
            });
            self.stopped.notify_one();
        }
    }

    pub fn check_panics(&mut self) {
        if let Some(panic) = take_panic() {
            self.fail(Check::Panics, panic);
        }
    }

    /// Call it after anything that may have changed the server or an outside service.
    pub fn check_changes(&mut self) {
        self.cluster.publish();
        let store = &self.cluster.server.store;
        let (events, objects) = (store.since(self.checked).to_vec(), store.len());
        self.checked = store.version();
        if events.iter().any(|event| is_compared(event) || is_bookkeeping(event)) {
            self.changed.notify_one();
        }
        for event in events.into_iter().filter(|event| is_compared(event)) {
            if let Err(why) = self.unrest.changed(&event, objects) {
                self.fail(Check::Quiet, why + &self.unsteadiness());
            }
            self.record.changes.push(event);
        }
        for (step, claim) in &self.test.clone().always {
            if step.is_none_or(|step| step == self.step) {
                self.check_claim(Check::Always, claim);
            }
        }
    }

    /// What the runtime has said of a manifest that never settles, to end a sentence with.
    pub fn unsteadiness(&self) -> String {
        let mut events =
            self.cluster.server.store.of("events.events.k8s.io").map(|event| event.object());
        let warning = events.find(|event| event["reason"] == "UnsteadyManifest");
        warning
            .map(|warning| format!(": {}", crate::json::text(&warning["note"])))
            .unwrap_or_default()
    }

    pub fn check_claim(&mut self, check: Check, claim: &Claim) {
        self.check_panics();
        let world = World { store: &self.cluster.server.store, outsides: &self.outsides };
        if !catch_unwind(AssertUnwindSafe(|| (claim.holds)(&world))).unwrap_or(false) {
            let why = take_panic().map_or(String::new(), |panic| format!(": {panic}"));
            self.fail(check, format!("\"{}\" doesn't hold{why}", claim.name));
        }
    }

    pub fn begin_step(&mut self, step: usize) {
        (self.step, self.step_began, self.is_after_rest) = (step, Instant::now(), false);
        // A fault of the last step may not be over yet.
        self.unrest = Unrest::after(self.unrest.until);
    }

    pub fn kill(&mut self, process: usize) {
        self.processes[process].is_dead = true;
        self.processes[process].killed.notify_one();
    }

    pub fn kill_operators(&mut self) {
        for process in 0..self.processes.len() {
            if self.processes[process].who == Who::Operator {
                self.kill(process);
            }
        }
    }

    pub fn record_rest(&mut self) {
        self.losses = Losses::default();
        let store = &self.cluster.server.store;
        let objects =
            store.all().filter(|event| is_compared(event)).map(|event| event.stored.clone());
        let (step, moments) = (self.step, self.record.trace.len());
        self.record.rests.push(Rest {
            step,
            version: store.version(),
            objects: objects.collect(),
            moments,
        });
    }
}

/// Events, Leases and the runtime's own ControllerRevisions come and go with the weather, and CRDs are
/// large and beside the point.
pub fn is_compared(event: &Event) -> bool {
    !["CustomResourceDefinition", "Event", "Lease"].contains(&event.kind.builtin())
        && !is_bookkeeping(event)
}

fn is_bookkeeping(event: &Event) -> bool {
    event.kind.builtin() == "ControllerRevision" && event.stored.name().starts_with("trueup-")
}
