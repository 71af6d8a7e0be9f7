//! When passes run, and what becomes of those that go wrong.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use serde_json::json;
use trueup::{Action, Context, Controller, Error, Key, Manager, Replicas, Source};
use trueup_controllers::pod_set::PodSet;
use trueup_testkit::{Fault, Match};
use trueup_tests::Rig;

use super::{Puppet, generated_pod};
use crate::pod_set;

#[tokio::test]
async fn a_reconciler_that_adds_one_pod_a_pass_converges_without_the_watch() {
    let rig = Rig::new().await;
    rig.proxy.hold_events("pods");
    let controller = Controller::new(async |set: Arc<PodSet>, cx: Context<PodSet>| {
        if cx.owned::<Pod>()?.len() < set.spec.replicas as usize {
            cx.create_owned(generated_pod()).await?;
        }
        Ok::<_, Error>(Action::await_change())
    });
    let (pods, operator) =
        (rig.ledger("Pod").await, rig.run(controller.reads(Source::<Pod>::all())).await);
    rig.create(pod_set("web", 7)).await;
    operator.until_metric("controller_runtime_reconcile_total", |passes| passes == 8.0).await;
    rig.proxy.release_events("pods");
    operator.until_rest().await;
    assert_eq!((pods.sync().await.unwrap().created, operator.passes().await), (7, 8));
}

#[tokio::test]
async fn a_panic_or_a_hang_stays_with_its_key() {
    let rig = Rig::new().await;
    let controller = Controller::new(async |_, cx: Context<PodSet>| {
        match cx.key().name() {
            "panics" => panic!("on purpose"),
            "hangs" => std::future::pending().await,
            _ => cx.set_status(json!({"replicas": 9})).await?,
        }
        Ok::<_, Error>(Action::await_change())
    });
    let operator =
        rig.run_with([controller], |settings| settings.pass_timeout = Duration::from_secs(1)).await;
    for (name, result) in [("panics", "panicked: on purpose"), ("hangs", "timed out after 1s")] {
        rig.create(pod_set(name, 0)).await;
        let report = operator.until_why("podset", name, |report| report.passes.len() >= 2).await;
        let last = report.passes.last().unwrap();
        assert_eq!((last.result.as_str(), last.causes[0].reason.as_str()), (result, "retry"));
    }
    rig.create(pod_set("works", 0)).await;
    rig.until_status("PodSet", "works", json!({"replicas": 9})).await;
    assert!(
        (2.0..40.0).contains(&operator.metric("controller_runtime_reconcile_panics_total").await)
    );
}

#[tokio::test]
async fn an_error_that_panics_when_shown_stays_with_its_key() {
    #[derive(Debug)]
    struct Shy;

    impl std::error::Error for Shy {}

    impl std::fmt::Display for Shy {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            panic!("on purpose")
        }
    }

    let rig = Rig::new().await;
    let operator = rig.run(Controller::new(async |_, _: Context<PodSet>| Err(Shy))).await;
    rig.create(pod_set("web", 0)).await;
    let report = operator.until_why("podset", "web", |report| report.passes.len() >= 2).await;
    assert_eq!(report.passes[0].result, "panicked: on purpose");
}

#[tokio::test]
async fn writes_that_were_waiting_their_turn_end_with_a_pass_that_panics() {
    let rig = Rig::new().await;
    let held = rig.proxy.inject(Match::create("pods"), Fault::HoldRequest);
    let (rule, first) = (held.clone(), std::sync::Once::new());
    let controller = Controller::new(move |_, cx: Context<PodSet>| {
        let (rule, mut creates) = (rule.clone(), 0);
        first.call_once(|| creates = 40);
        async move {
            tokio::select! {
                biased;
                _ = join_all((0..creates).map(|_| cx.create_owned(generated_pod()))) => {}
                _ = rule.until_hits(16) => panic!("on purpose"),
            }
            Ok::<_, Error>(Action::await_change())
        }
    });
    let operator = rig.run(controller).await;
    rig.create(pod_set("web", 0)).await;
    held.until_hits(16).await.unwrap();
    held.remove();
    operator.until_why("podset", "web", |report| report.passes.len() == 2).await;
    assert_eq!(rig.proxy.count(Match::create("pods")), 16);
}

