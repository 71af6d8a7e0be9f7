//! The controller of a reconciler that was written for another runtime. See [`crate::guest`].

use std::{
    future::ready,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use kube::core::DynamicObject;
use tokio_util::sync::CancellationToken;

use super::{Controller, Handled, crate_of};
use crate::{
    Action, AnyContext, Context, Key, Source,
    engine::ControllerId,
    pass::{Current, Pass, report},
};

type Outcome = BoxFuture<'static, Result<Action, Handled>>;

impl Controller {
    /// `R` is the type of the user's reconciler, whose crate names the program. Once `stopping`, a pass
    /// that has yet to call `reconcile` doesn't.
    pub(crate) fn guest<R>(
        roots: Source<DynamicObject>,
        stopping: CancellationToken,
        reconcile: impl Fn(Key) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        let awaited = Arc::new(OnceLock::new());
        let run = Arc::new(move |pass: Arc<Pass>, cx: Option<AnyContext>| {
            let (reconcile, awaited) = (reconcile(pass.key.clone()), awaited.clone());
            let stopping = stopping.clone();
            async move {
                match stopping.run_until_cancelled(until_fed(&pass, &awaited)).await {
                    Some(()) => Current::scope(pass, cx, reconcile).await,
                    None => Ok(Action::await_change()),
                }
            }
        });
        let in_full = run.clone();
        let in_full =
            move |_, cx: Context<DynamicObject>| in_full(cx.pass.clone(), Some((*cx).clone()));
        let mut controller = Self::with_roots(roots, in_full).timeout(Duration::MAX);
        (controller.origin, controller.limits.is_guest) = (crate_of::<R>(), true);

        // Until it declares something, the runtime has nothing to do to its roots, nor need it decode them.
        let in_full = controller.steps.reconcile;
        controller.steps.reconcile = Box::new(move |pass, is_paused| {
            let is_bare =
                pass.declaration.sources.len() == 1 && pass.declaration.effects.is_empty();
            match is_paused {
                Ok(false) if is_bare => run(pass, None).map(|outcome| Ok(outcome?)).boxed(),
                _ => in_full(pass, is_paused),
            }
        });
        controller.steps.report = |pass, failure| match pass.declaration.writes_status() {
            true => report(
                pass.clone(),
                Context::<DynamicObject>::new(pass).ok().as_deref().cloned(),
                failure,
            )
            .boxed(),
            false => ready(()).boxed(),
        };
        controller
    }
}

/// Waits until the guest's own stores are as current as the engine's. A watcher that is opened after the
/// first pass, as for one request, isn't `awaited`.
async fn until_fed(pass: &Pass, awaited: &OnceLock<Vec<ControllerId>>) {
    let hub = pass.hub();
    let so_far = || hub.with(|engine| Vec::from_iter(engine.relays().map(|(id, ..)| id)));
    while let relays = awaited.get().cloned().unwrap_or_else(so_far)
        && let Some(news) =
            hub.with(|engine| engine.relay_listing(&relays, engine.held.take_of(&pass.key)))
    {
        _ = news.await;
    }
    let relays = awaited.get_or_init(so_far);
    hub.until_relayed(|id, _| relays.contains(&id)).await;
}
