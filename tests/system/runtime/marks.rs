//! A child is known by its marks: none is lost from sight, and no stranger is taken for one.

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::{ConfigMap, ServiceAccount},
    rbac::v1::ClusterRole,
};
use kube::ResourceExt;
use serde_json::{Value, from_value, json};
use trueup::{Action, Controller, Error, Source};
use trueup_tests::{Operator, Rig};

use super::{Cx, Findings, names, root, roots};

const OWNER: &str = "trueup.dev/owner";

/// Keeps the ClusterRoles that the root's annotation lists, and makes one more by hand.
fn far(selector: &str) -> Controller {
    let reconcile = async |root: Arc<ServiceAccount>, cx: Cx| {
        let metadata = |name: &str| json!({"name": format!("{}-{name}", root.namespace().unwrap()), "labels": {"app": "x"}});
        let names = root.annotations().get("keep").map_or("a.b", String::as_str).split('.');
        cx.apply::<ClusterRole>(names.map(|name| json!({"metadata": metadata(name)}))).await?;
        if !cx.owned::<ClusterRole>()?.iter().any(|role| role.name().ends_with("made")) {
            cx.create_owned::<ClusterRole>(from_value(json!({"metadata": metadata("made")}))?)
                .await?;
        }
        Ok::<_, Error>(Action::await_change())
    };
    Controller::with_roots(roots(), reconcile)
        .owns(Source::<ClusterRole>::all().matching(selector.parse().unwrap()))
}

async fn roles(rig: &Rig) -> String {
    let names = rig.names("ClusterRole").await;
    Vec::from_iter(
        names.iter().filter_map(|name| name.strip_prefix(&format!("{}-", rig.namespace))),
    )
    .join(" ")
}

#[tokio::test]
async fn a_copy_of_a_far_child_or_of_its_labels_is_never_deleted() {
    let rig = Rig::new().await;
    let (operator, name) = (rig.run(far("")).await, |name| format!("{}-{name}", rig.namespace));
    rig.create(root("root")).await;
    rig.until("ClusterRole", &name("made"), Value::is_object).await;
    let Value::Object(marks) = rig.get("ClusterRole", &name("b")).await["metadata"].take() else {
        panic!()
    };
    let (labels, annotations) = (&marks["labels"], &marks["annotations"]);
    for (copy, mut metadata) in [
        ("labels", json!({"labels": labels})),
        ("owner", json!({"labels": {OWNER: labels[OWNER]}})),
        ("whole", json!({"labels": labels, "annotations": annotations})),
    ] {
        metadata["name"] = name(copy).into();
        rig.create(json!({"kind": "ClusterRole", "metadata": metadata})).await;
    }
    rig.patch("ServiceAccount", "root", json!({"metadata": {"annotations": {"keep": "a"}}})).await;
    rig.until("ClusterRole", &name("b"), Value::is_null).await;
    operator.poke(&rig, "ServiceAccount", "root").await;
    assert_eq!(roles(&rig).await, "a labels made owner whole");
    rig.delete("ServiceAccount", "root").await;
    rig.until("ServiceAccount", "root", Value::is_null).await;
    assert_eq!(roles(&rig).await, "labels owner whole");
    assert!(rig.until_event("ChildLeft").await.contains(&name("owner")));
}

#[tokio::test]
async fn a_far_child_that_loses_its_labels_gets_them_back_and_goes_with_its_root() {
    for selector in ["", "app=x"] {
        let rig = Rig::new().await;
        let (operator, name) =
            (rig.run(far(selector)).await, |name| format!("{}-{name}", rig.namespace));
        let unlabel = async |child| {
            rig.patch("ClusterRole", &name(child), json!({"metadata": {"labels": null}})).await
        };
        rig.create(root("root")).await;
        rig.until("ClusterRole", &name("made"), Value::is_object).await;
        let first = rig.get("ClusterRole", &name("a")).await["metadata"].take();
        unlabel("a").await;
        let mended = rig
            .until("ClusterRole", &name("a"), |role| role["metadata"]["labels"] == first["labels"])
            .await;
        assert_eq!(mended["metadata"]["uid"], first["uid"]);

        operator.stop().await;
        for child in ["a", "made"] {
            unlabel(child).await;
        }
        rig.delete("ServiceAccount", "root").await;
        let _operator = rig.run(far(selector)).await;
        rig.until("ServiceAccount", "root", Value::is_null).await;
        assert_eq!(roles(&rig).await, "", "{selector}");
    }
}

