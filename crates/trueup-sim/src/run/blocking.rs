//! Running `spawn_blocking`'s work in turn with the tasks, so that it can't race with them.

use std::{sync::Arc, time::Duration};

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Builder;

use super::panics::sharing_panics;

/// Work that takes longer may be waiting for a task, so the tasks go on beside it.
const PATIENCE: Duration = Duration::from_secs(10);

/// Holds blocking work back until every task is waiting, and then the tasks until it is done.
/// Dropping it lets all go, so do that before the runtime.
pub struct Turns(Arc<Gate>);

#[derive(Default)]
struct Gate {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_open: bool,
    threads: usize,
}

impl Turns {
    pub fn on(builder: &mut Builder) -> Self {
        let gate = Arc::new(Gate::default());
        let [named, started, stopped, parked] = [(); 4].map(|()| gate.clone());
        // One thread, which ends when it runs out of work. Its name is asked for as it is spawned.
        builder.max_blocking_threads(1).thread_keep_alive(Duration::ZERO);
        builder.thread_name_fn(move || {
            named.change(|state| state.threads += 1);
            "blocking".into()
        });
        let share_panics = sharing_panics();
        builder.on_thread_start(move || {
            share_panics();
            started.changed.wait_while(&mut started.state.lock(), |state| !state.is_open)
        });
        builder.on_thread_stop(move || stopped.change(|state| state.threads -= 1));
        builder.on_thread_park(move || parked.let_work_run());
        Self(gate)
    }
}

impl Drop for Turns {
    fn drop(&mut self) {
        self.0.change(|state| state.is_open = true);
    }
}

impl Gate {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    fn let_work_run(&self) {
        let mut state = self.state.lock();
        if state.threads > 0 && !state.is_open {
            state.is_open = true;
            self.changed.notify_all();
            state.is_open = self
                .changed
                .wait_while_for(&mut state, |state| state.threads > 0, PATIENCE)
                .timed_out();
        }
    }
}
