//! Seeing one pass to its end.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::FutureExt;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, field::Empty};

use super::{
    failure::{Handled, PassFailure},
    metrics::PassMetrics,
    steps::Steps,
};
use crate::{
    Action, Error,
    cluster::Writer,
    engine::{Cause, Started},
    pass::{Declaration, Failing, Fights, Pass},
    sync::Registry,
    text::describe,
    types::error::describe_panic,
    why,
};

const LONGEST_RESULT: usize = 1024;

/// All that one controller's passes are run with.
pub struct Runner {
    pub registry: Arc<Registry>,
    pub declaration: Arc<Declaration>,
    pub steps: Steps,
    pub metrics: PassMetrics,
    pub timeout: Duration,
    /// The controller has stopped, and its passes have had their time to finish.
    pub abandon: CancellationToken,
}

impl Runner {
    pub async fn run(self: Arc<Self>, started: Started) {
        let Started { id, root, root_store, causes: merged, waited, sighted, memory, inherited } =
            started;
        let (hub, declaration) = (&self.registry.hub, &self.declaration);
        let Some(cluster) = self.registry.cluster(&root_store.collection.cluster) else {
            // The root has just left, with its cluster.
            hub.with(|engine| engine.finish(id, None, Instant::now()));
            return;
        };
        let (began, wall, key) = (Instant::now(), hub.now(), root.key());
        self.metrics.began(id, began);
        // Describing runs a view's `Serialize`, and nothing may keep the pass from finishing.
        let causes = std::panic::catch_unwind(AssertUnwindSafe(|| why::describe(&merged.kept)));
        let causes = causes.unwrap_or_default();
        let span = tracing::info_span!(
            parent: None,
            "pass",
            controller = declaration.name,
            cluster = cluster.id.member(),
            %key,
            causes = summarize(&causes, merged.omitted),
            outcome = Empty,
            otel.status_code = Empty,
        );
        let writer = Writer::new(id, key.clone(), span.clone(), declaration.write_limit.clone());
        let pass = Arc::new(Pass {
            registry: self.registry.clone(),
            declaration: declaration.clone(),
            cluster,
            id,
            key: key.clone(),
            root,
            root_store,
            memory,
            inherited,
            has_set_status: Default::default(),
            has_told_failure: Default::default(),
            has_revealed: Default::default(),
            unrevealed: Default::default(),
            waits: Default::default(),
            deletions: Default::default(),
            rewrites: Default::default(),
            lost: Default::default(),
            writer: Arc::new(writer),
            client: Default::default(),
        });

        for (place, key) in sighted {
            let Some(cluster) = self.registry.named(&place.cluster) else { continue };
            if let Err(error) =
                Box::pin(cluster.confirm(id, &place, &key)).instrument(span.clone()).await
            {
                tracing::debug!(parent: &span, %error, %key, "cannot confirm a create in doubt");
                break;
            }
        }
        let outcome = self.reconcile(&pass).instrument(span.clone()).await;
        let outcome = hub.with(|engine| {
            engine.close(id);
            outcome.map(|action| engine.with_wake_up(id, action))
        });
        if outcome.as_ref().is_err_and(|fault| !matches!(fault, PassFailure::Error { .. })) {
            pass.writer.cancel();
        }
        pass.writer.drain().await;
        let is_news = outcome.as_ref().err().is_none_or(PassFailure::is_news);
        pass.report_deletions().instrument(span.clone()).await;
        if is_news {
            self.wind_up(&pass, outcome.as_ref().err(), &merged.kept)
                .instrument(span.clone())
                .await;
        }

        let result = match &outcome {
            Ok(action) => action.describe(),
            Err(fault @ PassFailure::Error { .. }) => format!("error: {fault}"),
            Err(fault) => fault.to_string(),
        };
        match outcome {
            Ok(_) => tracing::debug!(parent: &span, result, "the pass succeeded"),
            Err(_) if !is_news => tracing::debug!(parent: &span, result, "the pass was cut short"),
            Err(PassFailure::Error { then: Some(Action::FAILED), .. }) => {
                tracing::warn!(parent: &span, result, "the pass failed: waiting for a change")
            }
            Err(PassFailure::Error { then: Some(then), .. }) => {
                tracing::debug!(parent: &span, result, then = then.describe(), "the pass failed")
            }
            Err(_) => {
                tracing::warn!(parent: &span, result, "the pass failed: retrying with backoff")
            }
        }
        let has_failed = outcome.as_ref().map_or(is_news, |action| action.firm);
        span.record("outcome", &result).record("otel.status_code", has_failed.then_some("error"));
        let action = match &outcome {
            Err(PassFailure::Error { then, .. }) => *then,
            outcome => outcome.as_ref().ok().copied(),
        };
        self.metrics.ended(id, waited, began.elapsed(), action, outcome.as_ref().err());
        let (writes, omitted_writes) = pass.writer.take_log();
        let record = why::Pass {
            started: wall,
            duration_seconds: began.elapsed().as_secs_f64(),
            causes,
            omitted_causes: merged.omitted,
            writes,
            omitted_writes,
            result: result[..result.floor_char_boundary(LONGEST_RESULT)].to_owned(),
        };
        declaration.history.lock().add((pass.cluster.id.name.clone(), key), record);
        if hub.with(|engine| engine.finish(id, action, Instant::now())) {
            tracing::warn!(parent: &span, "the key keeps waking itself, so its passes are being slowed down");
        }
    }

