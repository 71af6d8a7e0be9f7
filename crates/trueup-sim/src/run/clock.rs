//! The thread and the clock that a run has to itself, and the panics on that thread.

use std::{
    cell::RefCell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
    thread::{Builder, Scope, ScopedJoinHandle},
};

use super::blocking::Turns;

/// Unoptimised futures are large.
const STACK: usize = 16 << 20;

thread_local! {
    /// `None` outside a run. In one, the first panic that hasn't been taken yet.
    static PANIC: RefCell<Option<Option<String>>> = const { RefCell::new(None) };
}

/// Starts a thread for runs. The caller's own may be inside a Tokio runtime already.
pub fn apart<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> impl FnOnce() -> T {
    let thread: ScopedJoinHandle<'scope, T> = Builder::new()
        .stack_size(STACK)
        .spawn_scoped(scope, work)
        .expect("a thread can be started");
    || thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
}

/// Time passes only when every task is waiting, and then at once. There is no IO driver, so whatever
/// opens a socket panics. The tasks end with `work`.
pub fn on_virtual_clock<T>(work: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let turns = Turns::on(builder.enable_time().start_paused(true));
    let runtime = builder.build().expect("it needs no descriptors");
    runtime.block_on(async {
        let _turns = turns;
        work.await
    })
}

/// While `work` runs, panics on this thread are kept for [`take_panic`] and not printed. A hook is the
/// only way to see those that a task or the runtime has caught.
pub fn keeping_panics<T>(work: impl FnOnce() -> T) -> T {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let keep = |kept: &RefCell<Option<Option<String>>>| {
                let (place, message) =
                    (panic.location()?, panic.payload_as_str().unwrap_or("no message"));
                kept.borrow_mut().as_mut()?.get_or_insert(format!("a panic at {place}: {message}"));
                Some(())
            };
            PANIC.try_with(keep).ok().flatten().unwrap_or_else(|| usual(panic));
        }));
    });
    PANIC.set(Some(None));
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    let kept = PANIC.take().flatten();
    outcome.unwrap_or_else(|_| panic!("the simulator failed: {}", kept.unwrap_or_default()))
}

pub fn take_panic() -> Option<String> {
    PANIC.with_borrow_mut(|kept| kept.as_mut()?.take())
}
