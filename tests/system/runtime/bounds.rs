//! What must stay in bounds whatever comes in: the ports, a scale-up, a pass's journal, and a count.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use trueup::{Progress, Replicas, Selector, Source, View};
use trueup_controllers::pod_set::controller;
use trueup_testkit::{Fault, Match, eventually};
use trueup_tests::Rig;

use super::Puppet;

fn config_map(name: &str) -> Value {
    json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": ""}})
}

#[tokio::test]
async fn each_port_refuses_a_long_header() {
    let rig = Rig::new().await;
    let operator = rig.run(controller()).await;
    for (address, path) in [(operator.metrics(), "/metrics"), (operator.health(), "/healthz")] {
        for (length, status) in [(8 << 10, "HTTP/1.1 200"), (40 << 10, "HTTP/1.1 431")] {
            let request = format!("GET {path} HTTP/1.1\r\nPadding: {}\r\n\r\n", "x".repeat(length));
            let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), [0; 12]);
            stream.write_all(request.as_bytes()).await.unwrap();
            stream.read_exact(&mut reply).await.unwrap();
            assert_eq!(String::from_utf8_lossy(&reply), status);
        }
    }
}

#[tokio::test]
async fn idle_connections_are_bounded_and_keep_no_probe_or_scrape_out() {
    let rig = Rig::new().await;
    let operator = rig.run(controller()).await;
    for (address, path) in [(operator.metrics(), "/metrics"), (operator.health(), "/healthz")] {
        let mut idle = Vec::new();
        for _ in 0..100 {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert_eq!(operator.probe("/healthz").await.unwrap().0, 200);
        assert!(operator.scrape().await.contains("workqueue_depth"));

        let mut answered = 0;
        for mut stream in idle {
            _ = stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).await;
            answered += usize::from(stream.read_exact(&mut [0; 12]).await.is_ok());
        }
        assert!((1..=64).contains(&answered), "{answered}");
    }
}

#[tokio::test]
async fn a_scale_up_copies_its_template_only_for_the_creates_under_way() {
    static COPIES: AtomicUsize = AtomicUsize::new(0);

    #[derive(kube::Resource, Deserialize, Serialize, PartialEq)]
    #[resource(inherit = ConfigMap)]
    struct Counted {
        metadata: ObjectMeta,
    }

    impl Clone for Counted {
        fn clone(&self) -> Self {
            COPIES.fetch_add(1, Ordering::SeqCst);
            Self { metadata: self.metadata.clone() }
        }
    }

    let rig = Rig::new().await;
    let mut puppet =
        Puppet::start(&rig, |controller| controller.reads(Source::<Counted>::all())).await;
    let pass = puppet.pass().await;

    // The batches of 1 to 32 pass, and that of 64 is held.
    let (passed, seen) = (63, AtomicUsize::new(0));
    let is_late = move |_: &_| seen.fetch_add(1, Ordering::SeqCst) >= passed;
    let held = rig.proxy.inject(Match::create("configmaps").when(is_late), Fault::HoldRequest);
    let replicas =
        Replicas::<Counted>::new(passed + 64, Counted { metadata: ObjectMeta::default() });
    let look = async {
        held.until_hits(16).await.unwrap();
        let copies = COPIES.load(Ordering::SeqCst);
        held.remove();
        copies
    };
    let (progress, copies) = tokio::join!(replicas.keep(&pass.cx, |_| ()), look);
    assert_eq!((progress.unwrap(), copies), (Progress::Settled, passed + 16));
}

#[tokio::test]
async fn a_long_pass_does_not_hold_every_version_of_what_it_read() {
    static HELD: AtomicUsize = AtomicUsize::new(0);

    #[derive(Deserialize)]
    struct Wire {
        data: Value,
    }

    #[derive(Deserialize, Serialize, PartialEq)]
    #[serde(from = "Wire")]
    struct Counted {
        data: Value,
    }

    impl From<Wire> for Counted {
        fn from(Wire { data }: Wire) -> Self {
            HELD.fetch_add(1, Ordering::SeqCst);
            Self { data }
        }
    }

    impl Drop for Counted {
        fn drop(&mut self) {
            HELD.fetch_sub(1, Ordering::SeqCst);
        }
    }

    impl View for Counted {
        type Of = ConfigMap;
    }

    let rig = Rig::new().await;
    let names = Vec::from_iter((0..8).map(|n| format!("map-{n}")));
    for name in &names {
        rig.create(config_map(name)).await;
    }
    let mut puppet =
        Puppet::start(&rig, |controller| controller.reads(Source::<Counted>::all())).await;
    let pass = puppet.pass().await;
    let all: Selector = "".parse().unwrap();
    let done = || async {
        let maps = pass.cx.read::<Counted>().list(&all).unwrap();
        maps.iter().filter(|map| map.data["key"] == "199").count()
    };
    assert_eq!(done().await, 0);
    let edit = async |name: &String| {
        for n in 0..200 {
            rig.patch("ConfigMap", name, json!({"data": {"key": n.to_string()}})).await;
        }
    };
    stream::iter(&names).for_each_concurrent(8, edit).await;
    eventually(done, |done| *done == 8).await.unwrap();
    let held = HELD.load(Ordering::SeqCst);
    assert!(held < 1100, "{held}");

    drop(pass);
    drop(puppet.pass().await);
    let report = puppet
        .operator
        .until_why("serviceaccount", "root", |report| report.passes.len() == 2)
        .await;
    assert!(report.passes[1].omitted_causes >= 1600 - 1024, "{report:?}");
}

#[tokio::test]
async fn a_predicate_that_changes_its_mind_gives_no_impossible_count() {
    static HOLDS: AtomicBool = AtomicBool::new(false);
    type Map = trueup::Metadata<ConfigMap>;

    let rig = Rig::new().await;
    for name in ["a", "b", "c"] {
        rig.create(config_map(name)).await;
    }
    let mut puppet = Puppet::start(&rig, |controller| controller.reads(Source::<Map>::all())).await;
    let (pass, all) = (puppet.pass().await, "".parse::<Selector>().unwrap());
    let count = || pass.cx.read::<Map>().count(&all, |_| HOLDS.load(Ordering::SeqCst)).unwrap();
    assert_eq!(count(), 0);
    for (holds, name, expected) in [(true, "a", 2), (false, "b", 0)] {
        HOLDS.store(holds, Ordering::SeqCst);
        pass.cx.delete(&pass.cx.get::<Map>(name).unwrap().unwrap()).await.unwrap();
        assert_eq!(count(), expected);
    }
}
