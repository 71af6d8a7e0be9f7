//! Hearing that one object may have changed.

use std::{convert::Infallible, pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api,
    api::{DynamicObject, WatchParams},
};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

const WATCH_SECONDS: u32 = 60;

/// Events only wake: what they say is never used, so a lagging or failing watch misleads nobody.
pub async fn on_change(api: Api<DynamicObject>, name: &str, wake: &Notify) -> Infallible {
    // On an old etcd, a watch from 0 that asks for bookmarks is refused.
    let params = WatchParams::default()
        .fields(&trueup::names::field_selector(name))
        .timeout(WATCH_SECONDS)
        .disable_bookmarks();
    loop {
        let watch = async {
            let Ok(events) = api.watch_metadata(&params, "0").await else { return };
            let mut events = pin!(events);
            while let Some(Ok(_)) = events.next().await {
                wake.notify_one();
            }
        };
        _ = timeout(Duration::from_secs(WATCH_SECONDS.into()) * 3 / 2, watch).await;
        sleep(Duration::from_secs(1)).await;
        // No event tells of a deletion between two watches.
        wake.notify_one();
    }
}
