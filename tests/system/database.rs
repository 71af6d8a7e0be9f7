//! The database example on a real server, with only its generated rights.

use kube::CustomResourceExt;
use serde_json::{Value, json};
use trueup_testkit::{ControlPlane, Match, PodState};
use trueup_tests::{Operator, Rig, condition};

use crate::cut_short::{self, EXITS, example};

const KINDS: [&str; 5] = ["Secret", "Service", "PersistentVolumeClaim", "Pod", "Ingress"];

async fn life(rig: Rig, exit: &str) {
    let (_nodes, mut ledgers) = (rig.nodes(PodState::Ready).await, Vec::new());
    for kind in KINDS {
        ledgers.push(rig.ledger(kind).await);
    }
    let controller = || {
        cut_short::controller().timeout(std::time::Duration::from_secs(if exit == "timeout" {
            2
        } else {
            60
        }))
    };
    let rules = trueup::rbac::rules(&[controller()], &rig.settings()).unwrap();
    let config = rig.grant(false, json!(rules.namespaces[&rig.namespace])).await;
    let operator = Operator::start(config, rig.settings(), [controller()]);
    operator.until_ready().await;
    let cut = async |cut| {
        rig.patch("Postgres", "orders", json!({"metadata": cut_short::orders(cut)["metadata"]}))
            .await;
        operator.poke(&rig, "Postgres", "orders").await;
    };
    let until_ready = async || {
        cut(None).await;
        rig.until("Postgres", "orders", |db| condition(db, "Ready")["status"] == "True").await;
    };
    let child_writes = || {
        let is_root = ["postgreses", "events"];
        rig.proxy.count(Match::writes().when(move |write| !is_root.contains(&&*write.resource)))
    };

    rig.create(cut_short::orders(Some((1, exit)))).await;
    for _ in ["while it is made", "once it is whole"] {
        for stop in 1..=example::STOPS {
            cut(Some((stop, exit))).await;
        }
        until_ready().await;
        assert_eq!(child_writes(), 9, "{exit}");
    }
    rig.delete("Pod", "orders-0").await;
    ledgers[3].until(|counts| counts.created == 4).await.unwrap();
    until_ready().await;
    let mut counts = Vec::new();
    for ledger in &ledgers {
        counts.push(ledger.sync().await.map(|counts| (counts.created, counts.deleted)).unwrap());
    }
    assert_eq!(
        (counts, child_writes()),
        (vec![(1, 0), (1, 0), (3, 0), (4, 1), (1, 0)], 10),
        "{exit}"
    );

    rig.delete("Postgres", "orders").await;
    rig.until("Secret", "orders", Value::is_null).await;
    rig.create(cut_short::orders(None)).await;
    until_ready().await;
    assert_eq!(
        ledgers[2].sync().await.map(|counts| (counts.created, counts.deleted)).unwrap(),
        (3, 0)
    );
    assert!(rig.until_event("Reclaimed").await.starts_with("PersistentVolumeClaim "));
}

#[tokio::test]
async fn nothing_that_it_wants_is_deleted_or_rewritten_wherever_a_pass_is_cut_short() {
    let plane = ControlPlane::builder().crds([example::Postgres::crd()]).garbage_collector();
    let plane = std::sync::Arc::new(plane.start().await.unwrap());
    let _volumes = plane.volumes().await.unwrap();
    futures::future::join_all(
        EXITS.map(async |exit| life(Rig::on(plane.clone()).await, exit).await),
    )
    .await;
}
