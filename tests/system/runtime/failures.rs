//! A pass that never gets as far as its status is reported there all the same.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use trueup::{Action, Context, Controller, Error, Lifecycle};
use trueup_testkit::{Fault, Match};
use trueup_tests::{Rig, condition};

use super::{
    Cx, Findings,
    rivals::types,
    root, roots,
    website::{self, Status, Website, add_theirs, website},
};

/// As in the tutorial. A website with no replicas has no status to set.
fn controller() -> Controller {
    let reconcile = async |site: Arc<Website>, cx: Context<Website>| {
        let cleanup = async { Ok::<_, Error>(()) };
        if cx.finalizer("example.com/dns", cleanup).await? == Lifecycle::Terminating {
            return Ok(Action::await_change());
        }
        let data = json!({"replicas": site.spec.replicas.to_string()});
        cx.apply::<ConfigMap>([json!({"metadata": {"name": cx.key().name()}, "data": data})])
            .await?;
        if site.spec.replicas == 0 {
            return Ok(Action::await_change());
        }
        let status = Status { running: site.spec.replicas.into(), ..Status::default() };
        let ready = cx.condition("Ready", true, "Serving", "");
        cx.conclude(Ok(Action::await_change()), status, [ready]).await
    };
    Controller::new(reconcile).applies::<ConfigMap>()
}

async fn until_reconciled(rig: &Rig, status: &str, reason: &str) -> Value {
    rig.until("Website", "web", |site| {
        let reconciled = condition(site, "Reconciled");
        [&reconciled["status"], &reconciled["reason"]] == [status, reason]
            && reconciled["observedGeneration"] == site["metadata"]["generation"]
    })
    .await
}

async fn set_replicas(rig: &Rig, replicas: usize) {
    rig.patch("Website", "web", json!({"spec": {"replicas": replicas}})).await;
}

#[tokio::test]
async fn an_early_failure_of_the_very_first_pass_is_reported_and_then_cleared() {
    for replicas in [0, 1] {
        let rig = website::rig().await;
        let refusal = rig.proxy.inject(Match::patch("configmaps"), Fault::Status(403));
        let operator = rig.run(controller()).await;
        rig.create(website("web", replicas)).await;
        let site = until_reconciled(&rig, "False", "Refused").await;
        assert_eq!(condition(&site, "Reconciled")["message"], rig.until_event("Refused").await);
        operator.until_why("website", "web", |report| report.passes.len() > 3).await;
        assert_eq!(rig.proxy.count(Match::patch("websites/status")), 1);

        refusal.remove();
        let site = until_reconciled(&rig, "True", "Succeeded").await;
        assert_eq!(site["status"]["running"], json!((replicas > 0).then_some(replicas)));
    }
}

#[tokio::test]
async fn an_early_failure_leaves_the_rest_of_the_status_also_after_a_restart() {
    for restarts in [false, true] {
        let rig = website::rig().await;
        let mut operator = rig.run(controller()).await;
        rig.create(website("web", 1)).await;
        until_reconciled(&rig, "True", "Succeeded").await;
        add_theirs(&rig, "web").await;
        let refusal = rig.proxy.inject(Match::patch("configmaps"), Fault::Status(403));
        if restarts {
            operator.stop().await;
            set_replicas(&rig, 2).await;
            operator = rig.run(controller()).await;
        }
        set_replicas(&rig, 2).await;
        let site = until_reconciled(&rig, "False", "Refused").await;
        assert_eq!(types(&site), ["Ready", "Reconciled", "Theirs"]);
        assert_eq!([&site["status"]["running"], &site["status"]["visits"]], [1, 9]);

        refusal.remove();
        let site = until_reconciled(&rig, "True", "Succeeded").await;
        assert_eq!([&site["status"]["running"], &site["status"]["visits"]], [2, 9]);
        operator.stop().await;
    }
}

#[tokio::test]
async fn a_root_that_stops_decoding_says_so_and_says_why_its_finalizer_is_stuck() {
    let rig = website::rig().await;
    let _operator = rig.run(controller()).await;
    rig.create(website("web", 1)).await;
    until_reconciled(&rig, "True", "Succeeded").await;

    set_replicas(&rig, 1000).await;
    let site = until_reconciled(&rig, "False", "Unreadable").await;
    let message = rig.until_event("Unreadable").await;
    assert!(message.starts_with("cannot read Website ") && message.contains("u8"), "{message}");
    assert_eq!(condition(&site, "Reconciled")["message"], message);
    set_replicas(&rig, 2).await;
    until_reconciled(&rig, "True", "Succeeded").await;

    set_replicas(&rig, 1000).await;
    rig.delete("Website", "web").await;
    // The pass for the edit may report first, and knows nothing of the deletion.
    rig.until("Website", "web", |site| {
        let message = condition(site, "Reconciled")["message"].as_str().unwrap();
        message.ends_with("its finalizers can't be run until that is mended")
    })
    .await;
    set_replicas(&rig, 2).await;
    rig.until("Website", "web", Value::is_null).await;
}

