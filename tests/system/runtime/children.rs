//! Children that are named one at a time, wherever they are.

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::{ConfigMap, Secret, ServiceAccount},
    rbac::v1::ClusterRole,
};
use kube::api::DeleteParams;
use serde_json::{Value, json};
use trueup::{Action, Controller, Error, Source};
use trueup_testkit::{Fault, Match, eventually};
use trueup_tests::{Operator, Rig};

use super::{Cx, Puppet, root, roots};
use crate::writes;

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn owning(controller: Controller) -> Controller {
    controller.owns(Source::<ConfigMap>::all()).owns(Source::<Secret>::all())
}

#[tokio::test]
async fn a_child_is_returned_as_stored_and_one_that_is_made_if_absent_never_changes() {
    let rig = Rig::new().await;
    let mut puppet = Puppet::start(&rig, owning).await;
    rig.proxy.hold_events("secrets");
    rig.proxy.inject(Match::writes().resource("secrets").first(1), Fault::LoseReply);
    let mut hashes = Vec::new();
    for attempt in ["first", "second"] {
        let pass = puppet.pass().await;
        let secret = json!({"metadata": {"name": "password"}, "stringData": {"key": attempt}});
        let secret = pass.cx.child::<Secret>(secret).if_absent().await.unwrap();
        assert_eq!(secret.data.as_ref().unwrap()["key"].0, b"first");
        assert!(!format!("{secret:?}").contains("102, 105"), "{secret:?}");

        let map = json!({"metadata": {"name": "settings"}, "data": {"key": attempt}});
        let map = pass.cx.child::<ConfigMap>(map).await.unwrap();
        assert_eq!(
            json!(map.metadata.uid),
            rig.get("ConfigMap", "settings").await["metadata"]["uid"]
        );
        hashes.push([secret.content_hash(), map.content_hash()]);
        let twice = pass.cx.child::<ConfigMap>(named("settings")).await.unwrap_err();
        assert!(twice.to_string().contains("is named twice"), "{twice}");
        rig.poke("ServiceAccount", "root").await;
    }
    assert!(hashes[0][0] == hashes[1][0] && hashes[0][1] != hashes[1][1], "{hashes:?}");

    rig.poke("ConfigMap", "settings").await;
    let (pass, map) =
        (puppet.pass().await, json!({"metadata": {"name": "settings"}, "data": {"key": "second"}}));
    assert_eq!(pass.cx.child::<ConfigMap>(map).await.unwrap().content_hash(), hashes[1][1]);
    let undeclared = pass.cx.child::<ClusterRole>(named("a")).await.unwrap_err().to_string();
    assert!(undeclared.contains("add `.owns(Source::<ClusterRole>::children())`"), "{undeclared}");
}

#[tokio::test]
async fn an_object_is_adopted_only_on_request_and_only_if_it_has_no_controller() {
    let rig = Rig::new().await;
    let other = rig.create(json!({"kind": "ServiceAccount", "metadata": {"name": "other"}})).await;
    let owner = json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": "other", "uid": other["metadata"]["uid"], "controller": true});
    let data = json!({"key": "old", "extra": "theirs"});
    let helm =
        rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "helm"}, "data": data})).await;
    rig.create(
        json!({"kind": "ConfigMap", "metadata": {"name": "taken", "ownerReferences": [owner]}}),
    )
    .await;
    let mut puppet = Puppet::start(&rig, owning).await;
    let map = |name| json!({"metadata": {"name": name}, "data": {"key": "new"}});

    let pass = puppet.pass().await;
    assert!(matches!(pass.cx.child::<ConfigMap>(map("helm")).await, Err(Error::Child { .. })));
    assert!(matches!(
        pass.cx.child::<ConfigMap>(map("taken")).adopting().await,
        Err(Error::Child { .. })
    ));
    assert_eq!(writes(&rig), 0);
    drop(pass);

    for _ in 0..2 {
        rig.poke("ServiceAccount", "root").await;
        let pass = puppet.pass().await;
        let adopted = pass.cx.child::<ConfigMap>(map("helm")).adopting().await.unwrap();
        assert_eq!(
            json!([adopted.uid(), adopted.data]),
            json!([helm["metadata"]["uid"], {"key": "new", "extra": "theirs"}])
        );
        assert_eq!(adopted.controller_uid(), pass.cx.root().metadata.uid);

        puppet.operator.stop().await;
        rig.delete_with("ServiceAccount", "root", DeleteParams::orphan()).await;
        rig.until("ServiceAccount", "root", Value::is_null).await;
        puppet = Puppet::start(&rig, owning).await;
    }
}

