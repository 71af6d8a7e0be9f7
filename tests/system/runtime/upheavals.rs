//! What restores, moves, replaces, orphaning deletes and pauses do to each sort of child.

use std::sync::Arc;

use futures::{StreamExt, future::join_all, stream};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Pod, Secret},
    rbac::v1::ClusterRole,
};
use kube::{
    CustomResourceExt, ResourceExt,
    api::{DeleteParams, ObjectMeta},
};
use serde_json::{Value, json};
use trueup::{Action, Context, Controller, Error, Remote, Replicas, Source};
use trueup_controllers::pod_set::{self, PodSet};
use trueup_testkit::{Backup, Match, Upheaval, eventually};
use trueup_tests::{Operator, Rig, condition};

use super::{Cx, cloud::Cloud, clusters::pair, generated_pod, once::attest, root, roots};
use crate::{estate, pod_set};

/// A root with a near child, a far one, a Job, two pods and a bucket.
struct Estate {
    rig: Rig,
    cloud: Cloud,
}

fn is_reconciled(root: &Value) -> bool {
    condition(root, "Reconciled")["status"] == "True"
}

fn cloud() -> Cloud {
    Cloud::new(Remote::HonoursToken).capable()
}

impl Estate {
    async fn new() -> (Self, Operator, Backup) {
        let estate = Self { rig: Rig::new().await, cloud: cloud() };
        let operator = estate.operate().await;
        estate.rig.create(pod_set("web", 2)).await;
        let root = estate.rig.until("PodSet", "web", is_reconciled).await;
        operator.until_rest().await;
        let backup = Backup::take(&estate.rig.plane, &root).await.unwrap();
        (estate, operator, backup)
    }

    /// With only the rights that are generated for it.
    async fn operate(&self) -> Operator {
        let (rig, controller) = (&self.rig, || estate::controller(self.cloud.clone()));
        let rules = trueup::rbac::rules(&[controller()], &rig.settings()).unwrap();
        rig.grant(true, json!(rules.cluster)).await;
        let config = rig.grant(false, json!(rules.namespaces[&rig.namespace])).await;
        Operator::start(config, rig.settings(), [controller()])
    }

    async fn far(&self) -> Value {
        self.rig.get("ClusterRole", &format!("{}-web", self.rig.namespace)).await
    }

    /// How many children and buckets the operator has ever made, and how many children it has deleted.
    fn work(&self) -> (usize, u32, usize) {
        let children = |write: &trueup_testkit::Request| {
            !["events", "controllerrevisions"].contains(&&*write.resource)
        };
        let creates =
            Match::writes().when(move |write| children(write) && write.status == Some(201));
        let deletes = Match::any().verb(trueup_testkit::Verb::Delete).when(children);
        (self.rig.proxy.count(creates), self.cloud.made(), self.rig.proxy.count(deletes))
    }

    async fn strip(&self) {
        self.rig.patch("PodSet", "web", json!({"metadata": {"finalizers": null}})).await;
    }

