//! Sharded processes that are killed, frozen and added.

use serde_json::json;
use trueup_testkit::{Process, Proxy, eventually};
use trueup_tests::{Endpoint, Rig, root};

use crate::{finish, operate, trueup};

const SETS: usize = 300;
const PODS: usize = 3;

async fn shard(rig: &Rig, proxy: &Proxy, flags: &[&str]) -> (Process, Endpoint) {
    let lease = [
        ["--namespace", &rig.namespace, "--leader-election-namespace", &rig.namespace],
        ["--leader-elect-lease-duration", "10s", "--leader-elect-renew-deadline", "8s"],
    ];
    let flags = [lease.as_flattened(), &["--leader-elect-retry-period=500ms"], flags].concat();
    operate(proxy.kubeconfig(), &flags).await
}

#[tokio::test]
async fn three_replicas_fill_300_sets_exactly_while_they_are_killed_frozen_and_added() {
    let rig = Rig::new().await;
    let pods = rig.ledger("Pod").await;
    let start = || shard(&rig, &rig.proxy, &["--shard-by=root", "--controllers=podset"]);
    let ((mut killed, _), (mut frozen, _), (_steady, last)) =
        (start().await, start().await, start().await);
    last.until_metric("trueup_shard_buckets", |held| held == 341.0).await;

    let create = async {
        for n in 0..SETS {
            rig.create(root("PodSet", &format!("set-{n}"), json!({"replicas": PODS}))).await;
        }
    };
    let disturb = async {
        pods.until(|counts| counts.created >= 100).await.unwrap();
        killed.kill();
        let first = start().await;
        pods.until(|counts| counts.created >= 250).await.unwrap();
        frozen.freeze();
        (first, start().await)
    };
    let ((), _added) = tokio::join!(create, disturb);
    pods.until(|counts| counts.created >= SETS * PODS).await.unwrap();
    let is_full = |set: &serde_json::Value| set["status"]["replicas"] == PODS;
    let full = || async { rig.list("PodSet").await.iter().filter(|set| is_full(set)).count() };
    eventually(full, |full| *full == SETS).await.unwrap();

    frozen.thaw();
    let has_rejoined = |output: &String| output.matches("joined the shards").count() >= 2;
    eventually(|| async { frozen.output() }, has_rejoined).await.unwrap();
    let counts = pods.sync().await.unwrap();
    assert_eq!((counts.created, counts.deleted), (SETS * PODS, 0));
}

#[tokio::test]
async fn all_five_controllers_run_under_either_scheme() {
    for by in ["--shard-by=root", "--shard-by=namespace"] {
        let rig = Rig::new().await;
        let _shards = (shard(&rig, &rig.proxy, &[by]).await, shard(&rig, &rig.proxy, &[by]).await);
        let selector = json!({"matchLabels": {"role": "machine"}});
        let template =
            json!({"metadata": {"labels": {"role": "machine"}}, "spec": {"providerSpec": {}}});
        let child = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "child"}});
        rig.create(
            json!({"kind": "ConfigMap", "metadata": {"name": "content"}, "data": {"a": "b"}}),
        )
        .await;
        let roots = [
            ("PodSet", json!({"replicas": 2}), "/status/podNames/1"),
            ("PodHealthySet", json!({"selector": selector}), "/status/totalPods"),
            (
                "MachineSet",
                json!({"replicas": 1, "selector": selector, "template": template}),
                "/status/replicas",
            ),
            (
                "CatalogSource",
                json!({"configMap": "content", "image": "registry"}),
                "/status/registryPod",
            ),
            ("App", json!({"resources": [child]}), "/status/conditions"),
        ];
        for (kind, spec, _) in &roots {
            rig.create(root(kind, &kind.to_lowercase(), spec.clone())).await;
        }
        for (kind, _, field) in roots {
            let root =
                rig.until(kind, &kind.to_lowercase(), |root| root.pointer(field).is_some()).await;
            assert!(!root["status"].to_string().contains("a shard has only part"), "{root}");
        }
        assert_eq!(rig.names("Machine").await.len(), 1);
        rig.until("ConfigMap", "child", |child| child.is_object()).await;
    }
}

#[tokio::test]
async fn the_manifests_differ_by_the_switch_alone_so_an_update_takes_no_right_away() {
    let manifests =
        async |args: &[&str]| finish(&trueup("none", &[&["manifests"], args].concat())).await.1;
    let (plain, sharded) = (manifests(&[]).await, manifests(&["--shard-by", "namespace"]).await);
    let added =
        Vec::from_iter(sharded.lines().filter(|line| line.contains("shard-by")).map(str::trim));
    assert_eq!(added.len(), 1, "{sharded}");
    assert!(added[0].contains("--shard-by=namespace"));
    assert!(sharded.lines().filter(|line| !line.contains("shard-by")).eq(plain.lines()));
}

#[tokio::test]
async fn flags_that_contradict_sharding_are_refused() {
    for (flag, complaint) in
        [("--warm-standby", "cannot be used with"), ("--leader-elect=false", "need the Lease")]
    {
        let (code, output) = finish(&trueup("none", &["run", "--shard-by=root", flag])).await;
        assert!(code != Some(0) && output.contains(complaint), "{output}");
    }
}