#[tokio::test]
async fn an_object_that_the_selector_hides_is_labelled_if_it_is_ours_or_is_to_be_adopted() {
    let rig = Rig::new().await;
    let maps = Source::<ConfigMap>::all().matching("app=shop".parse().unwrap());
    let mut puppet = Puppet::start(&rig, |controller| controller.owns(maps)).await;
    let map = |name| json!({"metadata": {"name": name, "labels": {"app": "shop"}}});
    for name in ["helm", "theirs"] {
        rig.create(json!({"kind": "ConfigMap", "metadata": {"name": name}})).await;
    }
    let mut uids = Vec::new();
    for _ in 0..2 {
        let pass = puppet.pass().await;
        uids.push([
            pass.cx.child::<ConfigMap>(map("applied")).await.unwrap().uid(),
            pass.cx.child::<ConfigMap>(map("kept")).if_absent().await.unwrap().uid(),
            pass.cx.child::<ConfigMap>(map("helm")).adopting().await.unwrap().uid(),
        ]);
        for manifest in [map("theirs"), named("unlabelled")] {
            let error = pass.cx.child::<ConfigMap>(manifest).await.unwrap_err();
            assert!(error.to_string().contains("its source's selector, app=shop"), "{error}");
        }
        for name in ["applied", "kept", "helm"] {
            let unlabel = json!({"metadata": {"labels": {"app": null}}});
            assert_eq!(rig.get("ConfigMap", name).await["metadata"]["labels"]["app"], "shop");
            rig.patch("ConfigMap", name, unlabel).await;
        }
        let seen = || async { pass.cx.owned::<ConfigMap>().unwrap().len() };
        eventually(seen, |&left| left == 0).await.unwrap();
        rig.poke("ServiceAccount", "root").await;
    }
    assert_eq!(uids[0], uids[1]);
    assert!(rig.get("ConfigMap", "theirs").await["metadata"]["labels"].is_null());
}

/// A ClusterRole, and a ConfigMap in each namespace that the root's label `in` lists.
fn far(crosses: bool, namespaces: [&str; 2]) -> Controller {
    let reconcile = async |root: Arc<ServiceAccount>, cx: Cx| {
        cx.child::<ClusterRole>(named(&format!("{}-child", cx.key().namespace().unwrap()))).await?;
        let copy = |namespace| json!({"metadata": {"name": "copy", "namespace": namespace}, "data": {"a": "b"}});
        cx.apply::<ConfigMap>(root.metadata.labels.as_ref().unwrap().get("in").map(copy)).await?;
        Ok::<_, Error>(Action::await_change())
    };
    let maps = Source::<ConfigMap>::all().namespaces(namespaces);
    let maps = if crosses { maps.across_namespaces() } else { maps };
    Controller::with_roots(roots(), reconcile).owns(Source::<ClusterRole>::all()).owns(maps)
}

