//! What `apply` deletes, and what it doesn't.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, PersistentVolumeClaim, Secret, Service, ServiceAccount},
};
use kube::ResourceExt;
use serde_json::{Value, json};
use trueup::{Action, Controller, Error, Object, Source};
use trueup_testkit::{Match, eventually};
use trueup_tests::{Rig, pod};

use super::{Cx, Findings, Puppet, root, roots};
use crate::writes;

fn named(names: &str) -> Vec<Value> {
    names.split_terminator('.').map(|name| json!({"metadata": {"name": name}})).collect()
}

/// Makes the calls that the root has annotations for, each with the names that it lists.
async fn keep(root: Arc<ServiceAccount>, cx: Cx) -> Result<Action, Error> {
    for (call, names) in root.annotations() {
        let set = || cx.apply::<ConfigMap>(named(names));
        match call.as_str() {
            "child" => _ = cx.child::<ConfigMap>(named(names).pop()).await?,
            "default" => _ = set().await?,
            "other" => _ = set().set("other").await?,
            "protected" => _ = set().if_absent().await?,
            "retained" => _ = set().retained(true).await?,
            _ => {}
        }
    }
    Ok(Action::await_change())
}

fn keeper() -> Controller {
    Controller::with_roots(roots(), keep).owns(Source::<ConfigMap>::all())
}

async fn ask(rig: &Rig, operator: &trueup_tests::Operator, calls: Value) -> String {
    rig.patch("ServiceAccount", "root", json!({"metadata": {"annotations": calls}})).await;
    operator.poke(rig, "ServiceAccount", "root").await;
    rig.names("ConfigMap").await.join(" ")
}

