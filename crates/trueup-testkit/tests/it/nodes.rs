use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use trueup_testkit::{Ledger, PodState};

use crate::support::Test;

pub fn states(pods: &[Arc<Pod>]) -> Vec<String> {
    let state = |pod: &Arc<Pod>| {
        let status = &json!(pod)["status"];
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let ready = conditions
            .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        if ready { "Ready" } else { status["phase"].as_str().unwrap() }.to_owned()
    };
    pods.iter().map(state).collect()
}

#[tokio::test]
async fn pods_follow_the_default_unless_the_test_has_set_them() {
    let test = Test::new().await;
    let pods = Ledger::start(test.direct::<Pod>()).await.unwrap();
    let nodes = test.plane.nodes(Some(&test.namespace), PodState::Running).await.unwrap();
    let (a, b) = (test.add_pod("a").await, test.add_pod("b").await);
    pods.until_objects(|pods| states(pods) == ["Running", "Running"]).await.unwrap();

    nodes.set(&a, PodState::Running).await.unwrap();
    nodes.set_default(PodState::Ready);
    pods.until_objects(|pods| states(pods) == ["Running", "Ready"]).await.unwrap();

    nodes.set_default(PodState::Failed);
    test.add_pod("c").await;
    pods.until_objects(|pods| states(pods) == ["Running", "Ready", "Failed"]).await.unwrap();

    nodes.set(&a, PodState::Succeeded).await.unwrap();
    nodes.set(&b, PodState::Running).await.unwrap();
    pods.sync().await.unwrap();
    assert_eq!(states(&pods.objects()), ["Succeeded", "Running", "Failed"]);
}

#[tokio::test]
async fn a_deleted_pod_stays_terminating_while_deletions_are_held() {
    let test = Test::new().await;
    let pods = Ledger::start(test.direct::<Pod>()).await.unwrap();
    let nodes = test.plane.nodes(Some(&test.namespace), PodState::Ready).await.unwrap();
    nodes.hold_deletions();
    nodes.set(&test.add_pod("a").await, PodState::Ready).await.unwrap();
    test.direct::<Pod>().delete("a", &Default::default()).await.unwrap();

    // The nodes have seen the deletion by the time that they have started a later pod.
    test.add_pod("b").await;
    pods.until_objects(|pods| states(pods) == ["Ready", "Ready"]).await.unwrap();
    assert_eq!(pods.sync().await.unwrap().terminating, 1);

    nodes.release_deletions();
    pods.until(|counts| counts.deleted == 1).await.unwrap();
}
