//! Keeping `Reconciled` true to the last pass, when that pass never got as far as its status.

use std::sync::Arc;

use kube::Resource;
use serde_json::{Value, json};

use super::{
    Context, Pass,
    share::{Failure, RECONCILED, Share},
    snapshot::Snapshot,
    status::Guard,
};
use crate::{Error, View, types::error::UNSETTLED};

pub(crate) async fn report<K: View<Of = K> + Resource>(pass: Arc<Pass>, failure: Option<Failure>) {
    let result = match (Context::<K>::new(pass.clone()), failure) {
        (Ok(cx), failure) => cx.report(failure).await,
        (Err(_), Some(failure)) => report_unreadable::<K>(&pass, failure).await,
        (Err(_), None) => Ok(()),
    };
    if let Err(error) = result {
        tracing::debug!(%error, "cannot put the pass's result in the root's status");
    }
}

impl<K: View<Of = K> + Resource> Context<K> {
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
        let share = Share { pass, generation, failure, parts: None, concludes: true };
        match &share.failure {
            None if share.has_failed(&root) => self.amend_status(|root| share.onto(root)).await,
            Some((reason, message))
                if pass.declaration.status_words.any()
                    || *reason == UNSETTLED
                    || (*reason != "InDoubt" && is_meant_for_it::<K>(&share, &root)) =>
            {
                let written = self.amend_status(|root| share.onto(root)).await;
                self.warning(reason, message).await;
                written
            }
            _ => Ok(()),
        }
    }
}

/// Whether a controller that has yet to conclude a pass looks as if it would: its roots are custom
/// resources, with a typed status of that shape which isn't someone else's. A passing doubt
/// isn't worth acting on that guess.
fn is_meant_for_it<K: View>(share: &Share, root: &Snapshot) -> bool {
    let mut trial = root.rest.clone();
    trial["status"] = share.onto(root).status;
    let kept = |trial: &Value| K::deserialize(trial).ok().and_then(|root| Snapshot::of(&root).ok());
    let fits = kept(&trial).is_some_and(|root| {
        root.condition(RECONCILED).is_some() && root.status.get("observedGeneration").is_some()
    });
    // An untyped status would keep anything.
    trial["status"]["\0"] = json!(true);
    let is_typed = kept(&trial).is_none_or(|root| root.status.get("\0").is_none());
    share.pass.declaration.has_custom_roots() && fits && is_typed && share.is_at_home(root)
}

/// No reconciler can run for a root that doesn't decode, so nothing else would say why.
async fn report_unreadable<K: View>(
    pass: &Arc<Pass>,
    (reason, mut message): Failure,
) -> Result<(), Error> {
    if pass.root.terminating {
        message += "; its finalizers can't be run until that is mended";
    }
    pass.event("Warning", reason, &message).await;
    let live = pass.fetch_root().await?;
    let Some(live) = live.filter(|live| K::deserialize(live).is_err()) else { return Ok(()) };
    let (generation, root) = (live["metadata"]["generation"].as_i64(), Snapshot::of(&live)?);
    let share =
        Share { pass, generation, failure: Some((reason, message)), parts: None, concludes: true };
    let amended = share.onto(&root);
    let concludes = pass.declaration.status_words.any() || root.condition(RECONCILED).is_some();
    if concludes && amended.status != root.status {
        let request =
            pass.status_patch(Guard::Version(&root.version), &amended.status, amended.manager);
        pass.wrote_status(&Snapshot::of(&pass.send::<Value>(request).await?)?.version, false);
    }
    Ok(())
}
