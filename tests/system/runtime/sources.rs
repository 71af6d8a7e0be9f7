//! Field selectors, filters that combine, and roots that are views.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trueup::{
    Action, Context, Controller, Error, Index, Lenient, Lifecycle, Object, Root, Selector, Source,
    View,
};
use trueup_tests::{Operator, Rig, condition, pod};

use super::{
    Findings, Puppet, names, root,
    website::{self, Website, add_theirs, website},
};

#[tokio::test]
async fn a_field_selector_holds_for_the_watch_for_own_writes_and_for_the_rights() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let controller = || {
        findings
            .controller(|cx| {
                let all = Selector::default();
                Ok(names(cx.read::<Pod>().list(&all)?) + &names(cx.read::<ConfigMap>().list(&all)?))
            })
            .reads(Source::<Pod>::all().without_field("status.phase", "Failed"))
            .reads(Source::<ConfigMap>::all().with_field("metadata.name", "wanted"))
    };
    let rules = trueup::rbac::rules(&[controller()], &rig.settings()).unwrap();
    let rules = json!(rules.namespaces[&rig.namespace]);
    assert!(rules.to_string().contains(r#""resourceNames":["wanted"]"#), "{rules}");
    let _operator = Operator::start(rig.grant(false, rules).await, rig.settings(), [controller()]);
    for object in [root("root"), pod("a", json!({})), pod("b", json!({}))] {
        rig.create(object).await;
    }
    for name in ["other", "wanted"] {
        rig.create(json!({"kind": "ConfigMap", "metadata": {"name": name}})).await;
    }
    findings.until(r#"["a", "b"]["wanted"]"#).await;
    rig.set_status("Pod", "a", json!({"phase": "Failed"})).await;
    findings.until(r#"["b"]["wanted"]"#).await;

    let rig = Rig::new().await;
    let tls = Source::<Secret>::all().with_field("type", "example.com/a,b=c");
    let mut puppet = Puppet::start(&rig, |controller| controller.reads(tls)).await;
    rig.proxy.hold_events("secrets");
    let pass = puppet.pass().await;
    for (name, type_) in [("in", "example.com/a,b=c"), ("out", "Opaque")] {
        let secret =
            serde_json::from_value(json!({"metadata": {"name": name}, "type": type_})).unwrap();
        pass.cx.create_owned::<Secret>(secret).await.unwrap();
    }
    assert_eq!(names(pass.cx.owned::<Secret>().unwrap()), r#"["in"]"#);
}

#[tokio::test]
async fn filters_combine_in_lists_and_in_tallies() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let controller = findings.controller(|cx| {
        let by_letter = Index::new("letter", |pod: &Object<Pod>| pod.name().chars().next());
        let red: Selector = "colour=red".parse()?;
        let (both, either) = (by_letter.key('a').and(&red), by_letter.key('a').or(&red));
        let count = cx.read::<Pod>().count(either.clone(), |_| true)?;
        Ok(format!("{} {} {count}", names(cx.read().list(both)?), names(cx.read().list(either)?)))
    });
    let operator = rig.run(controller.reads(Source::<Pod>::all())).await;
    rig.create(root("root")).await;
    for (name, colour) in [("a1", "red"), ("a2", "blue"), ("b1", "red")] {
        rig.create(pod(name, json!({"colour": colour}))).await;
    }
    findings.until(r#"["a1"] ["a1", "a2", "b1"] 3"#).await;
    operator.until_rest().await;

    let passes = findings.all().len();
    rig.create(pod("b2", json!({"colour": "blue"}))).await;
    rig.patch("Pod", "b1", json!({"metadata": {"labels": null}})).await;
    findings.until(r#"["a1"] ["a1", "a2"] 2"#).await;
    assert_eq!(findings.all().len(), passes + 1);
}

#[derive(Deserialize, Serialize, PartialEq)]
struct Nothing {}

impl View for Nothing {
    type Of = Website;
}

#[tokio::test]
async fn a_root_that_is_a_view_sleeps_through_the_rest_and_shares_the_status() {
    let rig = website::rig().await;
    let reconcile = async |site: Arc<Root<Nothing>>, cx: Context<Root<Nothing>>| {
        let status = json!({"running": site.metadata.generation});
        cx.conclude(Ok(Action::await_change()), status, [cx.condition("Ready", true, "Up", "")])
            .await
    };
    let operator = rig.run(Controller::new(reconcile)).await;
    rig.create(website("blog", 1)).await;
    rig.until_status("Website", "blog", json!({"running": 1})).await;
    add_theirs(&rig, "blog").await;
    rig.patch("Website", "blog", json!({"spec": {"replicas": 2}})).await;
    let site = rig.until_status("Website", "blog", json!({"running": 2, "visits": 9})).await;
    assert_eq!(condition(&site, "Theirs")["status"], "True");
    operator.until_rest().await;
    assert_eq!(operator.passes().await, 2);
}

#[tokio::test]
async fn a_root_that_does_not_decode_gets_passes_and_can_be_deleted() {
    type Site = Root<Lenient<Website>>;
    let rig = website::rig().await;
    let reconcile = async |site: Arc<Site>, cx: Context<Site>| {
        if cx.finalizer("example.com/dns", async { Ok::<_, Error>(()) }).await?
            == Lifecycle::Terminating
        {
            return Ok(Action::await_change());
        }
        let Lenient(site) = &**site;
        let site = site.as_ref().map_err(|why| Error::permanent("InvalidSpec", why.clone()))?;
        cx.conclude(Ok(Action::await_change()), json!({"running": site.spec.replicas}), []).await
    };
    let operator = rig.run(Controller::new(reconcile)).await;
    rig.create(website("blog", 1)).await;
    rig.until_status("Website", "blog", json!({"running": 1})).await;
    operator.poke(&rig, "Website", "blog").await;
    operator.until_rest().await;

    rig.patch("Website", "blog", json!({"spec": {"replicas": 300}})).await;
    let site = rig
        .until("Website", "blog", |site| condition(site, "Reconciled")["status"] == "False")
        .await;
    assert!(
        condition(&site, "Reconciled")["message"].to_string().contains("spec.replicas"),
        "{site}"
    );
    rig.delete("Website", "blog").await;
    rig.until("Website", "blog", Value::is_null).await;
}
