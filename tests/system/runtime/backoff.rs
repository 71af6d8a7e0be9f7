//! A failing key's backoff ends when the key asked to run.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use trueup::{Context, Controller, Error};
use trueup_controllers::pod_set::PodSet;
use trueup_tests::Rig;

use crate::pod_set;

#[tokio::test]
async fn an_error_does_not_drop_the_passes_timer_and_the_timer_causes_no_storm() {
    let fail = Controller::new(async |_: Arc<PodSet>, cx: Context<PodSet>| {
        cx.wake_after(Duration::from_millis(1));
        cx.conclude(Err(Error::transient("Told", "told to fail")), json!({}), []).await
    });
    let rig = Rig::new().await;
    let hour = Duration::from_secs(3600);
    let operator = rig.run_with([fail], |settings| settings.max_backoff = hour).await;
    rig.create(pod_set("web", 0)).await;
    // By backoff alone, this many passes take most of an hour.
    operator.until_metric("controller_runtime_reconcile_total", |passes| passes >= 20.0).await;

    let report = operator.why("podset", "web").await.unwrap();
    let [.., before, last] = &report.passes[..] else { panic!("{report:?}") };
    assert!(last.started.duration_since(before.started).as_millis() >= 200, "{report:?}");
}