    async fn reconcile(&self, pass: &Arc<Pass>) -> Result<Action, PassFailure> {
        let reconcile = async {
            let result = timeout(self.timeout, self.steps.run(pass.clone()));
            let result = tokio::select! {
                biased;
                () = self.registry.term.fence.expired() => None,
                result = self.abandon.run_until_cancelled(result) => result,
            };
            let result = result.ok_or(PassFailure::Abandoned)?;
            result.map_err(|_| PassFailure::Timeout(self.timeout))?.map_err(|error| {
                let (reason, is_transient) = Error::class_of(&*error).unwrap_or(("Failed", true));
                let then = error.downcast_ref().map(|Handled { then, .. }| *then);
                let then = then.or((!is_transient).then_some(Action::FAILED));
                PassFailure::Error { reason, message: describe(&*error), then }
            })
        };
        match AssertUnwindSafe(reconcile).catch_unwind().await {
            Ok(result) => result,
            Err(panic) => Err(PassFailure::Panic(describe_panic(&*panic))),
        }
    }

    /// Tells the cluster what the reconciler didn't: how the pass ended, and what it does in vain.
    async fn wind_up(&self, pass: &Pass, fault: Option<&PassFailure>, causes: &[Cause]) {
        let wind_up = async {
            let rewrites = std::mem::take(&mut *pass.rewrites.lock());
            for unsteady in rewrites.after_pass(&pass.memory, causes) {
                tracing::warn!(%unsteady, "a manifest never settles");
                pass.epilogue().event("Warning", "UnsteadyManifest", &unsteady.to_string()).await;
            }
            let theirs = Vec::from_iter(causes.iter().filter_map(|cause| match cause {
                Cause::Change { change, own: false } => Some(change.clone()),
                _ => None,
            }));
            let own = pass.hub().with(|engine| engine.own_changes(pass.id));
            if let Some(fight) = Fights::after_pass(&pass.memory, &theirs, &own, Instant::now()) {
                tracing::warn!(%fight, "the key is in a fight");
                pass.hub().with(|engine| engine.rest(pass.id, fight.rest));
                pass.epilogue().event("Warning", "Fighting", &fight.to_string()).await;
            }
            let has_said =
                if fault.is_some() { &pass.has_told_failure } else { &pass.has_set_status };
            if fault.is_none() {
                pass.memory.peek(std::mem::take::<Failing>);
            }
            if !has_said.load(Ordering::Relaxed) {
                let failure = fault.map(|fault| (fault.reason(), fault.to_string()));
                if failure.is_some() {
                    pass.memory.with(|failing: &mut Failing| {
                        let is_late = pass.has_set_status.load(Ordering::Relaxed);
                        failing.late =
                            failure.clone().filter(|_| is_late || failing.late.is_some());
                    });
                }
                (self.steps.report)(pass.epilogue(), failure).await;
            }
        };
        // Both run a view's `Serialize`.
        _ = AssertUnwindSafe(wind_up).catch_unwind().await;
    }
}

/// The first few causes, for the span.
fn summarize(causes: &[why::Cause], omitted: usize) -> String {
    let mut shown: Vec<String> = causes.iter().take(3).map(ToString::to_string).collect();
    let rest = causes.len() - shown.len() + omitted;
    shown.extend((rest > 0).then(|| format!("and {rest} more")));
    shown.join("; ")
}
