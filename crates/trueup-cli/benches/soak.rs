//! Churn, faults and failovers for a long time. Fails on any surplus child, or on growth.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use trueup_testkit::{Fault, Match, PodState, Process, eventually};
use trueup_tests::{Endpoint, Rig, condition, pod, root};

const KINDS: [&str; 5] = ["PodSet", "MachineSet", "CatalogSource", "App", "PodHealthySet"];
const ROUNDS_PER_FAILOVER: usize = 3;

struct Replica {
    process: Process,
    endpoint: Endpoint,
}

#[tokio::main]
async fn main() {
    let minutes = std::env::var("SOAK_MINUTES")
        .map_or(20, |text| text.parse().expect("SOAK_MINUTES is a number"));
    let (length, rig) = (Duration::from_secs(minutes * 60), Rig::new().await);
    let _nodes = rig.nodes(PodState::Ready).await;
    rig.proxy.delay_events("pods", Duration::from_millis(500));
    let work = || Match::writes().when(|write| write.resource != "leases");
    let faults = [
        (7, Fault::LoseReply),
        (11, Fault::TimeOut),
        (13, Fault::Cut),
        (17, Fault::DelayReply(Duration::from_millis(300))),
    ];
    let _rules = faults.map(|(every, fault)| rig.proxy.inject(work().every(every), fault));

    let (mut replicas, began) = ([Replica::start(&rig), Replica::start(&rig)], Instant::now());
    let (mut samples, mut rounds, mut failovers) = (Vec::new(), 0, 0);
    while began.elapsed() < length {
        rounds += 1;
        let failing_over = began.elapsed() < length / 3;
        let leader = find_leader(&replicas).await;
        let midway = || {
            rig.proxy.expire_watches(["pods", "machines", "podsets"][rounds % 3]);
            rig.proxy.cut_watches("configmaps");
            if failing_over && rounds % ROUNDS_PER_FAILOVER == 0 {
                failovers += 1;
                if failovers % 2 == 0 {
                    replicas[leader].process.kill()
                } else {
                    replicas[leader].process.terminate()
                }
            }
        };
        round(&rig, &format!("round-{rounds}"), midway).await;
        for replica in &mut replicas {
            if replica.process.status().is_some() {
                assert!(failing_over, "a replica ended by itself:\n{}", replica.process.output());
                *replica = Replica::start(&rig);
            }
        }
        if !failing_over {
            samples.push(replicas[leader].sample().await);
        }
    }

    println!(
        "{rounds} rounds, {failovers} failovers, {} writes, no surplus",
        rig.proxy.count(work())
    );
    let quarters: Vec<_> = samples.chunks(samples.len().div_ceil(4)).collect();
    for (position, name) in ["resident MiB", "tasks", "file descriptors"].into_iter().enumerate() {
        let medians: Vec<f64> = quarters
            .iter()
            .map(|quarter| median(quarter.iter().map(|sample| sample[position])))
            .collect();
        println!("{name}, by quarter of the last leader's term: {medians:.1?}");
        // The first quarter is left out, since bounded buffers and the connection pool are still filling.
        assert!(medians[medians.len() - 1] <= medians[1] * 1.1 + 2.0, "{name} grew");
    }
}

/// The life of one root of each kind.
async fn round(rig: &Rig, name: &str, midway: impl FnOnce()) {
    let (pods, machines) = (rig.ledger("Pod").await, rig.ledger("Machine").await);
    let (labels, content) = (
        json!({"round": name}),
        json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": "old"}}),
    );
    let selector = json!({"matchLabels": labels});
    let specs = [
        json!({"replicas": 12, "template": {"metadata": {"labels": labels}}}),
        json!({"replicas": 6, "selector": selector, "template": {"metadata": {"labels": labels}}}),
        json!({"configMap": name, "image": "registry"}),
        json!({"resources": [pod(name, json!({}))]}),
        json!({"selector": selector}),
    ];
    rig.create(content).await;
    for (kind, spec) in KINDS.into_iter().zip(specs) {
        rig.create(root(kind, name, spec)).await;
    }
    pods.until(|counts| counts.created >= 4).await.unwrap();
    midway();
    rig.until_status("PodHealthySet", name, json!({"readyPods": 12})).await;
    rig.until_status("MachineSet", name, json!({"replicas": 6})).await;
    let is_ready = |root: &Value| condition(root, "Ready")["status"] == "True";
    rig.until("App", name, is_ready).await;
    let old = rig.until("CatalogSource", name, is_ready).await;

    rig.scale("PodSet", name, 4).await;
    rig.scale("MachineSet", name, 2).await;
    rig.patch("ConfigMap", name, json!({"data": {"key": "new"}})).await;
    rig.until_status("PodHealthySet", name, json!({"readyPods": 4})).await;
    rig.until_status("MachineSet", name, json!({"replicas": 2})).await;
    rig.until("CatalogSource", name, |new| {
        is_ready(new) && new["status"]["registryPod"] != old["status"]["registryPod"]
    })
    .await;
    assert_eq!(
        (pods.sync().await.unwrap().created, machines.sync().await.unwrap().created),
        (12 + 2 + 1, 6),
        "{name}"
    );

    for kind in KINDS.into_iter().chain(["ConfigMap"]) {
        rig.delete(kind, name).await;
    }
    let children = || async { (rig.names("Pod").await, rig.names("Machine").await) };
    eventually(children, |(pods, machines)| pods.is_empty() && machines.is_empty()).await.unwrap();
}

impl Replica {
    fn start(rig: &Rig) -> Self {
        let (endpoint, mut command) =
            (Endpoint::unused(), Command::new(env!("CARGO_BIN_EXE_trueup")));
        command.env("KUBECONFIG", rig.proxy.kubeconfig()).args([
            "run",
            "--namespace",
            &rig.namespace,
        ]);
        command.args([
            "--leader-elect",
            "--leader-election-namespace",
            &rig.namespace,
            "--health-probe-bind-address=0",
        ]);
        command.arg(format!("--metrics-bind-address={}", endpoint.metrics()));
        Self { process: Process::spawn(&command).unwrap(), endpoint }
    }

    /// Resident MiB, tasks and file descriptors, once no root is left.
    async fn sample(&self) -> [f64; 3] {
        self.endpoint.until_metric("trueup_standing_reads", |reads| reads == 0.0).await;
        let folder = format!("/proc/{}", self.process.id());
        let status = std::fs::read_to_string(format!("{folder}/status")).unwrap();
        let kibibytes: f64 = status
            .split("VmRSS:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap();
        let descriptors = std::fs::read_dir(format!("{folder}/fd")).unwrap().count();
        [kibibytes / 1024.0, self.endpoint.metric("trueup_tasks").await, descriptors as f64]
    }
}

async fn find_leader(replicas: &[Replica; 2]) -> usize {
    let leading = async |replica: &Replica| {
        replica.endpoint.metric("leader_election_master_status").await == 1.0
    };
    let both = || async { [leading(&replicas[0]).await, leading(&replicas[1]).await] };
    eventually(both, |leading| leading[0] != leading[1]).await.unwrap()[1].into()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
