//! The controllers of one manager, which may start and stop while it runs.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet, time::Instant};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Controller, dispatch::dispatch, metrics::Metrics, pass::Runner};
use crate::{ManagerError, pass::Declaration, sync::Registry};

pub(crate) struct Controllers {
    pub registry: Arc<Registry>,
    pub metrics: Metrics,
    /// The program's name, if it has given one.
    pub program: Mutex<Option<String>>,
    /// Why a guest can't run. The manager stops with it.
    pub failure: Mutex<Option<ManagerError>>,
    /// The names that guests have had, each with whether it is on objects.
    pub guests: Mutex<HashMap<String, bool>>,
    /// Says that one is waiting to be launched, or has failed.
    pub added: Notify,
    /// Says that the manager has begun to run.
    pub begun: CancellationToken,
    /// Stops them all, for good.
    pub stopping: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waiting: Vec<Waiting>,
    running: Vec<Arc<Declaration>>,
}

struct Waiting {
    controller: Controller,
    stop: CancellationToken,
    abandon: CancellationToken,
    launched: DropGuard,
    ended: DropGuard,
}

/// A controller that [`Handle::start`](crate::Handle::start) has started. Dropping this leaves it running.
pub struct Running {
    set: Weak<Controllers>,
    pub(crate) stop: CancellationToken,
    /// Cancels its passes.
    pub(crate) abandon: CancellationToken,
    pub(crate) launched: CancellationToken,
    ended: CancellationToken,
}

impl State {
    fn has(&self, name: &str) -> bool {
        self.waiting.iter().any(|it| it.controller.name == name)
            || self.running.iter().any(|it| it.name == name)
    }
}

impl Running {
    /// Starts no more passes, and returns when those that were running have ended with their writes.
    /// They are cancelled after [`Settings::shutdown_timeout`](crate::Settings::shutdown_timeout).
    ///
    /// The controller's name is then free, and the watches that only it used have been told to end.
    /// Its children and finalizers stay, as they do when a process stops.
    pub async fn stop(self) {
        self.stop.cancel();
        if let Some(set) = self.set.upgrade() {
            let is_stopped = |waiting: &mut Waiting| waiting.stop.is_cancelled();
            let unlaunched = Vec::from_iter(set.state.lock().waiting.extract_if(.., is_stopped));
            // A reconciler may own anything, so it is dropped outside the lock.
            drop(unlaunched);
        }
        self.ended.cancelled().await;
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").finish_non_exhaustive()
    }
}

impl Controllers {
    pub fn new(registry: Registry) -> Self {
        let (metrics, program, failure, guests, added, begun, stopping, state) = Default::default();
        Self {
            registry: Arc::new(registry),
            metrics,
            program,
            failure,
            guests,
            added,
            begun,
            stopping,
            state,
        }
    }

    pub fn add(self: &Arc<Self>, controller: Controller) -> Result<Running, ManagerError> {
        controller.check(self.registry.hub.settings().shard_by)?;
        let mut state = self.state.lock();
        if self.stopping.is_cancelled() {
            return Err(ManagerError::Stopped);
        }
        if state.has(&controller.name) {
            return Err(ManagerError::Settings(format!(
                "two controllers are named {:?}: rename one with `Controller::name`",
                controller.name
            )));
        }
        let (stop, [abandon, launched, ended]) =
            (self.stopping.child_token(), <[CancellationToken; 3]>::default());
        state.waiting.push(Waiting {
            controller,
            stop: stop.clone(),
            abandon: abandon.clone(),
            launched: launched.clone().drop_guard(),
            ended: ended.clone().drop_guard(),
        });
        self.added.notify_one();
        Ok(Running { set: Arc::downgrade(self), stop, abandon, launched, ended })
    }

    /// Gives those that wait their stores and a task. No pass starts until someone fills the stores.
    pub fn launch(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        let (hub, mut state) = (&self.registry.hub, self.state.lock());
        let (settings, mut launched) = (hub.settings(), Vec::new());
        for Waiting { controller, stop, abandon, launched: _launched, ended } in
            std::mem::take(&mut state.waiting)
        {
            let sources = Vec::from_iter(controller.sources().cloned());
            let Controller { name, origin, roots, effects, limits, steps, trigger, .. } =
                controller;
            let resolved =
                sources.iter().map(|source| source.resolved(&settings, &roots)).collect();
            let pacing = limits.pacing(&settings);
            let id = hub.with(|engine| engine.add_controller(resolved, pacing, Instant::now()));
            _ = trigger.0.set((Arc::downgrade(hub), id));
            let program = self.program.lock().clone().unwrap_or(origin);
            let declaration =
                Arc::new(Declaration::new(id, &program, name, sources, effects, pacing));
            for other in &state.running {
                other.meet(&declaration);
                declaration.meet(other);
            }
            state.running.push(declaration.clone());
            let runner = Runner {
                registry: self.registry.clone(),
                metrics: self.metrics.add(&declaration),
                declaration,
                steps,
                timeout: limits.timeout(&settings),
                abandon,
            };
            launched.push(self.clone().run(runner, stop, ended));
        }
        // Only now has each met all the others.
        launched.into_iter().for_each(|task| _ = tasks.spawn(task));
    }

    pub fn has(&self, name: &str) -> bool {
        self.state.lock().has(name)
    }

    pub fn running(&self) -> Vec<Arc<Declaration>> {
        self.state.lock().running.clone()
    }

    async fn run(self: Arc<Self>, runner: Runner, stop: CancellationToken, _ended: DropGuard) {
        let declaration = runner.declaration.clone();
        tracing::info!(controller = declaration.name, "the controller is added");
        dispatch(Arc::new(runner), stop).await;
        self.registry.hub.remove_controller(declaration.id);
        self.metrics.remove(&declaration);
        self.state.lock().running.retain(|other| other.id != declaration.id);
        tracing::info!(controller = declaration.name, "the controller has stopped");
    }
}
