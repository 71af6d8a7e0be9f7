//! `trueup finalizers`, `trueup settle` and `trueup claim`.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use trueup::{Action, Context, Controller, Effect, Error, Presence, Remote, Source};
use trueup_controllers::pod_set::PodSet;
use trueup_testkit::{Backup, Upheaval};
use trueup_tests::{Rig, condition, root};

use crate::{finish, trueup};

/// Its one call never tells how it ended. It notes what it is asked to remove.
struct Bucket(Arc<AtomicU32>);

impl Effect for Bucket {
    const NAME: &'static str = "bucket";
    type Input = ();
    type Output = u32;

    fn remote(&self) -> Remote {
        Remote::Neither
    }

    async fn make(&self, _: &str, (): ()) -> Result<u32, Error> {
        Err(Error::transient("CloudDown", "no answer"))
    }

    async fn check(&self, (): (), _: u32) -> Result<Presence, Error> {
        Ok(Presence::Present)
    }

    async fn clean_up(&self, (): (), id: u32) -> Result<(), Error> {
        self.0.store(id, Ordering::Relaxed);
        Ok(())
    }
}

fn controller(removed: &Arc<AtomicU32>) -> Controller {
    let reconcile = async |_, cx: Context<PodSet>| {
        let id = cx.once::<Bucket>(()).await?;
        cx.create_once::<ConfigMap>(json!({"metadata": {"name": "job"}})).await?;
        cx.conclude(Ok(Action::await_change()), json!({"replicas": id}), []).await
    };
    Controller::new(reconcile).effect(Bucket(removed.clone())).owns(Source::<ConfigMap>::all())
}

async fn run(rig: &Rig, line: &str) -> (Option<i32>, String) {
    let args = Vec::from_iter(line.split(' ').chain(["-n", &rig.namespace]));
    finish(&trueup(rig.plane.kubeconfig(), &args)).await
}

/// Answers with the very command that the root names.
async fn settle(rig: &Rig) -> Value {
    rig.create(root("PodSet", "web", json!({}))).await;
    let set = rig
        .until("PodSet", "web", |set| condition(set, "Reconciled")["reason"] == "EffectUnsettled")
        .await;
    let message =
        condition(&set, "Reconciled")["message"].as_str().unwrap().replace("OUTPUT", "17");
    let args = Vec::from_iter(message.split('`').nth(1).unwrap().split(' ').skip(1));
    assert_eq!(finish(&trueup(rig.plane.kubeconfig(), &args)).await.0, Some(0));
    rig.until_status("PodSet", "web", json!({"replicas": 17})).await
}

#[tokio::test]
async fn a_person_settles_and_claims_and_a_roots_author_can_do_neither() {
    let (rig, removed) = (Rig::new().await, Arc::default());
    let operator = rig.run(controller(&removed)).await;
    let backup = Backup::take(&rig.plane, &settle(&rig).await).await.unwrap();
    drop(operator);
    backup.resettle(Upheaval::Restore, &rig.plane, false).await.unwrap();
    let _operator = rig.run(controller(&removed)).await;
    rig.until_status("PodSet", "web", json!({"replicas": 17})).await;

    rig.grant(
        false,
        json!([{"apiGroups": ["trueup.dev"], "resources": ["podsets"], "verbs": ["*"]}]),
    )
    .await;
    let author = rig.plane.service_account(&rig.namespace, "operator").await.unwrap();
    for line in [&["claim", "podset/web"][..], &["settle", "podset/web", "bucket", "18"]] {
        let (code, printed) =
            finish(trueup(author.kubeconfig(), line).args(["-n", &rig.namespace])).await;
        assert!(code == Some(1) && printed.contains("podsets/status"), "{printed}");
    }
    let (code, printed) = run(&rig, "settle podset/web pail none").await;
    assert!(code == Some(1) && printed.contains("has no effect \"pail\""), "{printed}");

    let (code, printed) = run(&rig, "claim podset/web").await;
    assert!(code == Some(0) && printed.contains("  bucket: 17\n"), "{printed}");
    rig.delete("PodSet", "web").await;
    rig.until_gone("PodSet", "web").await;
    assert_eq!(removed.load(Ordering::Relaxed), 17);
}

#[tokio::test]
async fn finalizers_says_what_would_be_left_and_frees_only_on_request_and_only_of_its_own() {
    let rig = Rig::new().await;
    let operator = rig.run(controller(&Arc::default())).await;
    let mut finalizers = settle(&rig).await["metadata"]["finalizers"].take();
    drop(operator);
    finalizers.as_array_mut().unwrap().push("example.com/other".into());
    rig.patch("PodSet", "web", json!({"metadata": {"finalizers": finalizers}})).await;
    rig.delete("PodSet", "web").await;

    let (_, printed) = run(&rig, "finalizers").await;
    for part in [
        "/web, which is being deleted\n",
        "  once.trueup.dev/bucket: cleans up outside the cluster. 17 would be left\n",
        "  children.trueup.dev/podset: ",
        "/job\n  trueup.dev/created-once: ",
        "--release",
    ] {
        assert!(printed.contains(part) && !printed.contains("example.com"), "{part}: {printed}");
    }
    assert_eq!(rig.get("PodSet", "web").await["metadata"]["finalizers"], finalizers);

    let (_, printed) = run(&rig, "finalizers podset/web --release").await;
    assert!(
        printed.contains("17 would be left") && printed.ends_with("Released: 1.\n"),
        "{printed}"
    );
    assert_eq!(
        rig.get("PodSet", "web").await["metadata"]["finalizers"],
        json!(["example.com/other"])
    );
    assert!(run(&rig, "finalizers --release").await.1.ends_with("Released: 1.\n"));
    assert_eq!(
        run(&rig, "finalizers").await,
        (Some(0), "No finalizer of trueup's was found.\n".into())
    );
}
