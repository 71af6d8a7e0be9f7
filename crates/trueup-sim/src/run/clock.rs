//! The thread and the clock that a run has to itself.

use std::{
    panic,
    thread::{Builder, Scope, ScopedJoinHandle},
};

use super::blocking::Turns;

/// Unoptimised futures are large.
const STACK: usize = 16 << 20;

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
