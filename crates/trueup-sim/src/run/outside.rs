//! A fake of a service outside the cluster.

use std::{
    any::{TypeId, type_name},
    fmt,
    future::pending,
    marker::PhantomData,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{
    record::Role,
    stage::{CURRENT, PROCESS, Stage, Who},
};
use crate::network::carry;

/// A connection to a fake service, such as a cloud, whose state is a `T`.
///
/// Each run starts with `T::default()`, which outlives the operator's restarts. A call suffers what a
/// write to the API server does: it can be lost, lose its reply, land late, or be the operator's last
/// act. [`World::outside`](crate::World::outside) shows the state to a test's checks.
///
/// ```
/// use trueup_sim::{Outside, Unanswered};
///
/// #[derive(Clone, Default)]
/// struct Cloud {
///     buckets: Vec<String>,
/// }
///
/// async fn create_bucket(cloud: &Outside<Cloud>, name: String) -> Result<(), Unanswered> {
///     cloud.call("create a bucket", |cloud| cloud.buckets.push(name)).await
/// }
/// ```
pub struct Outside<T> {
    stage: Weak<Mutex<Stage>>,
    process: usize,
    state: PhantomData<fn() -> T>,
}

/// A call to an [`Outside`] service got no answer. It may have taken effect, or may still.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the service didn't answer")]
#[non_exhaustive]
pub struct Unanswered;

impl<T: Default + Send + 'static> Outside<T> {
    /// Connects the operator, the actor or the [`act`](crate::act) in whose closure it is called.
    ///
    /// # Panics
    ///
    /// Outside a simulation.
    #[track_caller]
    pub fn connect() -> Self {
        let stage = CURRENT.with_borrow(Weak::upgrade);
        let stage = stage.expect("call `Outside::connect` in a closure that is given to `Sim`");
        // A task that was spawned is taken to be the operator's.
        let newest =
            || stage.lock().processes.iter().rposition(|process| process.who == Who::Operator);
        let process = PROCESS.try_get().ok().or_else(newest).unwrap_or(0);
        Self { stage: Arc::downgrade(&stage), process, state: PhantomData }
    }

    /// Runs `handle` on the service's state, and returns what it returns. `what` names the call in
    /// stories, and should be the same for all calls of a sort.
    pub async fn call<R: Send + 'static>(
        &self,
        what: &str,
        handle: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> Result<R, Unanswered> {
        let stage = self.stage.upgrade().ok_or(Unanswered)?;
        let Some((fate, ticket)) =
            stage.lock().launch(self.process, &format!("call {what}"), None, &what)
        else {
            return pending().await;
        };
        let (there, told) = (stage.clone(), format!("calls outside: {what}"));
        let outcome = carry(fate, move || {
            let mut stage = there.lock();
            stage.tell_landing(&ticket, Role::Write, "", told);
            let state =
                stage.outsides.entry(TypeId::of::<T>()).or_insert_with(|| Box::new(T::default()));
            let answer = state.downcast_mut().map(handle);
            stage.follow_landing(&ticket, true);
            answer
        });
        let outcome = outcome.await.map_err(|_| Unanswered);
        if stage.lock().processes[self.process].is_dead { pending().await } else { outcome }
    }
}

impl<T> Clone for Outside<T> {
    fn clone(&self) -> Self {
        Self { stage: self.stage.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Outside<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Outside<{}>", type_name::<T>())
    }
}
