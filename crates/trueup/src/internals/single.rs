//! Letting a controller make one pass and no other.

use std::sync::{Arc, atomic::Ordering};

use futures::FutureExt;
use parking_lot::Mutex;

use crate::{Action, Controller, Error, Key, pass::Pass, text::describe, types::error::LISTING};

impl Action {
    /// As `trueup why` has it.
    #[doc(hidden)]
    pub fn in_words(self) -> String {
        self.describe()
    }
}

impl Controller {
    /// Runs the first pass over `key`, tells `ended` how that went, and makes every other pass do
    /// nothing. `None` if its roots are of another kind.
    #[doc(hidden)]
    pub fn for_one_pass(
        mut self,
        api_version: &str,
        kind: &str,
        key: Key,
        ended: impl FnOnce(Result<Action, String>) + Send + 'static,
    ) -> Option<Self> {
        let roots = &self.roots.resource;
        if roots.api_version != api_version || roots.kind != kind {
            return None;
        }
        let (reconcile, ended) = (self.steps.reconcile, Arc::new(Mutex::new(Some(ended))));
        self.steps.reconcile = Box::new(move |pass: Arc<Pass>, is_paused| {
            let Some(tell) = ended.lock().take_if(|_| pass.key == key) else {
                // This keeps the epilogue from reporting on the pass.
                pass.has_set_status.store(true, Ordering::Relaxed);
                return std::future::ready(Ok(Action::await_change())).boxed();
            };
            let (running, ended) = (reconcile(pass.clone(), is_paused), ended.clone());
            let watched = async move {
                let outcome = running.await;
                match &outcome {
                    Ok(action) => {
                        tell(Ok(pass.hub().with(|engine| engine.with_wake_up(pass.id, *action))))
                    }
                    // A source wasn't listed yet, so the pass is to be made again.
                    Err(error) if Error::class_of(&**error) == Some((LISTING, true)) => {
                        *ended.lock() = Some(tell);
                    }
                    Err(error) => tell(Err(describe(&**error))),
                }
                outcome
            };
            watched.boxed()
        });
        Some(self)
    }
}