#[tokio::test]
async fn a_root_that_never_decoded_gets_an_event_and_a_condition_once_any_pass_has_concluded() {
    let rig = website::rig().await;
    rig.create(website("web", 1000)).await;
    let operator = rig.run(controller()).await;
    assert!(rig.until_event("Unreadable").await.contains("spec.replicas"));
    // Nothing shows yet that this controller writes a status, so it leaves that alone.
    operator.until_why("website", "web", |report| !report.passes.is_empty()).await;
    assert_eq!(rig.get("Website", "web").await["status"], Value::Null);

    rig.create(website("other", 1)).await;
    rig.until_status("Website", "other", json!({"running": 1})).await;
    until_reconciled(&rig, "False", "Unreadable").await;
    set_replicas(&rig, 1).await;
    until_reconciled(&rig, "True", "Succeeded").await;
}

#[tokio::test]
async fn a_new_process_that_only_fails_reports_that_beside_a_controller_that_succeeds() {
    let rig = website::rig().await;
    let counter = Controller::new(async |_, cx: Context<Website>| {
        cx.conclude(Ok(Action::await_change()), json!({"visits": 1}), []).await
    });
    let first = rig.run(counter.name("counter")).await;
    rig.create(website("web", 1)).await;
    until_reconciled(&rig, "True", "Succeeded").await;
    first.stop().await;
    let _refusal = rig.proxy.inject(Match::patch("configmaps"), Fault::Status(403));
    let _operator = rig.run(controller()).await;
    until_reconciled(&rig, "False", "Refused").await;
    rig.until_event("Refused").await;
}

#[tokio::test]
async fn a_failure_shows_on_a_root_with_no_status_and_after_a_status_was_set() {
    let rig = website::rig().await;
    let late = Controller::new(async |_, cx: Context<Website>| {
        _ = cx.conclude(Ok(Action::await_change()), json!({}), []).await?;
        Err::<Action, _>(Error::permanent("Late", "as asked"))
    });
    let plain = Controller::with_roots(roots(), async |_, _: Cx| {
        Err::<Action, _>(std::io::Error::other("no luck"))
    });
    let operator = rig.run_with([late, plain], |_| {}).await;
    rig.create(website("web", 1)).await;
    rig.create(root("root")).await;
    until_reconciled(&rig, "False", "Late").await;
    // The next pass doesn't call it True in between.
    let writes = rig.proxy.count(Match::patch("websites/status"));
    operator.poke(&rig, "Website", "web").await;
    operator.until_idle().await;
    assert_eq!(rig.proxy.count(Match::patch("websites/status")), writes);
    assert_eq!(rig.until_event("Failed").await, "no luck");
}

#[tokio::test]
async fn ready_outlasts_one_error_and_not_many_and_anothers_condition_stays() {
    let is_ready = |site: &Value| condition(site, "Ready")["status"] == "True";
    let case = async |restarts| {
        let rig = website::rig().await;
        let (mut operator, sites) = (rig.run(controller()).await, rig.ledger("Website").await);
        rig.create(website("web", 1)).await;
        until_reconciled(&rig, "True", "Succeeded").await;
        add_theirs(&rig, "web").await;
        let once = rig.proxy.inject(Match::patch("configmaps").first(1), Fault::Status(403));
        set_replicas(&rig, 2).await;
        rig.until_status("Website", "web", json!({"running": 2})).await;
        sites.sync().await.unwrap();
        let states = sites.history().into_iter().map(|entry| json!(*entry.object));
        assert!(
            once.hits() == 1
                && states.skip_while(|site| !is_ready(site)).all(|site| is_ready(&site))
        );

        let refusal = rig.proxy.inject(Match::patch("configmaps"), Fault::Status(403));
        rig.delete("ConfigMap", "web").await;
        if restarts {
            drop(operator);
            operator = rig.run(controller()).await;
        }
        let site = rig.until("Website", "web", |site| !is_ready(site)).await;
        assert_eq!(
            [&condition(&site, "Ready")["status"], &condition(&site, "Theirs")["status"]],
            ["Unknown", "True"]
        );
        refusal.remove();
        rig.until("Website", "web", is_ready).await;
        operator.stop().await;
    };
    tokio::join!(case(false), case(true));
}