#[tokio::test]
async fn children_from_before_a_new_selector_are_found_and_get_only_its_label() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let version = |selector: &str, labels: Value, kept: &'static [&str]| {
        let findings = findings.clone();
        let reconcile = move |_: Arc<ServiceAccount>, cx: Cx| {
            let (findings, labels) = (findings.clone(), labels.clone());
            async move {
                findings.note(names(cx.owned::<ConfigMap>()?));
                let map = |name: &str| json!({"metadata": {"name": name, "labels": labels}});
                cx.child::<ConfigMap>(map("fixed")).if_absent().await?;
                cx.apply::<ConfigMap>(kept.iter().map(|name| map(name))).await?;
                Ok::<_, Error>(Action::await_change())
            }
        };
        Controller::with_roots(roots(), reconcile)
            .owns(Source::<ConfigMap>::all().matching(selector.parse().unwrap()))
    };
    rig.create(root("root")).await;
    rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "theirs"}})).await;
    let first = rig.run(version("", json!({"version": "1"}), &["a", "b"])).await;
    first.poke(&rig, "ServiceAccount", "root").await;
    first.stop().await;

    let passes = findings.all().len();
    let second = rig.run(version("app=shop", json!({"version": "2", "app": "shop"}), &["a"])).await;
    rig.until("ConfigMap", "b", Value::is_null).await;
    assert_eq!(findings.all()[passes], r#"["a", "b", "fixed"]"#);
    rig.patch("ConfigMap", "fixed", json!({"metadata": {"labels": {"app": null}}})).await;
    let fixed =
        rig.until("ConfigMap", "fixed", |map| map["metadata"]["labels"]["app"] == "shop").await;
    assert_eq!(fixed["metadata"]["labels"]["version"], "1");
    second.until_rest().await;
    assert!(rig.get("ConfigMap", "theirs").await["metadata"]["labels"].is_null());
}

#[tokio::test]
async fn a_controller_is_known_by_its_programs_name_or_its_crates_and_not_by_its_file() {
    let rig = Rig::new().await;
    rig.create(root("root")).await;
    let reconcile = async |_: Arc<ServiceAccount>, cx: Cx| {
        cx.apply::<ConfigMap>([json!({"metadata": {"name": "a"}})])
            .await
            .map(|_| Action::await_change())
    };
    for (name, identity) in [(None, "system/serviceaccount"), (Some("shop"), "shop/serviceaccount")]
    {
        let controller = Controller::with_roots(roots(), reconcile).applies::<ConfigMap>();
        let operator = Operator::build(rig.proxy.config(), rig.settings(), |manager| {
            name.into_iter().fold(manager, trueup::Manager::name).controller(controller)
        });
        let seal = trueup::names::hash(format!("ConfigMap {}/a", rig.namespace));
        // This annotation is stored in clusters.
        let role = format!(
            r#"{{"by":"{identity}","child":"{seal}","life":"applied","retained":false,"set":""}}"#
        );
        rig.until("ConfigMap", "a", |map| {
            map["metadata"]["annotations"]["trueup.dev/role"] == role
        })
        .await;
        operator.stop().await;
    }
}

#[tokio::test]
async fn a_root_waits_for_a_member_that_has_its_children_and_has_yet_to_join() {
    let home = Rig::new().await;
    let member = Rig::bare().await.beside(&home).await;
    let controller = || {
        let reconcile = async |_: Arc<ServiceAccount>, cx: Cx| {
            cx.cluster("edge")?
                .child::<ConfigMap>(json!({"metadata": {"name": cx.key().name()}}))
                .await?;
            Ok::<_, Error>(Action::await_change())
        };
        Controller::with_roots(roots(), reconcile).owns(Source::<ConfigMap>::all().in_members())
    };
    let operator = home.run(controller()).await;
    operator.handle.add_cluster("edge", member.proxy.config()).unwrap();
    home.create(root("root")).await;
    member.until("ConfigMap", "root", Value::is_object).await;
    operator.stop().await;

    home.delete("ServiceAccount", "root").await;
    let operator = home.run(controller()).await;
    let report =
        operator.until_why("serviceaccount", "root", |report| !report.passes.is_empty()).await;
    assert!(
        report.passes[0].result.contains("cluster edge is unavailable: it has children"),
        "{report:?}"
    );
    operator.handle.add_cluster("edge", member.proxy.config()).unwrap();
    home.until("ServiceAccount", "root", Value::is_null).await;
    assert!(member.names("ConfigMap").await.is_empty());
}