    /// Claims the root and deletes it, which must leave nothing.
    async fn end(&self, case: &str) {
        attest(&self.rig, "trueup.dev/claimed", "").await;
        self.rig.delete("PodSet", "web").await;
        self.rig.until_gone("PodSet", "web").await;
        assert!(self.cloud.buckets().is_empty() && self.far().await.is_null(), "{case}");
        for kind in ["ConfigMap", "Job", "Pod", "ControllerRevision"] {
            eventually(|| self.rig.names(kind), Vec::is_empty).await.expect(case);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Meanwhile {
    Running,
    Down,
    /// It is down, and someone has taken the root's finalizers off.
    Stripped,
}

async fn survives(upheaval: Upheaval, meanwhile: Meanwhile) {
    let ((estate, operator, mut backup), case) =
        (Estate::new().await, format!("{upheaval:?}, {meanwhile:?}"));
    let (rig, mut operator) =
        (&estate.rig, Some(operator).filter(|_| meanwhile == Meanwhile::Running));
    if meanwhile == Meanwhile::Stripped {
        estate.strip().await;
        backup = Backup::take(&rig.plane, &rig.get("PodSet", "web").await).await.unwrap();
    }
    backup.strike(upheaval, &rig.plane).await.unwrap();
    if upheaval.resettles() {
        if let Some(operator) = operator.take() {
            operator.until_rest().await;
        }
        backup = backup.resettle(upheaval, &rig.plane, false).await.unwrap();
    } else if upheaval == Upheaval::Orphan {
        rig.until("PodSet", "web", |root| {
            !root["metadata"]["finalizers"].to_string().contains("orphan")
        })
        .await;
    }
    let operator = match operator {
        Some(operator) => operator,
        None => estate.operate().await,
    };
    if (upheaval, meanwhile) == (Upheaval::Orphan, Meanwhile::Stripped) {
        // No pass has run for the root, so its Job is freed only once that is deleted.
        rig.delete("Job", "web").await;
        rig.until("Job", "web", Value::is_null).await;
    } else {
        backup.until_survived(upheaval, &rig.plane).await.expect(&case);
    }
    if upheaval != Upheaval::Orphan {
        rig.until("PodSet", "web", |root| {
            root["metadata"]["finalizers"].as_array().is_some_and(|all| all.len() == 2)
        })
        .await;
    }
    operator.until_rest().await;
    assert_eq!((estate.work(), estate.cloud.buckets()), ((5, 1, 0), vec![1]), "{case}");
    assert!(estate.far().await.is_object() && rig.names("Pod").await.len() == 2, "{case}");
    if upheaval != Upheaval::Orphan {
        estate.end(&case).await;
    } else if meanwhile != Meanwhile::Stripped {
        eventually(|| rig.names("ControllerRevision"), Vec::is_empty).await.expect(&case);
    }
}

#[tokio::test]
async fn each_sort_of_child_survives_each_upheaval_whatever_the_operator_is_doing() {
    let upheavals = [Upheaval::Restore, Upheaval::Move, Upheaval::Replace, Upheaval::Orphan];
    let cases = upheavals.map(|upheaval| {
        [Meanwhile::Running, Meanwhile::Down, Meanwhile::Stripped].map(|it| (upheaval, it))
    });
    stream::iter(cases.concat())
        .for_each_concurrent(3, |(upheaval, meanwhile)| survives(upheaval, meanwhile))
        .await;
}

#[tokio::test]
async fn children_that_are_restored_after_their_root_are_taken_back_and_only_replicas_are_ever_too_many()
 {
    let (estate, operator, _) = Estate::new().await;
    let rig = &estate.rig;
    let mut late = [rig.list("Pod").await, rig.list("Job").await].concat();
    drop(operator);
    rig.patch("Job", "web", json!({"metadata": {"finalizers": null}})).await;
    for child in &late {
        let kind = if child["spec"]["template"].is_null() { "Pod" } else { "Job" };
        rig.delete(kind, child["metadata"]["name"].as_str().unwrap()).await;
    }
    let backup = Backup::take(&rig.plane, &rig.get("PodSet", "web").await).await.unwrap();
    backup.resettle(Upheaval::Restore, &rig.plane, true).await.unwrap();
    let operator = estate.operate().await;
    let root = rig.until("PodSet", "web", is_reconciled).await;
    assert!(rig.get("Job", "web").await.is_null());

    for child in &mut late {
        let [name, annotations, finalizers] =
            ["name", "annotations", "finalizers"].map(|it| child["metadata"][it].take());
        child["metadata"] =
            json!({"name": name, "annotations": annotations, "finalizers": finalizers});
        child["kind"] = if child["spec"]["template"].is_null() { "Pod" } else { "Job" }.into();
        json_patch::merge(&mut child["spec"], &json!({"selector": null}));
        child.pointer_mut("/spec/template/metadata").map(Value::take);
        rig.create(child.clone()).await;
    }
    let is_owned =
        |child: &Value| child["metadata"]["ownerReferences"][0]["uid"] == root["metadata"]["uid"];
    rig.until("Job", "web", is_owned).await;
    eventually(|| rig.list("Pod"), |pods| pods.len() == 2 && pods.iter().all(is_owned))
        .await
        .unwrap();
    operator.until_rest().await;
    estate.end("late children").await;
}

#[tokio::test]
async fn the_pod_set_takes_its_pods_back_and_an_adopting_one_does_not_take_back_what_it_has_released()
 {
    let rig = Rig::new().await;
    let operator = rig.run(pod_set::controller()).await;
    rig.create(pod_set("web", 3)).await;
    let set = rig.until_status("PodSet", "web", json!({"replicas": 3})).await;
    let (names, backup) = (rig.names("Pod").await, Backup::take(&rig.plane, &set).await.unwrap());
    drop(operator);
    let backup = backup.resettle(Upheaval::Restore, &rig.plane, false).await.unwrap();
    let _operator = rig.run(pod_set::controller()).await;
    backup.until_survived(Upheaval::Restore, &rig.plane).await.unwrap();
    assert!(rig.until_event("Reclaimed").await.ends_with("is taken back, as are 2 more"));
    assert_eq!((rig.names("Pod").await, rig.proxy.count(Match::create("pods"))), (names, 3));

    let rig = Rig::new().await;
    let reconcile = async |_, cx: Cx| {
        let mut pod = generated_pod();
        pod.labels_mut().insert("app".into(), "web".into());
        Ok::<_, Error>(
            Replicas::<Pod>::new(1, pod)
                .adopting("app=web".parse()?)
                .keep(&cx, |_| ())
                .await?
                .into(),
        )
    };
    let operator =
        rig.run(Controller::with_roots(roots(), reconcile).reads(Source::<Pod>::all())).await;
    rig.create(root("root")).await;
    let first = eventually(|| rig.names("Pod"), |names| names.len() == 1).await.unwrap().remove(0);
    rig.patch("Pod", &first, json!({"metadata": {"labels": {"app": "quarantined"}}})).await;
    eventually(|| rig.names("Pod"), |names| names.len() == 2).await.unwrap();
    operator.poke(&rig, "ServiceAccount", "root").await;
    let released = rig.get("Pod", &first).await["metadata"].take();
    assert!(
        released["ownerReferences"].is_null() && released["annotations"].is_null(),
        "{released}"
    );
}

#[tokio::test]
async fn a_drill_in_a_second_cluster_uses_the_originals_bucket_and_leaves_it() {
    let (estate, _operator, backup) = Estate::new().await;
    let drill = Rig::bare().await.beside(&estate.rig).await;
    drill.install(json!(PodSet::crd())).await;
    backup.resettle(Upheaval::Restore, &drill.plane, false).await.unwrap();
    let _second = drill.run(estate::controller(estate.cloud.clone())).await;
    assert_eq!(drill.until("PodSet", "web", is_reconciled).await["status"]["replicas"], 1);
    drill.delete("PodSet", "web").await;
    drill.until_gone("PodSet", "web").await;
    assert!(drill.until_event("EffectLeft").await.contains("leaves 1 alone"));
    assert_eq!((estate.cloud.made(), estate.cloud.buckets()), (1, vec![1]));
}

#[tokio::test]
async fn a_drill_uses_the_originals_children_in_a_member_and_changes_them_only_once_it_has_claimed_them()
 {
    let (home, member) = pair().await;
    let reconcile = async |set: Arc<PodSet>, cx: Context<PodSet>| {
        let (there, size) = (cx.cluster("edge")?, set.spec.replicas.to_string());
        there
            .child::<Secret>(json!({"metadata": {"name": "key"}, "stringData": {"size": size}}))
            .await?;
        there.child::<ConfigMap>(json!({"metadata": {"name": "conf"}, "data": {"k": "v"}})).await?;
        cx.conclude(Ok(Action::await_change()), json!({}), []).await
    };
    let start = async || {
        let controller = Controller::new(reconcile);
        let controller = controller
            .owns(Source::<Secret>::all().in_members())
            .owns(Source::<ConfigMap>::all().in_members());
        let operator = home.run(controller).await;
        operator.handle.add_cluster("edge", member.proxy.config()).unwrap();
        operator
    };
    let operator = start().await;
    home.create(pod_set("web", 1)).await;
    let backup =
        Backup::take(&home.plane, &home.until("PodSet", "web", is_reconciled).await).await.unwrap();
    drop(operator);
    let children =
        async || [member.get("Secret", "key").await, member.get("ConfigMap", "conf").await];
    let original = children().await;

    for is_claimed in [false, true] {
        backup.resettle(Upheaval::Restore, &home.plane, false).await.unwrap();
        let _operator = start().await;
        home.until("PodSet", "web", is_reconciled).await;
        home.scale("PodSet", "web", 2).await;
        let says = |root: &Value| {
            condition(root, "Reconciled")["message"]
                .to_string()
                .contains("`trueup claim podsets.trueup.dev/web -n ")
        };
        home.until("PodSet", "web", says).await;
        if is_claimed {
            attest(&home, "trueup.dev/claimed", "").await;
            member.until("Secret", "key", |key| key["data"]["size"] == "Mg==").await;
        }
        home.delete("PodSet", "web").await;
        home.until_gone("PodSet", "web").await;
        assert_eq!(
            children().await,
            if is_claimed { [Value::Null, Value::Null] } else { original.clone() }
        );
    }
}

#[tokio::test]
async fn a_root_that_is_restored_after_its_clean_up_gets_a_new_bucket() {
    let (estate, _operator, backup) = Estate::new().await;
    estate.end("before the restore").await;
    backup.resettle(Upheaval::Restore, &estate.rig.plane, false).await.unwrap();
    assert_eq!(estate.rig.until("PodSet", "web", is_reconciled).await["status"]["replicas"], 2);
    estate.rig.until_event("EffectRemade").await;
    estate.rig.delete("PodSet", "web").await;
    estate.rig.until_gone("PodSet", "web").await;
    assert_eq!((estate.cloud.made(), estate.cloud.buckets()), (2, vec![]));
}

#[tokio::test]
async fn a_job_that_is_gone_does_not_run_again_after_a_replace_that_no_operator_saw() {
    let (estate, operator, _) = Estate::new().await;
    let rig = &estate.rig;
    rig.delete("Job", "web").await;
    rig.until("Job", "web", Value::is_null).await;
    operator.stop().await;
    let backup = Backup::take(&rig.plane, &rig.get("PodSet", "web").await).await.unwrap();
    backup.strike(Upheaval::Replace, &rig.plane).await.unwrap();
    let operator = estate.operate().await;
    rig.until("PodSet", "web", |root| {
        root["metadata"]["annotations"]["trueup.dev/created"].is_string()
    })
    .await;
    operator.until_rest().await;
    assert_eq!(estate.work(), (5, 1, 0));
}

#[tokio::test]
async fn twenty_roots_that_are_orphaned_at_once_leave_all_and_hold_nothing() {
    let estate = Estate { rig: Rig::new().await, cloud: cloud() };
    let (rig, _operator) = (&estate.rig, estate.operate().await);
    let names = Vec::from_iter((0..20).map(|number| format!("web-{number}")));
    join_all(names.iter().map(|name| rig.create(pod_set(name, 0)))).await;
    join_all(names.iter().map(|name| rig.until("PodSet", name, is_reconciled))).await;
    join_all(names.iter().map(|name| rig.delete_with("PodSet", name, DeleteParams::orphan())))
        .await;
    eventually(|| rig.names("PodSet"), Vec::is_empty).await.unwrap();
    let jobs = rig.list("Job").await;
    assert!(jobs.iter().all(|job| job["metadata"]["finalizers"].is_null()), "{jobs:?}");
    assert_eq!((estate.cloud.buckets().len(), estate.work().2), (20, 0));
}

#[tokio::test]
async fn a_paused_root_is_neither_reconciled_nor_cleaned_up_and_says_so() {
    for by_rule in [false, true] {
        let (rig, cloud) = (Rig::new().await, cloud());
        let rule = |_: &PodSet, cx: &Context<PodSet>| Ok(cx.get::<ConfigMap>("stop")?.is_some());
        let operator = rig.run(estate::controller(cloud.clone()).paused_when(rule)).await;
        let pause = async |is_paused: bool| match (by_rule, is_paused) {
            (true, true) => {
                _ = rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "stop"}})).await
            }
            (true, false) => rig.delete("ConfigMap", "stop").await,
            _ => {
                let annotations = json!({"trueup.dev/paused": is_paused.to_string()});
                rig.patch("PodSet", "web", json!({"metadata": {"annotations": annotations}})).await;
            }
        };
        let is_paused = |root: &Value| condition(root, "Paused")["status"] == "True";
        rig.create(pod_set("web", 1)).await;
        rig.until("PodSet", "web", is_reconciled).await;
        pause(true).await;
        rig.until("PodSet", "web", is_paused).await;
        rig.scale("PodSet", "web", 2).await;
        operator.poke(&rig, "PodSet", "web").await;
        assert_eq!(rig.names("Pod").await.len(), 1);

