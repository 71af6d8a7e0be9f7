//! The panics in a run. A hook is the only way to see those that a task or the runtime has caught.

use std::{
    cell::RefCell,
    panic::{self, AssertUnwindSafe, PanicHookInfo},
    sync::{Arc, Once},
};

use parking_lot::Mutex;

/// The first panic of a run that hasn't been taken yet.
type Slot = Arc<Mutex<Option<String>>>;

thread_local! {
    static SLOT: RefCell<Option<Slot>> = const { RefCell::new(None) };
}

/// While `work` runs, panics on this thread are kept for [`take_panic`], and not printed.
pub fn keeping_panics<T>(work: impl FnOnce() -> T) -> T {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| keep(panic).unwrap_or_else(|| usual(panic))));
    });
    SLOT.set(Some(Slot::default()));
    let (outcome, kept) = (panic::catch_unwind(AssertUnwindSafe(work)), take_panic());
    SLOT.set(None);
    outcome.unwrap_or_else(|_| panic!("the simulator failed: {}", kept.unwrap_or_default()))
}

/// What another thread calls to have its panics kept with this one's.
pub fn sharing_panics() -> impl Fn() + Send + Sync + 'static {
    let slot = SLOT.with_borrow(Clone::clone);
    move || SLOT.set(slot.clone())
}

pub fn take_panic() -> Option<String> {
    SLOT.with_borrow(|slot| slot.as_ref()?.lock().take())
}

fn keep(panic: &PanicHookInfo<'_>) -> Option<()> {
    let slot = SLOT.try_with(|slot| slot.borrow().clone()).ok()??;
    let (place, message) = (panic.location()?, panic.payload_as_str().unwrap_or("no message"));
    slot.lock().get_or_insert(format!("a panic at {place}: {message}"));
    Some(())
}