#[tokio::test]
async fn replicas_that_their_source_cannot_show_are_an_error_and_not_a_flood() {
    let rig = Rig::new().await;
    let pods = Source::<Pod>::all().matching("app=other".parse().unwrap());
    let mut puppet = Puppet::start(&rig, |controller| controller.reads(pods)).await;
    let (pass, replicas) = (puppet.pass().await, Replicas::<Pod>::new(3, generated_pod()));
    for _ in 0..2 {
        let error = replicas.keep(&pass.cx, |_| 0).await.unwrap_err();
        assert!(error.to_string().contains("can't be counted"), "{error}");
    }
    assert_eq!(rig.names("Pod").await.len(), 1);
}

#[tokio::test]
async fn the_next_pass_waits_for_a_write_whose_caller_gave_up_and_a_stale_context_is_refused() {
    let rig = Rig::new().await;
    rig.proxy.hold_events("pods");
    let mut puppet = Puppet::start(&rig, |controller| controller.reads(Source::<Pod>::all())).await;
    let pass = puppet.pass().await;
    let stale = pass.cx.clone();
    assert!(stale.owned::<Pod>().unwrap().is_empty());
    let held = rig.proxy.inject(Match::create("pods"), Fault::HoldReply);
    tokio::select! {
        _ = stale.create_owned(generated_pod()) => panic!("the reply is held"),
        hit = held.until_hits(1) => hit.unwrap(),
    }
    drop(pass);
    rig.poke("ServiceAccount", "root").await;
    trueup_testkit::eventually(
        || async { stale.owned::<Pod>() },
        |read| matches!(read, Err(Error::PassEnded)),
    )
    .await
    .unwrap()
    .unwrap_err();
    assert!(matches!(stale.create_owned(generated_pod()).await, Err(Error::PassEnded)));
    assert!(puppet.passes.is_empty());

    held.remove();
    assert_eq!(puppet.pass().await.cx.owned::<Pod>().unwrap().len(), 1);
}

#[tokio::test]
async fn reading_again_does_not_forgive_the_removal_of_what_the_pass_left_terminating() {
    let rig = Rig::new().await;
    rig.create(
        json!({"kind": "ConfigMap", "metadata": {"name": "a", "finalizers": ["example.com/hold"]}}),
    )
    .await;
    let mut puppet =
        Puppet::start(&rig, |controller| controller.reads(Source::<ConfigMap>::all())).await;
    let pass = puppet.pass().await;
    pass.cx.delete(&pass.cx.get::<ConfigMap>("a").unwrap().unwrap()).await.unwrap();
    rig.patch("ConfigMap", "a", json!({"metadata": {"finalizers": null}})).await;
    trueup_testkit::eventually(
        || async { pass.cx.get::<ConfigMap>("a").unwrap() },
        Option::is_none,
    )
    .await
    .unwrap();
    drop(pass);
    puppet.pass().await;
}

#[tokio::test]
async fn an_edit_that_only_a_status_reply_shows_wakes_the_key() {
    let rig = Rig::new().await;
    rig.create(pod_set("web", 1)).await;
    rig.proxy.hold_events("podsets");
    let held = rig.proxy.inject(Match::patch("podsets/status").first(1), Fault::HoldRequest);
    let _operator = rig.run(trueup_controllers::pod_set::controller()).await;
    held.until_hits(1).await.unwrap();
    rig.scale("PodSet", "web", 3).await;
    held.remove();
    rig.until_status("PodSet", "web", json!({"replicas": 3})).await;
}

