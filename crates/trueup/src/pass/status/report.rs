//! Keeping `Reconciled` true to the last pass, when that pass never got as far as its status.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    own::{Failure, OwnStatus, RECONCILED},
    snapshot::Snapshot,
    write::Guard,
};
use crate::{
    Error,
    names::UNCONVERTED,
    pass::{AnyContext, Pass},
    types::error::UNSETTLED,
};

/// How long passes may fail before what the last good one said is no longer vouched for.
const GRACE: Duration = Duration::from_secs(5);

/// Remembered of a key whose passes are failing.
#[derive(Default)]
pub struct Failing {
    since: Option<Instant>,
    has_withdrawn: bool,
    /// The last failure, if one came after its pass had set the status.
    pub late: Option<Failure>,
}

impl Failing {
    /// A pass has vouched for the status, so later failures start afresh.
    pub(super) fn restart(&mut self) {
        (self.since, self.has_withdrawn) = (None, false);
    }

    fn elapsed(&mut self) -> Duration {
        self.since.get_or_insert_with(Instant::now).elapsed()
    }
}

/// With no context, the root doesn't decode.
pub(crate) async fn report(pass: Arc<Pass>, cx: Option<AnyContext>, failure: Option<Failure>) {
    let result = match (cx, failure) {
        (Some(cx), failure) => cx.report(failure).await,
        (None, Some(failure)) => report_unreadable(&pass, failure).await,
        (None, None) => Ok(()),
    };
    if let Err(error) = result {
        tracing::debug!(%error, "cannot put the pass's result in the root's status");
    }
}

impl AnyContext {
    async fn report(&self, failure: Option<Failure>) -> Result<(), Error> {
        // Most controllers that succeed without a status have never written one.
        let (pass, generation) = (&*self.pass, self.root.meta().generation);
        let mut managers = self.root.meta().managed_fields.iter().flatten();
        if failure.is_none()
            && !managers.any(|entry| entry.subresource.as_deref() == Some("status"))
        {
            return Ok(());
        }
        let Some(root) = self.current_snapshot()? else { return Ok(()) };
        let own = OwnStatus { pass, generation, failure, parts: None, concludes: true };
        let Some((reason, message)) = &own.failure else {
            return match own.has_failed(&root) {
                // Nothing else would bring a pass that has succeeded back to say so.
                true => {
                    let cleared = self.amend_status(|root| own.onto(root)).await;
                    cleared.inspect_err(|_| self.wake_after(GRACE))
                }
                false => Ok(()),
            };
        };
        self.warning(reason, message).await;
        if pass.declaration.status_words.any()
            || *reason == UNSETTLED
            || own.is_concluded(&root)
            || (*reason != "InDoubt" && is_meant_for_it(&own, &root))
        {
            self.amend_status(|root| own.onto(root)).await?;
        }
        self.withdraw(&own).await
    }

    /// Makes the controller's True conditions Unknown, once its passes have failed for a while. It
    /// does so once, so that it can't fight another writer who vouches for one.
    async fn withdraw(&self, own: &OwnStatus<'_>) -> Result<(), Error> {
        let (memory, Some(root)) = (&self.pass.memory, self.current_snapshot()?) else {
            return Ok(());
        };
        let (elapsed, has_withdrawn) =
            memory.with(|failing: &mut Failing| (failing.elapsed(), failing.has_withdrawn));
        if has_withdrawn || own.vouched_for(&root).is_empty() {
            return Ok(());
        }
        if let Some(left) = GRACE.checked_sub(elapsed) {
            self.wake_after(left);
            return Ok(());
        }
        self.amend_status(|root| own.withdrawn_from(root)).await?;
        memory.with(|failing: &mut Failing| failing.has_withdrawn = true);
        Ok(())
    }
}

/// Whether a controller that has yet to conclude a pass looks as if it would: its roots are custom
/// resources, with a typed status of that shape which isn't someone else's. A passing doubt
/// isn't worth acting on that guess.
fn is_meant_for_it(own: &OwnStatus, root: &Snapshot) -> bool {
    let mut trial = root.rest.clone();
    trial["status"] = own.onto(root).status;
    let kept = |trial: &Value| own.pass.as_typed(trial);
    let fits = kept(&trial).is_some_and(|root| {
        root.condition(RECONCILED).is_some() && root.status.get("observedGeneration").is_some()
    });
    // An untyped status would keep anything.
    trial["status"]["\0"] = json!(true);
    let is_typed = kept(&trial).is_none_or(|root| root.status.get("\0").is_none());
    own.pass.declaration.has_custom_roots() && fits && is_typed && own.is_at_home(root)
}

/// No reconciler can run for a root that doesn't decode, so nothing else would say why.
async fn report_unreadable(pass: &Arc<Pass>, (reason, mut message): Failure) -> Result<(), Error> {
    if pass.root.terminating {
        message += "; its finalizers can't be run until that is mended";
    }
    let live = pass.fetch_root().await;
    let kept = live
        .iter()
        .flatten()
        .find_map(|live| live["metadata"]["annotations"][UNCONVERTED].as_str());
    if let Some(Value::String(why)) =
        kept.and_then(|kept| Some(serde_json::from_str::<Value>(kept).ok()?["why"].take()))
    {
        message = why;
    }
    pass.event("Warning", reason, &message).await;
    let live = live?;
    let Some(live) = live.filter(|live| pass.as_typed(live).is_none()) else { return Ok(()) };
    let (generation, root) = (live["metadata"]["generation"].as_i64(), Snapshot::new(live.clone()));
    let own = OwnStatus {
        pass,
        generation,
        failure: Some((reason, message)),
        parts: None,
        concludes: true,
    };
    let mut amended = own.onto(&root);
    // No pass can succeed until the root is mended.
    amended.status["conditions"] = own.withdrawn(&root, amended.status["conditions"].take());
    let concludes = pass.declaration.status_words.any() || root.condition(RECONCILED).is_some();
    if !concludes {
        // A pass on another root may soon show that the controller writes a status.
        let delay = pass.memory.with(Failing::elapsed).max(Duration::from_secs(1));
        pass.hub().with(|engine| engine.wake_after(pass.id, delay));
    } else if amended.status["conditions"] != root.status["conditions"] {
        let request =
            pass.status_patch(Guard::Version(&root.version), &amended.status, amended.manager);
        pass.wrote_status(&Snapshot::new(pass.send(request).await?).version, false);
    }
    Ok(())
}