#[tokio::test]
async fn a_set_deletes_only_its_own_members_and_the_rest_are_shown_as_leftovers() {
    let rig = Rig::new().await;
    let operator = rig.run(keeper()).await;
    rig.create(root("root")).await;
    let calls = json!({"child": "single", "default": "a.b", "other": "c"});
    assert_eq!(ask(&rig, &operator, calls).await, "a b c single");
    let mut copy = rig.get("ConfigMap", "b").await;
    (copy["metadata"]["name"], copy["metadata"]["resourceVersion"]) = ("copy".into(), Value::Null);
    rig.create(copy).await;

    let calls = json!({"child": null, "default": "a", "other": null});
    assert_eq!(ask(&rig, &operator, calls).await, "a c copy single");
    let event = rig.until_event("Deleted").await;
    assert!(event.starts_with("`apply` at runtime/sets.rs:"), "{event}");
    assert!(event.ends_with(&format!("deleted ConfigMap {}/b", rig.namespace)), "{event}");
    let leftovers = operator.why("serviceaccount", "root").await.unwrap().leftovers;
    let [of_set, single] = &leftovers[..] else { panic!("{leftovers:?}") };
    assert!(
        of_set.contains("/c is")
            && of_set.contains(r#".set("other")"#)
            && single.contains("`cx.delete`")
    );
    assert_eq!(operator.metric("trueup_leftover_children").await, 2.0);

    rig.delete("ConfigMap", "single").await;
    operator.until_metric("trueup_leftover_children", |count| count == 1.0).await;
    rig.delete("ServiceAccount", "root").await;
    operator.until_metric("trueup_leftover_children", |count| count == 0.0).await;
}

#[tokio::test]
async fn an_option_protects_a_child_that_was_made_without_it() {
    for option in ["protected", "retained"] {
        let rig = Rig::new().await;
        let (operator, maps) = (rig.run(keeper()).await, rig.ledger("ConfigMap").await);
        rig.create(root("root")).await;
        ask(&rig, &operator, json!({"default": "a"})).await;
        ask(&rig, &operator, json!({"default": null, option: "a"})).await;
        assert_eq!(ask(&rig, &operator, json!({"default": "b", option: null})).await, "a b");
        let is_retained = option == "retained";
        assert_eq!(operator.metric("trueup_leftover_children").await == 0.0, is_retained);

        rig.delete("ServiceAccount", "root").await;
        maps.until(|counts| counts.deleted == if is_retained { 1 } else { 2 }).await.unwrap();
        rig.create(root("root")).await;
        assert_eq!(ask(&rig, &operator, json!({"default": "a"})).await, "a");
        assert_eq!(maps.sync().await.unwrap().created, if is_retained { 2 } else { 3 });
        assert_eq!(ask(&rig, &operator, json!({"default": ""})).await, "");
    }
}

#[tokio::test]
async fn a_claim_is_neither_deleted_nor_replaced_unless_the_call_says_so() {
    let rig = Rig::new().await;
    let claims = Source::<PersistentVolumeClaim>::all();
    let mut puppet = Puppet::start(&rig, |controller| controller.owns(claims)).await;
    let pass = puppet.pass().await;
    let apply = |mode: Option<&str>| {
        let spec =
            |mode| json!({"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}});
        pass.cx.forget_names();
        pass.cx.apply::<PersistentVolumeClaim>(
            mode.map(|mode| json!({"metadata": {"name": "data"}, "spec": spec(mode)})),
        )
    };
    let made = apply(Some("ReadWriteOnce")).await.unwrap().read().unwrap();
    assert_eq!(
        (made[0].controller_uid(), pass.cx.owned::<PersistentVolumeClaim>().unwrap().len()),
        (None, 1)
    );
    assert_eq!(apply(Some("ReadWriteMany")).recreating().await.unwrap_err().code(), Some(422));
    apply(None).await.unwrap();
    assert_eq!(rig.proxy.count(Match::delete("persistentvolumeclaims")), 0);

    apply(Some("ReadWriteOnce")).retained(false).await.unwrap();
    apply(None).retained(false).await.unwrap();
    assert_eq!(rig.proxy.count(Match::delete("persistentvolumeclaims")), 1);
}

#[tokio::test]
async fn an_old_member_goes_only_once_the_new_one_is_made_or_if_it_is_in_the_way() {
    let rig = Rig::new().await;
    let declare = |controller: Controller| controller.applies::<Service>().applies::<Secret>();
    let mut puppet = Puppet::start(&rig, declare).await;
    let pass = puppet.pass().await;
    let service = async |name: &str, port: Value| {
        pass.cx.forget_names();
        let service =
            json!({"metadata": {"name": name}, "spec": {"type": "NodePort", "ports": [port]}});
        (pass.cx.apply::<Service>([service]).await.is_ok(), rig.names("Service").await.join(" "))
    };
    assert_eq!(service("old", json!({"port": 80})).await, (true, "old".into()));
    let mut port = rig.get("Service", "old").await["spec"]["ports"][0].take();
    assert_eq!(service("not.valid", json!({"port": 80})).await, (false, "old".into()));
    assert_eq!(service("not.valid", port.clone()).await, (false, "old".into()));
    assert_eq!(service("new", port.take()).await, (true, "new".into()));

    let secrets = async |names| {
        pass.cx.forget_names();
        pass.cx.apply::<Secret>(named(names)).await.map(drop)
    };
    secrets("a.b").await.unwrap();
    let hard = json!({"secrets": "2"});
    rig.create(json!({"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}))
        .await;
    rig.set_status("ResourceQuota", "q", json!({"hard": hard, "used": hard})).await;
    let trial = || rig.try_create(json!({"kind": "Secret", "metadata": {"name": "trial"}}), true);
    _ = eventually(trial, |result| result.as_ref().is_err_and(|error| error.contains("exceeded")))
        .await
        .unwrap();
    assert!(secrets("c").await.unwrap_err().is_transient());
    assert_eq!(rig.names("Secret").await, ["b"]);
}

#[tokio::test]
async fn a_rollout_waits_for_a_status_that_answers_the_edit_and_survives_a_restart() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let controller = || {
        let findings = findings.clone();
        let reconcile = move |root: Arc<ServiceAccount>, cx: Cx| {
            let findings = findings.clone();
            async move {
                let labels = json!({"version": root.annotations()["version"], "app": "x"});
                let template =
                    json!({"metadata": {"labels": labels}, "spec": pod("", json!({}))["spec"]});
                let spec = json!({"selector": {"matchLabels": {"app": "x"}}, "template": template});
                let names = root.annotations()["names"].split('.');
                let set = cx.apply::<Deployment>(
                    names.map(|name| json!({"metadata": {"name": name}, "spec": spec})),
                );
                let set = set
                    .one_at_a_time(|set: &Object<Deployment>| {
                        json!(set.status)["readyReplicas"] == 1
                    })
                    .await?;
                findings.note(format!("{} {}", set.updated(), set.waiting_for().unwrap_or("done")));
                Ok::<_, Error>(Action::await_change())
            }
        };
        Controller::with_roots(roots(), reconcile).owns(Source::<Deployment>::all())
    };
    let edit = async |edit: Value| {
        rig.patch("ServiceAccount", "root", json!({"metadata": {"annotations": edit}})).await
    };
    let report = async |name, seen: u8, ready: u8| {
        let status = json!({"observedGeneration": seen, "replicas": 1, "readyReplicas": ready});
        rig.set_status("Deployment", name, status).await;
    };
    let generations = async || {
        Value::from_iter(
            rig.list("Deployment").await.iter().map(|set| set["metadata"]["generation"].clone()),
        )
    };
    rig.create(root("root")).await;
    edit(json!({"version": "1", "names": "c.b.a"})).await;
    let operator = rig.run(controller()).await;
    findings.until("3 c").await;
    for name in ["a", "b", "c"] {
        report(name, 1, 1).await;
    }
    findings.until("3 done").await;

    edit(json!({"version": "2"})).await;
    findings.until("1 c").await;
    drop(operator);
    let operator = rig.run(controller()).await;
    operator.poke(&rig, "ServiceAccount", "root").await;
    assert_eq!(generations().await, json!([1, 1, 2]));

    // The new version never gets ready, and the mended one need not wait for that.
    report("c", 2, 0).await;
    edit(json!({"version": "3", "names": "c.b"})).await;
    rig.until("Deployment", "c", |set| set["metadata"]["generation"] == 3).await;
    report("c", 3, 1).await;
    findings.until("2 b").await;
    assert_eq!(generations().await, json!([1, 2, 3]));
    report("b", 2, 1).await;
    findings.until("2 done").await;
    assert_eq!(generations().await, json!([2, 3]));
}

#[tokio::test]
async fn a_manifest_that_differs_at_every_pass_gets_a_warning_and_one_that_follows_its_root_none() {
    let rig = Rig::new().await;
    let reconcile = async |root: Arc<ServiceAccount>, cx: Cx| {
        let is_random = cx.key().name() == "random";
        let value = if is_random {
            Some(getrandom::u64().unwrap().to_string())
        } else {
            root.resource_version()
        };
        let secret = json!({"metadata": {"name": cx.key().name()}, "stringData": {"fixed": "a", "key": value}});
        cx.apply::<Secret>([secret]).await?;
        Ok::<_, Error>(Action::requeue(Duration::from_millis(if is_random {
            50
        } else {
            3_600_000
        })))
    };
    let operator = rig.run(Controller::with_roots(roots(), reconcile).applies::<Secret>()).await;
    rig.create(root("follower")).await;
    for _ in 0..5 {
        operator.poke(&rig, "ServiceAccount", "follower").await;
    }
    assert!(writes(&rig) >= 5 && rig.list("Event").await.is_empty());
    rig.create(root("random")).await;
    let warning = rig.until_event("UnsteadyManifest").await;
    assert!(
        warning.starts_with(&format!(
            "every pass changes data.key of Secret {}/random,",
            rig.namespace
        )),
        "{warning}"
    );
}