        pause(false).await;
        rig.until("PodSet", "web", |root| condition(root, "Paused").is_null()).await;
        eventually(|| rig.names("Pod"), |pods| pods.len() == 2).await.unwrap();
        pause(true).await;
        rig.until("PodSet", "web", is_paused).await;
        rig.delete("PodSet", "web").await;
        operator.poke(&rig, "PodSet", "web").await;
        assert_eq!(cloud.buckets(), [1]);
        pause(false).await;
        rig.until_gone("PodSet", "web").await;
        assert!(cloud.buckets().is_empty());
    }
}

#[tokio::test]
async fn a_root_that_a_renamed_controller_has_left_held_names_the_command_that_frees_it() {
    let (estate, operator, _) = Estate::new().await;
    drop(operator);
    let rig = &estate.rig;
    let _operator = rig.run(estate::controller(estate.cloud.clone()).name("renamed")).await;
    rig.delete("PodSet", "web").await;
    let command =
        format!("`trueup finalizers podsets.trueup.dev/web -n {} --release`", rig.namespace);
    let message = rig.until_event("StillHeld").await;
    assert!(
        message.starts_with("children.trueup.dev/podset ") && message.ends_with(&command),
        "{message}"
    );
    let root = rig.get("PodSet", "web").await;
    assert!(
        root["metadata"]["annotations"]["trueup.dev/help"]
            .to_string()
            .contains("trueup finalizers")
    );
}

