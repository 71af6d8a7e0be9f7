//! Controllers that start and stop while the manager runs.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::DynamicObject;
use serde_json::{from_value, json};
use trueup::{
    Action, Context, Controller, Error, Manager, ManagerError, Metadata, Selector, Source,
};
use trueup_testkit::{Fault, Match, eventually};
use trueup_tests::Rig;

use super::{Cx, Findings, Puppet, custom, generated_pod, names, root};

#[tokio::test]
async fn a_kind_that_is_known_only_at_run_time_is_reconciled_applied_created_and_deleted() {
    let rig = Rig::bare().await;
    let operator = rig.run_with([], |_| {}).await;
    let [(fleet_crd, fleets), (ship_crd, ships), (log_crd, logs)] =
        ["Fleet", "Ship", "Log"].map(custom);
    for crd in [fleet_crd, ship_crd, log_crd] {
        rig.install(crd).await;
    }
    let sources = Arc::new((ships.clone(), logs.clone()));
    let reconcile = move |fleet: Arc<DynamicObject>, cx: Context<DynamicObject>| {
        let sources = sources.clone();
        async move {
            let (ships, logs) = &*sources;
            let wanted = fleet.data["ships"].as_array().unwrap();
            cx.apply_to(
                ships,
                wanted.iter().map(|name| json!({"metadata": {"name": name}, "flag": "blue"})),
            )
            .await?;
            match cx.read_from(logs).owned()?.first() {
                Some(log) if wanted.len() < 2 => cx.delete(log).await?,
                None if wanted.len() >= 2 => {
                    let log = json!({"apiVersion": "trueup.dev/v1alpha1", "kind": "Log", "metadata": {"generateName": "log-"}});
                    cx.create_in(logs, from_value(log)?).await?;
                }
                _ => {}
            }
            Ok::<_, Error>(Action::await_change())
        }
    };
    rig.proxy.hold_events("logs");
    let (made, controller) = (rig.ledger("Log").await, Controller::with_roots(fleets, reconcile));
    operator.handle.start(controller.applies_to(ships).reads(logs)).await.unwrap();

    rig.create(json!({"kind": "Fleet", "metadata": {"name": "home"}, "ships": ["a", "b"]})).await;
    made.until(|counts| counts.created == 1).await.unwrap();
    assert_eq!(rig.names("Ship").await, ["a", "b"]);
    rig.patch("Ship", "a", json!({"flag": "red"})).await;
    rig.until("Ship", "a", |ship| ship["flag"] == "blue").await;
    rig.patch("Fleet", "home", json!({"ships": ["b"]})).await;
    assert_eq!(made.until(|counts| counts.deleted == 1).await.unwrap().created, 1);
    assert_eq!(rig.names("Ship").await, ["b"]);
}