#[tokio::test]
async fn a_permanent_error_is_counted_and_waited_on_however_it_is_returned() {
    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Transparent(Error);

    for way in ["plain", "concluded", "anyhow", "transparent"] {
        let rig = website::rig().await;
        let reconcile = move |_, cx: Context<Website>| async move {
            let error = Error::permanent("Hopeless", "as asked");
            Err::<_, Box<dyn std::error::Error + Send + Sync>>(match way {
                "plain" => error.into(),
                "concluded" => return Ok(cx.conclude(Err(error), json!({}), []).await?),
                "anyhow" => anyhow::Error::from(error).into(),
                _ => Transparent(error).into(),
            })
        };
        let operator = rig.run(Controller::new(reconcile)).await;
        rig.create(website("web", 1)).await;
        operator.until_why("website", "web", |report| !report.passes.is_empty()).await;
        operator.poke(&rig, "Website", "web").await;
        let passes = operator.why("website", "web").await.unwrap().passes;
        assert!(
            passes.iter().flat_map(|pass| &pass.causes).all(|cause| cause.reason != "retry"),
            "{passes:?}"
        );
        let (metrics, count) = (operator.scrape().await, passes.len());
        for line in [
            format!(
                r#"controller_runtime_reconcile_total{{controller="website",result="error"}} {count}"#
            ),
            format!(r#"controller_runtime_reconcile_errors_total{{controller="website"}} {count}"#),
            format!(
                r#"controller_runtime_terminal_reconcile_errors_total{{controller="website"}} {count}"#
            ),
            r#"workqueue_retries_total{controller="website",name="website"} 0"#.into(),
            r#"workqueue_depth{controller="website",name="website",priority="-100"} 0"#.into(),
        ] {
            assert!(metrics.lines().any(|found| found == line), "{line}: {metrics}");
        }
    }
}

#[tokio::test]
async fn a_root_is_reconciled_without_managed_fields_that_would_cost_a_hundred_times_their_size() {
    let (rig, findings) = (website::rig().await, Findings::default());
    let noted = findings.clone();
    let _operator = rig
        .run(Controller::new(move |site: Arc<Website>, _: Context<Website>| {
            let entries = site.metadata.managed_fields.iter().flatten();
            noted.note(format!(
                "{:?}",
                Vec::from_iter(entries.map(|entry| json!(entry.fields_v1).to_string().len()))
            ));
            std::future::ready(Ok::<_, Error>(Action::await_change()))
        }))
        .await;
    rig.create(website("web", 1)).await;
    let chain = (0..50).fold(json!({}), |inner, _| json!({"f:a": inner}));
    let entry = |manager: &str, branches: usize| {
        let tree = Value::from_iter(
            (0..branches).map(|number| (format!("f:{manager}{number}"), chain.clone())),
        );
        json!({"manager": manager, "operation": "Update", "apiVersion": "trueup.dev/v1alpha1", "fieldsType": "FieldsV1", "fieldsV1": tree})
    };
    rig.patch(
        "Website",
        "web",
        json!({"metadata": {"managedFields": [entry("a", 1), entry("b", 2000)]}}),
    )
    .await;
    findings.until("[411, 8]").await;
}

#[tokio::test]
async fn managed_fields_that_do_not_decode_keep_no_object_from_being_read() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let deep = (0..130).fold(json!({}), |inner, _| json!({"f:a": inner}));
    for (name, field, value) in
        [("deep", "fieldsV1", deep), ("late", "time", json!("9999-12-31T23:59:59Z"))]
    {
        let mut entry = json!({"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": {"f:data": {}}});
        entry[field] = value;
        rig.create(json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": "b"}}))
            .await;
        let patch = json!({"metadata": {"managedFields": [entry]}}).to_string();
        let said = rig
            .kubectl(&["-n", &rig.namespace, "patch", "cm", name, "--type=merge", "-p", &patch])
            .await;
        assert_eq!(said.0, Some(0), "{said:?}");
    }
    let look =
        |cx: &Cx| Ok(super::names(cx.read::<ConfigMap>().list(trueup::Selector::default())?));
    let _operator =
        rig.run(findings.controller(look).reads(trueup::Source::<ConfigMap>::all())).await;
    rig.create(root("root")).await;
    findings.until(r#"["deep", "late"]"#).await;
}

#[tokio::test]
async fn ready_is_withdrawn_again_after_a_failure_that_vouched_for_it() {
    let rig = website::rig().await;
    let reconcile = async |site: Arc<Website>, cx: Context<Website>| {
        let failed = Err(Error::transient("Down", "as asked"));
        let ready = cx.condition("Ready", true, "Serving", "");
        if site.spec.replicas == 0 { failed } else { cx.conclude(failed, json!({}), [ready]).await }
    };
    let _operator = rig.run(Controller::new(reconcile)).await;
    rig.create(website("web", 1)).await;
    for (replicas, ready) in [(1, "True"), (0, "Unknown")].repeat(2) {
        set_replicas(&rig, replicas).await;
        rig.until("Website", "web", |site| condition(site, "Ready")["status"] == ready).await;
    }
}