#[tokio::test]
async fn an_optional_kind_that_cannot_be_listed_holds_only_a_root_that_has_had_a_child_of_it() {
    use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};

    let rig = Rig::new().await;
    let reconcile = async |_, cx: Cx| {
        let name = cx.key().to_string().replace('/', "-");
        cx.child::<ClusterRole>(json!({"metadata": {"name": name}})).await?;
        let binding = json!({"metadata": {"name": name}, "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}});
        if cx.key().name() == "with" {
            cx.child::<ClusterRoleBinding>(binding).await?;
        }
        Ok::<_, Error>(Action::await_change())
    };
    let controller = || {
        Controller::with_roots(roots(), reconcile)
            .owns(Source::<ClusterRole>::all())
            .owns(Source::<ClusterRoleBinding>::all().optional())
    };
    let operator = rig.run(controller()).await;
    for name in ["with", "without"] {
        rig.create(root(name)).await;
        operator.until_why("serviceaccount", name, |report| !report.passes.is_empty()).await;
    }
    operator.stop().await;

    let rules = trueup::rbac::rules(&[controller()], &rig.settings()).unwrap();
    let fewer = rules
        .cluster
        .iter()
        .filter(|rule| rule.resources != Some(vec!["clusterrolebindings".into()]));
    rig.grant(true, json!(Vec::from_iter(fewer))).await;
    let config = rig.grant(false, json!(rules.namespaces[&rig.namespace])).await;
    let operator = Operator::start(config, rig.settings(), [controller()]);
    for name in ["with", "without"] {
        rig.delete("ServiceAccount", name).await;
    }
    rig.until("ServiceAccount", "without", Value::is_null).await;
    let is_waiting = |pass: &trueup::why::Pass| {
        pass.result.contains("ClusterRoleBinding") && pass.result.contains("unavailable")
    };
    operator
        .until_why("serviceaccount", "with", |report| report.passes.iter().any(is_waiting))
        .await;
    assert!(rig.get("ServiceAccount", "with").await.is_object());
}

#[tokio::test]
async fn a_replaced_root_gets_its_finalizer_back_for_children_that_no_pass_names() {
    let rig = Rig::new().await;
    let name = rig.namespace.clone();
    let reconcile = async |_, cx: Cx| {
        if cx.owned::<ClusterRole>()?.is_empty() {
            let metadata =
                ObjectMeta { name: cx.key().namespace().map(Into::into), ..Default::default() };
            cx.create_owned(ClusterRole { metadata, ..Default::default() }).await?;
        }
        Ok::<_, Error>(Action::await_change())
    };
    let _operator = rig
        .run(Controller::with_roots(roots(), reconcile).owns(Source::<ClusterRole>::all()))
        .await;
    rig.create(root("root")).await;
    rig.until("ClusterRole", &name, Value::is_object).await;
    rig.patch("ServiceAccount", "root", json!({"metadata": {"finalizers": null}})).await;
    rig.until("ServiceAccount", "root", |root| root["metadata"]["finalizers"].is_array()).await;
    rig.delete("ServiceAccount", "root").await;
    rig.until_gone("ClusterRole", &name).await;
}
