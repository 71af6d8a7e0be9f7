//! The controller of a reconciler that was written for another runtime. See [`crate::guest`].

use std::{future::ready, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::core::DynamicObject;

use super::{Controller, Handled, crate_of};
use crate::{
    Action, AnyContext, Context, Key, Source,
    pass::{Current, Pass, report},
};

type Outcome = BoxFuture<'static, Result<Action, Handled>>;

impl Controller {
    /// `R` is the type of the user's reconciler, whose crate names the program.
    pub(crate) fn guest<R>(
        roots: Source<DynamicObject>,
        reconcile: impl Fn(Key) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        let run = Arc::new(move |pass: Arc<Pass>, cx: Option<AnyContext>| {
            let reconcile = reconcile(pass.key.clone());
            async move {
                let hub = pass.hub();
                while let Some(news) =
                    hub.with(|engine| engine.relay_listing(engine.held.take_of(&pass.key)))
                {
                    _ = news.await;
                }
                hub.until_relayed().await;
                Current::scope(pass, cx, reconcile).await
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
