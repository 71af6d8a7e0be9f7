//! A set's backoff ends with its cause.

use std::time::Duration;

use serde_json::json;
use trueup::why::{Pass, Report};
use trueup_controllers::pod_set::controller;
use trueup_testkit::{Match, PodState};
use trueup_tests::{Rig, condition};

use crate::pod_set;

fn creates(pass: &Pass) -> usize {
    pass.writes.iter().filter(|write| write.starts_with("create pods")).count()
}

/// Whether the latest pass has asked for a pause of several seconds.
fn is_holding_back(report: &Report) -> bool {
    let pause = report.passes.last().and_then(|pass| pass.result.strip_prefix("requeue after "));
    pause
        .and_then(|pause| pause.strip_suffix('s')?.parse::<f64>().ok())
        .is_some_and(|pause| pause > 5.0)
}

#[tokio::test]
async fn a_corrected_template_is_used_in_the_pass_that_sees_it_also_after_a_restart() {
    let check = async |restarts: bool| {
        let rig = Rig::new().await;
        let (nodes, mut operator) =
            (rig.nodes(PodState::Failed).await, rig.run(controller()).await);
        rig.create(pod_set("web", 5)).await;
        operator.until_why("podset", "web", is_holding_back).await;
        let containers = json!([{"name": "main", "image": "mended"}]);
        let mend = || {
            rig.patch(
                "PodSet",
                "web",
                json!({"spec": {"template": {"spec": {"containers": containers}}}}),
            )
        };
        nodes.set_default(PodState::Ready);
        if restarts {
            operator.stop().await;
            mend().await;
            operator = rig.run(controller()).await;
        } else {
            mend().await;
        }

        let sees_it = |pass: &&Pass| {
            let mut fields = pass.causes.iter().flat_map(|cause| &cause.fields);
            restarts || fields.any(|field| field.starts_with("spec.template"))
        };
        let report = operator
            .until_why("podset", "web", |report| report.passes.iter().any(|pass| sees_it(&pass)))
            .await;
        // One try after a pause would be a single pod.
        assert!(creates(report.passes.iter().find(sees_it).unwrap()) > 1, "{report:?}");
        rig.until_status("PodSet", "web", json!({"readyReplicas": 5})).await;
    };
    tokio::join!(check(false), check(true));
}

#[tokio::test]
async fn a_full_quota_is_asked_at_a_steady_pace_so_room_is_found_with_no_nudge() {
    let rig = Rig::new().await;
    rig.limit_pods(1, 1).await;
    let hour = Duration::from_secs(3600);
    let operator = rig.run_with([controller()], |settings| settings.max_backoff = hour).await;
    rig.create(pod_set("web", 1)).await;
    // A pause that kept doubling would take two minutes over these.
    rig.proxy.until_forwarded(Match::create("pods"), 10).await.unwrap();
    let tries = rig.proxy.requests(Match::create("pods"));
    let pauses = Vec::from_iter(tries.windows(2).map(|pair| pair[1].at - pair[0].at));
    assert!(pauses[4..].iter().all(|pause| *pause >= Duration::from_secs(2)), "{pauses:?}");

    rig.set_status("ResourceQuota", "pods", json!({"used": {"pods": "0"}})).await;
    let set = rig.until_status("PodSet", "web", json!({"replicas": 1})).await;
    assert_eq!(condition(&set, "Reconciled")["status"], "True");
    operator.until_idle().await;
    let report = operator.why("podset", "web").await.unwrap();
    let last = report.passes.iter().rfind(|pass| creates(pass) > 0).unwrap();
    assert_eq!(Vec::from_iter(last.causes.iter().map(ToString::to_string)), ["retry"]);
}
