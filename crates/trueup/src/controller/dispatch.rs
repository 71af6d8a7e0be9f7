//! Starting one controller's passes.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::pass::Runner;
use crate::{children::free_stranded, pass::release};

/// Runs passes until `stop`, and then waits for those that are running, and for their writes.
pub async fn dispatch(runner: Arc<Runner>, stop: CancellationToken) {
    let Runner { registry, declaration, .. } = &*runner;
    let (has_work, mut passes) = (registry.hub.work_of(declaration.id), JoinSet::new());
    let sweep = free_stranded(registry.clone(), declaration.clone());
    passes.spawn(stop.clone().run_until_cancelled_owned(sweep).map(drop));
    while !stop.is_cancelled() {
        while passes.try_join_next().is_some() {}
        let (started, departed) = registry.hub.with(|engine| {
            (engine.start(declaration.id, Instant::now()), engine.take_departed(declaration.id))
        });
        for departed in departed {
            let release = release(registry.clone(), declaration.clone(), departed);
            passes.spawn(stop.clone().run_until_cancelled_owned(release).map(drop));
        }
        let deadline = match started {
            Ok(started) => {
                passes.spawn(runner.clone().run(started));
                continue;
            }
            Err(deadline) => deadline,
        };
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            () = has_work.notified() => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
    }
    let drain = async { while passes.join_next().await.is_some() {} };
    // A guest is waited for as long as its own runtime would, unless the manager stops.
    let patience = if declaration.pacing.is_guest {
        Duration::MAX
    } else {
        registry.hub.settings().shutdown_timeout
    };
    if timeout(patience, drain).await.is_err() {
        runner.abandon.cancel();
        while passes.join_next().await.is_some() {}
    }
}