#[tokio::test]
async fn children_beyond_an_owner_reference_are_repaired_pruned_and_gone_before_the_root() {
    let (rig, there) = (Rig::new().await, Rig::new().await);
    let (namespaces, role) =
        ([&*rig.namespace, &there.namespace], format!("{}-child", rig.namespace));
    let aim = async |at: Value| {
        rig.patch("ServiceAccount", "root", json!({"metadata": {"labels": {"in": at}}})).await
    };
    rig.create(root("root")).await;
    aim(json!(there.namespace)).await;
    let operator = rig.run(far(false, namespaces)).await;
    operator
        .until_why("serviceaccount", "root", |report| {
            report.passes.iter().any(|pass| pass.result.contains("across_namespaces"))
        })
        .await;
    operator.stop().await;

    let rules = trueup::rbac::rules(&[far(true, namespaces)], &rig.settings()).unwrap();
    let all = Vec::from_iter(rules.namespaces.values().flatten().chain(&rules.cluster));
    let config = rig.grant(true, json!(all)).await;
    let start = || Operator::start(config.clone(), rig.settings(), [far(true, namespaces)]);
    let operator = start();
    there.until("ConfigMap", "copy", Value::is_object).await;
    there.patch("ConfigMap", "copy", json!({"data": {"a": "drift"}})).await;
    there.until("ConfigMap", "copy", |map| map["data"]["a"] == "b").await;
    rig.delete("ClusterRole", &role).await;
    rig.until("ClusterRole", &role, Value::is_object).await;
    aim(Value::Null).await;
    there.until("ConfigMap", "copy", Value::is_null).await;

    // It crashes with a create that it never hears of, and the root is deleted meanwhile.
    let unheard =
        rig.proxy.inject(Match::writes().resource("configmaps").first(1), Fault::HoldReply);
    aim(json!(there.namespace)).await;
    unheard.until_hits(1).await.unwrap();
    drop(operator);
    rig.delete("ServiceAccount", "root").await;
    let _operator = start();
    rig.until("ServiceAccount", "root", Value::is_null).await;
    assert_eq!(
        [there.get("ConfigMap", "copy").await, rig.get("ClusterRole", &role).await],
        [Value::Null, Value::Null]
    );
}

#[tokio::test]
async fn a_child_in_another_cluster_is_pruned_and_cleaned_up_like_any_other() {
    let home = Rig::new().await;
    let member = Rig::bare().await.beside(&home).await;
    let reconcile = async |root: Arc<ServiceAccount>, cx: Cx| {
        let name = root.metadata.labels.as_ref().unwrap().get("name").map_or("a", String::as_str);
        cx.cluster("edge")?.apply::<ConfigMap>([named(name)]).await?;
        Ok::<_, Error>(Action::await_change())
    };
    let operator = home
        .run(
            Controller::with_roots(roots(), reconcile)
                .owns(Source::<ConfigMap>::all().in_members()),
        )
        .await;
    operator.handle.add_cluster("edge", member.proxy.config()).unwrap();
    home.create(root("root")).await;
    member.until("ConfigMap", "a", Value::is_object).await;
    home.patch("ServiceAccount", "root", json!({"metadata": {"labels": {"name": "b"}}})).await;
    member.until("ConfigMap", "a", Value::is_null).await;
    assert_eq!(member.names("ConfigMap").await, ["b"]);
    home.delete("ServiceAccount", "root").await;
    home.until("ServiceAccount", "root", Value::is_null).await;
    assert!(member.names("ConfigMap").await.is_empty());
}

#[tokio::test]
async fn a_member_that_refuses_its_children_stops_no_pass_and_is_searched_before_it_is_read() {
    let rig = Rig::new().await;
    let mut puppet =
        Puppet::start(&rig, |it| it.owns(Source::<Secret>::children().in_members())).await;
    drop(puppet.pass().await);
    let member = rig.grant(false, json!([])).await;
    puppet.operator.handle.add_cluster("edge", member).unwrap();
    let pass = loop {
        let pass = puppet.pass().await;
        if let Err(Error::Unavailable { .. }) = pass.cx.cluster("edge").unwrap().owned::<Secret>() {
            break pass;
        }
    };

    let edge = pass.cx.cluster("edge").unwrap();
    rig.grant(false, json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]}])).await;
    let read = async || edge.owned::<Secret>().map(drop);
    let read = eventually(read, |read| !matches!(read, Err(Error::Unavailable { .. }))).await;
    assert!(matches!(read, Ok(Err(Error::Rebuilding { .. }))), "{read:?}");
    drop(pass);
    assert!(puppet.pass().await.cx.cluster("edge").unwrap().owned::<Secret>().unwrap().is_empty());
}
