//! Writing a part of the status.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::{Barrier, mpsc};
use trueup::{Action, Context, Controller, Error};
use trueup_tests::condition;

use super::website::{self, Website, add_theirs, website};
use crate::writes;

#[tokio::test]
async fn a_part_lands_in_mid_pass_beside_other_writers() {
    let (rig, gate) = (website::rig().await, Arc::new(Barrier::new(2)));
    let held = gate.clone();
    let controller = Controller::new(move |_: Arc<Website>, cx: Context<Website>| {
        let gate = held.clone();
        async move {
            let step = |holds: bool| [cx.condition("Migrated", holds, "Step", "")];
            cx.merge_status(json!({"running": 1, "certificates": 2}), step(false)).await?;
            gate.wait().await;
            cx.merge_status(json!({"certificates": null}), step(true)).await?;
            cx.merge_status(json!({"running": 1}), step(true)).await?;
            gate.wait().await;
            // The other writer's edit has woken the key, and its next pass would undo these steps.
            std::future::pending::<Result<Action, Error>>().await
        }
    });
    let _operator = rig.run(controller).await;
    rig.create(website("blog", 1)).await;
    let site = rig.until("Website", "blog", |site| site["status"]["certificates"] == 2).await;
    assert_eq!(condition(&site, "Migrated")["status"], "False");

    rig.proxy.hold_events("websites");
    add_theirs(&rig, "blog").await;
    gate.wait().await;
    gate.wait().await;
    let site = rig.get("Website", "blog").await;
    assert_eq!(condition(&site, "Migrated")["status"], "True");
    let status = &site["status"];
    assert_eq!(
        json!([status["running"], status["visits"], status["certificates"]]),
        json!([1, 9, null])
    );
    assert_eq!(condition(&site, "Theirs")["status"], "True");
}

#[tokio::test]
async fn a_part_wakes_nobody_and_outlasts_conclude_and_an_equal_one_is_not_written() {
    let rig = website::rig().await;
    let controller = Controller::new(async |site: Arc<Website>, cx: Context<Website>| {
        if site.spec.replicas == 1 {
            cx.merge_status(json!({"running": 7}), [cx.condition("Migrated", true, "Done", "")])
                .await?;
        }
        cx.conclude(Ok(Action::await_change()), json!({}), [cx.condition("Ready", true, "Up", "")])
            .await
    });
    let operator = rig.run(controller).await;
    rig.create(website("blog", 1)).await;
    rig.until("Website", "blog", |site| condition(site, "Ready")["status"] == "True").await;
    operator.until_rest().await;
    assert_eq!((operator.passes().await, writes(&rig)), (1, 2));
    operator.poke(&rig, "Website", "blog").await;
    assert_eq!(writes(&rig), 2);

    rig.patch("Website", "blog", json!({"spec": {"replicas": 2}})).await;
    let site = rig.until_status("Website", "blog", json!({"observedGeneration": 2})).await;
    assert_eq!(
        json!([site["status"]["running"], condition(&site, "Migrated")["status"]]),
        json!([7, "True"])
    );
}

#[tokio::test]
async fn a_part_never_lands_on_a_successor() {
    let (rig, (passes, mut begun)) = (website::rig().await, mpsc::unbounded_channel());
    let controller = Controller::new(move |_: Arc<Website>, cx: Context<Website>| {
        _ = passes.send(cx);
        std::future::pending::<Result<Action, Error>>()
    });
    let _operator = rig.run(controller).await;
    rig.create(website("blog", 1)).await;
    let cx = begun.recv().await.unwrap();
    rig.proxy.hold_events("websites");
    rig.delete("Website", "blog").await;
    rig.create(website("blog", 1)).await;
    cx.merge_status(json!({"running": 1}), []).await.unwrap();
    assert_eq!(rig.get("Website", "blog").await["status"], Value::Null);
}