#[tokio::test]
async fn a_watch_is_shared_gains_a_view_and_ends_with_its_last_user() {
    let (rig, [first, second, third]) = (Rig::new().await, [(); 3].map(|()| Findings::default()));
    let operator = rig.run_with([], |_| {}).await;
    rig.create(root("root")).await;
    rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": "v1"}})).await;
    let narrow = |findings: &Findings, name| {
        let list = |cx: &Cx| cx.read::<Metadata<ConfigMap>>().list(Selector::default()).map(names);
        findings.controller(list).name(name).reads(Source::<Metadata<ConfigMap>>::all())
    };
    let start = async |controller| operator.handle.start(controller).await.unwrap();
    let one = start(narrow(&first, "one")).await;
    first.until(r#"["a"]"#).await;
    let two = start(narrow(&second, "two")).await;
    second.until(r#"["a"]"#).await;
    assert_eq!(rig.proxy.count(Match::list("configmaps")), 1);

    let data = |cx: &Cx| Ok(format!("{:?}", cx.get::<ConfigMap>("a")?.unwrap().data));
    let three = start(third.controller(data).name("three").reads(Source::<ConfigMap>::all())).await;
    third.until("v1").await;
    assert_eq!(operator.scrape().await.matches("\ntrueup_store_objects").count(), 2);
    assert_eq!([first.all().len(), second.all().len(), third.all().len()], [1, 1, 1]);

    one.stop().await;
    two.stop().await;
    rig.patch("ConfigMap", "a", json!({"data": {"k": "v2"}})).await;
    third.until("v2").await;
    assert_eq!(first.all().len(), 1);
    three.stop().await;
    let metrics = operator.scrape().await;
    assert!(!metrics.contains("controller=") && !metrics.contains("resource="), "{metrics}");

    // Were the old watch still there, this would need no list.
    let lists = rig.proxy.count(Match::list("configmaps"));
    start(narrow(&first, "one")).await;
    eventually(|| async { first.all().len() }, |passes| *passes == 2).await.unwrap();
    assert_eq!(rig.proxy.count(Match::list("configmaps")), lists + 1);
}

#[tokio::test]
async fn a_stop_waits_for_the_writes_of_a_pass_that_it_has_to_cancel() {
    let rig = Rig::new().await;
    let operator =
        rig.run_with([], |settings| settings.shutdown_timeout = Duration::from_millis(50)).await;
    let (controller, mut passes) = Puppet::controller();
    rig.create(root("root")).await;
    let running = operator.handle.start(controller).await.unwrap();
    let mut pass = passes.recv().await.unwrap();
    let held = rig.proxy.inject(Match::create("pods"), Fault::HoldReply);
    let cx = pass.cx.clone();
    let create = tokio::spawn(async move { cx.create_owned(generated_pod()).await });
    held.until_hits(1).await.unwrap();

    let stop = tokio::spawn(running.stop());
    pass._end.closed().await;
    let refused = operator.handle.start(Puppet::controller().0).await.unwrap_err();
    assert!(refused.to_string().contains("two controllers are named"), "{refused}");
    assert!(!stop.is_finished());
    held.remove();
    stop.await.unwrap();
    create.await.unwrap().unwrap();
    operator.handle.start(Puppet::controller().0).await.unwrap();
}

#[tokio::test]
async fn a_store_that_begins_during_a_write_shows_it_when_it_returns() {
    let rig = Rig::new().await;
    let mut writer = Puppet::start(&rig, |controller| controller).await;
    rig.proxy.hold_events("pods");
    let (pass, held) =
        (writer.pass().await, rig.proxy.inject(Match::create("pods"), Fault::HoldRequest));
    let cx = pass.cx.clone();
    let create = tokio::spawn(async move { cx.create_owned(generated_pod()).await });
    held.until_hits(1).await.unwrap();

    let (controller, mut passes) = Puppet::controller();
    writer
        .operator
        .handle
        .start(controller.name("reader").reads(Source::<Pod>::all()))
        .await
        .unwrap();
    let reader = passes.recv().await.unwrap();
    assert_eq!(reader.cx.owned::<Pod>().unwrap().len(), 0);
    held.remove();
    create.await.unwrap().unwrap();
    assert_eq!(reader.cx.owned::<Pod>().unwrap().len(), 1);
}

#[tokio::test]
async fn a_handle_works_before_its_manager_runs_and_says_when_that_has_stopped() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let manager = Manager::new(rig.proxy.config()).unwrap();
    let (handle, named) = (manager.handle(), |name: &'static str| {
        findings.controller(move |_| Ok(name.into())).name(name)
    });
    handle.start(named("stopped")).await.unwrap().stop().await;
    let running = handle.start(named("kept")).await.unwrap();
    let invalid = named("invalid").reads(Source::<Pod>::all().namespaces(["a/b"]));
    assert!(matches!(handle.start(invalid).await, Err(ManagerError::Settings(_))));
    assert!(matches!(
        handle.add_cluster("a b", rig.proxy.config()),
        Err(ManagerError::Settings(_))
    ));

    rig.create(root("root")).await;
    manager.settings(rig.settings()).run_until(findings.until("kept")).await.unwrap();
    assert_eq!(findings.all(), ["kept"]);
    running.stop().await;
    assert!(matches!(handle.start(named("late")).await, Err(ManagerError::Stopped)));
}
