//! The ReplicaSet controller under `examples/`, judged by Kubernetes' Deployment controller and kubectl.

use std::{collections::HashMap, time::Duration};

use kube::{
    ResourceExt,
    api::{DeleteParams, DynamicObject},
};
use serde_json::{Value, json};
use trueup_testkit::{Change, ControlPlane, Entry, Fault, Match, PodState};
use trueup_tests::{Operator, Rig, condition, pod};

#[expect(dead_code, reason = "the test is the program's main")]
#[path = "../../examples/replica_set.rs"]
mod example;

fn deployment() -> Value {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod("", json!({}))["spec"]});
    let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    let spec = json!({"replicas": 3, "selector": {"matchLabels": labels}, "strategy": strategy, "template": template});
    json!({"kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
}

/// The most pods that the sets wanted between them. No set ever got a pod beyond what it wanted then.
///
/// `maxSurge` doesn't bound the pods that exist: the Deployment controller grows the new set as soon
/// as it has shrunk the old one's spec, so a create can overtake the delete that makes room for it.
fn most_wanted(mut history: Vec<Entry<DynamicObject>>) -> i64 {
    history.sort_by_key(|entry| entry.object.resource_version().unwrap().parse::<u64>().unwrap());
    let (mut wanted, mut held, mut most) = (HashMap::new(), HashMap::new(), 0);
    for Entry { change, object, .. } in history {
        if let Some(replicas) = object.data["spec"]["replicas"].as_i64() {
            wanted.insert(object.name_any(), replicas);
            most = most.max(wanted.values().sum());
        } else if change == Change::Deleted || object.metadata.deletion_timestamp.is_some() {
            held.remove(&object.name_any());
        } else if change == Change::Created {
            let set = &object.owner_references()[0].name;
            held.insert(object.name_any(), set.clone());
            let count = held.values().filter(|owner| *owner == set).count() as i64;
            assert!(count <= wanted[set], "{set} got pod {count} of {}", wanted[set]);
        }
    }
    most
}

#[tokio::test]
async fn deployments_roll_out_roll_back_scale_adopt_and_cascade_with_no_surplus() {
    let plane = ControlPlane::builder().garbage_collector().controllers(["deployment"]);
    let rig = Rig::on(plane.start().await.unwrap()).await;
    let (_nodes, pods) = (rig.nodes(PodState::Ready).await, rig.ledger("Pod").await);
    let sets = rig.ledger("ReplicaSet").await;
    rig.proxy.delay_events("pods", Duration::from_millis(400));
    let lost = rig.proxy.inject(Match::writes().every(3), Fault::LoseReply);
    let rules = trueup::rbac::rules(&[example::controller()], &rig.settings()).unwrap();
    let config = rig.grant(false, json!(rules.namespaces[&rig.namespace])).await;
    let _operator = Operator::start(config, rig.settings(), [example::controller()]);

    let kubectl = async |line: &str| {
        let args = Vec::from_iter(["-n", &rig.namespace].into_iter().chain(line.split(' ')));
        let (code, output) = rig.kubectl(&args).await;
        assert_eq!(code, Some(0), "{line}: {output}");
    };
    let rolled_out = async |live: usize, image: &str| {
        kubectl("rollout status deployment/web").await;
        let all = pods.until_objects(|pods| pods.len() == live).await.unwrap();
        assert!(all.iter().all(|pod| pod.data["spec"]["containers"][0]["image"] == image));
        pods.sync().await.unwrap().created
    };
    rig.create(deployment()).await;
    assert_eq!(rolled_out(3, "busybox").await, 3);
    kubectl("set image deployment/web main=nginx").await;
    assert_eq!(rolled_out(3, "nginx").await, 6);
    kubectl("rollout undo deployment/web").await;
    assert_eq!(rolled_out(3, "busybox").await, 9);
    sets.sync().await.unwrap();
    assert_eq!(most_wanted([sets.history(), pods.history()].concat()), 3 + 1);

    // Only a timer makes these pods available.
    kubectl(r#"patch deployment/web -p {"spec":{"minReadySeconds":2}}"#).await;
    kubectl("scale deployment/web --replicas=12").await;
    assert_eq!(rolled_out(12, "busybox").await, 18);
    kubectl("scale deployment/web --replicas=3").await;
    assert_eq!(rolled_out(3, "busybox").await, 18);

    kubectl("delete deployment/web --cascade=orphan").await;
    kubectl("delete replicasets --all --cascade=orphan").await;
    rig.create(deployment()).await;
    assert_eq!(rolled_out(3, "busybox").await, 18);

    let released = rig.names("Pod").await.remove(0);
    kubectl(&format!("label pod/{released} app-")).await;
    rig.until("Pod", &released, |pod| pod["metadata"]["ownerReferences"].is_null()).await;
    assert_eq!(rolled_out(4, "busybox").await, 19);

    rig.limit_pods(4, 4).await;
    kubectl("scale deployment/web --replicas=4").await;
    rig.until("Deployment", "web", |web| {
        condition(web, "ReplicaFailure")["message"].to_string().contains("quota")
    })
    .await;

    rig.delete_with("Deployment", "web", DeleteParams::foreground()).await;
    rig.until("Deployment", "web", Value::is_null).await;
    assert_eq!((rig.names("Pod").await, pods.sync().await.unwrap().created), (vec![released], 19));
    assert!(lost.hits() > 10);
}