#[tokio::test]
async fn a_status_meant_for_a_deleted_root_does_not_land_on_its_successor() {
    let rig = Rig::new().await;
    rig.create(pod_set("web", 2)).await;
    rig.proxy.hold_events("podsets");
    let held = rig.proxy.inject(Match::patch("podsets/status").first(1), Fault::HoldRequest);
    let _operator = rig.run(trueup_controllers::pod_set::controller()).await;
    held.until_hits(1).await.unwrap();
    rig.delete("PodSet", "web").await;
    rig.create(pod_set("web", 0)).await;
    let sets = rig.ledger("PodSet").await;
    held.remove();
    rig.until_status("PodSet", "web", json!({"replicas": 0})).await;
    assert_eq!(sets.sync().await.unwrap().modified, 1);
}

#[tokio::test]
async fn a_trigger_wakes_a_key_and_a_read_that_the_last_pass_dropped_does_not() {
    let rig = Rig::new().await;
    let mut trigger = None;
    let declare = |controller: Controller| {
        trigger = Some(controller.trigger());
        controller.reads(Source::<ConfigMap>::all())
    };
    let mut puppet = Puppet::start(&rig, declare).await;
    puppet.pass().await.cx.get::<ConfigMap>("first").unwrap();
    trigger.unwrap().wake(&Key::namespaced(&rig.namespace, "root"));
    puppet.pass().await.cx.get::<ConfigMap>("second").unwrap();
    puppet.operator.until_idle().await;
    for name in ["first", "second"] {
        rig.create(json!({"kind": "ConfigMap", "metadata": {"name": name}})).await;
    }
    puppet.pass().await;
    let report = puppet
        .operator
        .until_why("serviceaccounts", "root", |report| report.passes.len() == 3)
        .await;
    let causes = report
        .passes
        .iter()
        .flat_map(|pass| &pass.causes)
        .map(|cause| cause.object.clone().unwrap_or(cause.reason.clone()));
    assert_eq!(
        Vec::from_iter(causes),
        ["start-up", "trigger", &format!("ConfigMap {}/second", rig.namespace)]
    );
}

#[tokio::test]
async fn the_history_names_a_secrets_fields_and_holds_none_of_its_values() {
    let rig = Rig::new().await;
    rig.create(
        json!({"kind": "Secret", "metadata": {"name": "db"}, "data": {"password": "b2xkb2xk"}}),
    )
    .await;
    let mut puppet =
        Puppet::start(&rig, |controller| controller.reads(Source::<Secret>::all())).await;
    puppet.pass().await.cx.get::<Secret>("db").unwrap();
    rig.patch("Secret", "db", json!({"data": {"password": "bmV3bmV3"}})).await;
    puppet.pass().await;
    let report = puppet
        .operator
        .until_why("serviceaccount", "root", |report| report.passes.len() == 2)
        .await;
    assert_eq!(report.passes[1].causes[0].fields, ["data.password"]);
    assert_eq!(report.passes[1].causes[0].manager.as_deref(), Some("tester"));
    assert!(
        ["b2xkb2xk", "bmV3bmV3", "oldold", "newnew"]
            .iter()
            .all(|value| !json!(report).to_string().contains(value))
    );
}

#[tokio::test]
async fn contradictory_settings_are_refused_by_name() {
    let rig = Rig::new().await;
    let refusal = async |adjust: fn(&mut trueup::Settings), controllers: usize| {
        let mut settings = rig.settings();
        adjust(&mut settings);
        let manager = Manager::new(rig.proxy.config()).unwrap().settings(settings);
        let manager = (0..controllers).fold(manager, |manager, _| {
            manager.controller(trueup_controllers::pod_set::controller())
        });
        manager.run_until(async {}).await.unwrap_err().to_string()
    };
    assert!(refusal(|settings| settings.concurrency = 0, 1).await.contains("concurrency"));
    assert!(
        refusal(|settings| settings.namespaces = vec!["a/b".into()], 1)
            .await
            .contains(r#""a/b" is not a valid namespace"#)
    );
    assert!(refusal(|_| {}, 2).await.contains(r#"two controllers are named "podset""#));
}
