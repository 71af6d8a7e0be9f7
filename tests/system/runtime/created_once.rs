//! Children that are created exactly once.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::{ResourceExt, api::DeleteParams};
use serde_json::{Value, json};
use trueup::{Action, Controller, Error, Source};
use trueup_testkit::{Fault, Match, eventually};
use trueup_tests::Rig;

use super::{Cx, Findings, root, roots};

fn controller(findings: &Findings) -> Controller {
    let findings = findings.clone();
    let reconcile = move |_: Arc<ServiceAccount>, cx: Cx| {
        let findings = findings.clone();
        async move {
            let job = cx.create_once::<ConfigMap>(json!({"metadata": {"name": "job"}})).await?;
            findings.note(job.map_or("gone".into(), |job| json!(job.data).to_string()));
            Ok::<_, Error>(Action::await_change())
        }
    };
    Controller::with_roots(roots(), reconcile).owns(Source::<ConfigMap>::all())
}

#[tokio::test]
async fn a_child_that_ends_and_is_collected_during_a_crash_is_seen_to_end_and_never_made_again() {
    // The root's finalizer, the child, and the root's record.
    let case = async |(write, fault)| {
        let (rig, findings) = (Rig::new().await, Findings::default());
        let jobs = rig.ledger("ConfigMap").await;
        let rule = rig
            .proxy
            .inject(Match::writes().when(|write| write.resource != "events").nth(write), fault);
        let operator = rig.run(controller(&findings)).await;
        rig.create(root("root")).await;
        rule.until_hits(1).await.unwrap();
        drop(operator);

        let early = match rig.get("ConfigMap", "job").await {
            Value::Null => Some(rig.run(controller(&findings)).await),
            _ => None,
        };
        rig.until("ConfigMap", "job", Value::is_object).await;
        drop(early);
        rig.patch("ConfigMap", "job", json!({"data": {"result": "done"}})).await;
        rig.delete("ConfigMap", "job").await;

        let operator = rig.run(controller(&findings)).await;
        rig.until_gone("ConfigMap", "job").await;
        operator.stop().await;
        assert!(
            findings.all().iter().any(|finding| finding.contains("done")),
            "{:?}",
            findings.all()
        );
        let operator = rig.run(controller(&findings)).await;
        operator.poke(&rig, "ServiceAccount", "root").await;
        assert_eq!(findings.all().last().unwrap(), "gone");
        assert_eq!(jobs.sync().await.unwrap().created, 1, "{write} {fault:?}");
    };
    let crashes = (1..=3).flat_map(|write| [(write, Fault::HoldReply), (write, Fault::Block)]);
    futures::future::join_all(crashes.map(case)).await;
}

#[tokio::test]
async fn no_finalizer_sticks_however_the_root_is_deleted() {
    for (params, stays) in [
        (DeleteParams::background(), false),
        (DeleteParams::foreground(), false),
        (DeleteParams::orphan(), true),
    ] {
        let (rig, findings) = (Rig::new().await, Findings::default());
        let _operator = rig.run(controller(&findings)).await;
        rig.create(root("root")).await;
        findings.until("null").await;
        rig.delete_with("ServiceAccount", "root", params).await;
        rig.until("ServiceAccount", "root", Value::is_null).await;
        rig.until("ConfigMap", "job", |job| {
            job.is_object() == stays && job["metadata"]["finalizers"].is_null()
        })
        .await;
    }
}

#[tokio::test]
async fn a_held_child_lets_its_namespace_go_though_no_pass_succeeds() {
    for end in ["fails", "stops early"] {
        let (rig, there) = (Rig::new().await, Rig::new().await);
        let namespace = there.namespace.clone();
        let reconcile = move |root: Arc<ServiceAccount>, cx: Cx| {
            let job = json!({"metadata": {"name": "job", "namespace": namespace}});
            async move {
                match (root.labels().contains_key("broken"), end) {
                    (false, _) => _ = cx.create_once::<ConfigMap>(job).await?,
                    (true, "fails") => return Err(Error::transient("Broken", "as asked")),
                    (true, _) => {}
                }
                Ok(Action::await_change())
            }
        };
        let maps = Source::<ConfigMap>::all().namespaces([&there.namespace]).across_namespaces();
        let operator = rig.run(Controller::with_roots(roots(), reconcile).owns(maps)).await;
        rig.create(root("root")).await;
        there.until("ConfigMap", "job", Value::is_object).await;
        rig.patch("ServiceAccount", "root", json!({"metadata": {"labels": {"broken": ""}}})).await;
        operator.poke(&rig, "ServiceAccount", "root").await;

        there.delete("ConfigMap", "job").await;
        let asked = || async { rig.proxy.count(Match::create("configmaps")) };
        eventually(asked, |&creates| creates > 1).await.unwrap();
        operator.poke(&rig, "ServiceAccount", "root").await;
        assert!(there.get("ConfigMap", "job").await.is_object(), "{end}");

        rig.delete("Namespace", &there.namespace).await;
        rig.poke("ServiceAccount", "root").await;
        rig.until("Namespace", &there.namespace, Value::is_null).await;
    }
}
