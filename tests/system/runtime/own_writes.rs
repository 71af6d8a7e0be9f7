//! Every read shows the process's own writes, with no help from the watch.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use kube::{
    Api,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, from_value, json};
use trueup::{Action, Context, Controller, Error, Manager, Metadata, Selector, Source};
use trueup_controllers::pod_set::PodSet;
use trueup_testkit::{PodState, eventually};
use trueup_tests::{Rig, pod};

use super::{Cx, Puppet};
use crate::{pod_set, reads};

fn map(name: &str, metadata: Value) -> ConfigMap {
    let mut map = json!({"metadata": metadata, "data": {"key": "created"}});
    map["metadata"]["name"] = name.into();
    from_value(map).unwrap()
}

fn value(cx: &Cx, name: &str) -> Option<String> {
    cx.get::<ConfigMap>(name).unwrap().map(|map| map.data.as_ref().unwrap()["key"].clone())
}

fn setting(value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"key": value}})
}

#[tokio::test]
async fn every_verb_of_a_plain_api_shows_at_once_and_late_events_take_nothing_back() {
    let rig = Rig::new().await;
    rig.proxy.hold_events("configmaps");
    let mut puppet =
        Puppet::start(&rig, |controller| controller.reads(Source::<ConfigMap>::all())).await;
    let pass = puppet.pass().await;
    let (cx, maps, lists) = (&pass.cx, pass.cx.api::<ConfigMap>(), reads(&rig));
    let (post, patch, delete) =
        (PostParams::default(), PatchParams::apply("test"), DeleteParams::default());

    let mut a = maps.create(&post, &map("a", json!({}))).await.unwrap();
    assert_eq!(value(cx, "a").unwrap(), "created");
    a.data = from_value(json!({"key": "replaced"})).unwrap();
    maps.replace("a", &post, &a).await.unwrap();
    assert_eq!(value(cx, "a").unwrap(), "replaced");
    maps.patch("a", &patch, &Patch::Merge(setting("patched"))).await.unwrap();
    assert_eq!(value(cx, "a").unwrap(), "patched");
    let mut b = setting("applied");
    b["metadata"] = json!({"name": "b"});
    maps.patch("b", &patch, &Patch::Apply(b)).await.unwrap();
    assert_eq!(value(cx, "b").unwrap(), "applied");
    maps.patch("a", &patch.clone().dry_run(), &Patch::Merge(setting("dry"))).await.unwrap();
    maps.delete("a", &delete.clone().dry_run()).await.unwrap();
    assert_eq!(value(cx, "a").unwrap(), "patched");
    maps.delete("a", &delete).await.unwrap();
    assert_eq!(value(cx, "a"), None);

    maps.create(&post, &map("a", json!({"finalizers": ["example.com/hold"]}))).await.unwrap();
    maps.delete("a", &delete).await.unwrap();
    assert!(cx.get::<ConfigMap>("a").unwrap().unwrap().is_terminating());
    maps.patch("a", &patch, &Patch::Merge(json!({"metadata": {"finalizers": null}})))
        .await
        .unwrap();
    assert_eq!((value(cx, "a"), reads(&rig)), (None, lists));

    // These replies don't say what was stored, so each costs a list.
    maps.patch_metadata("b", &patch, &Patch::Merge(setting("blind"))).await.unwrap();
    assert_eq!(value(cx, "b").unwrap(), "blind");
    rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "unseen"}, "data": {"key": ""}}))
        .await;
    maps.delete_collection(&delete, &ListParams::default()).await.unwrap();
    assert!(cx.read::<ConfigMap>().list(Selector::default()).unwrap().is_empty());

    drop(pass);
    let mut pass = puppet.pass().await;
    assert!(pass.cx.read::<ConfigMap>().list(Selector::default()).unwrap().is_empty());
    drop(pass);
    rig.proxy.release_events("configmaps");
    rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "last"}})).await;
    pass = puppet.pass().await;
    drop(pass);
    let report = puppet
        .operator
        .until_why("serviceaccount", "root", |report| report.passes.len() == 3)
        .await;
    assert_eq!(
        Vec::from_iter(report.passes[2].causes.iter().map(|cause| cause.object.clone().unwrap())),
        [format!("ConfigMap {}/last", rig.namespace)]
    );
}

#[tokio::test]
async fn subresources_and_graceful_deletions_show_at_once() {
    let rig = Rig::new().await;
    let nodes = rig.nodes(PodState::Ready).await;
    nodes.hold_deletions();
    for name in ["deleted", "evicted"] {
        rig.create(pod(name, json!({}))).await;
        rig.until("Pod", name, |pod| pod["status"]["phase"] == "Running").await;
    }
    rig.create(pod_set("web", 1)).await;
    ["pods", "podsets", "namespaces"].iter().for_each(|resource| rig.proxy.hold_events(resource));
    let declare = |controller: Controller| {
        controller
            .reads(Source::<Pod>::all().packed())
            .reads(Source::<PodSet>::all())
            .reads(Source::<Metadata<Namespace>>::all())
    };
    let mut puppet = Puppet::start(&rig, declare).await;
    let pass = puppet.pass().await;
    let (cx, pods) = (&pass.cx, pass.cx.api::<Pod>());

    pods.patch_status(
        "deleted",
        &Default::default(),
        &Patch::Merge(json!({"status": {"message": "hi"}})),
    )
    .await
    .unwrap();
    assert_eq!(
        *cx.get::<Pod>("deleted").unwrap().unwrap(),
        from_value(rig.get("Pod", "deleted").await).unwrap()
    );
    pods.delete("deleted", &Default::default()).await.unwrap();
    pods.evict("evicted", &Default::default()).await.unwrap();
    assert_eq!(cx.read::<Pod>().count(Selector::default(), |pod| pod.is_terminating()).unwrap(), 2);
    pods.delete("deleted", &DeleteParams::default().grace_period(0)).await.unwrap();
    assert!(cx.get::<Pod>("deleted").unwrap().is_none());

    cx.api::<PodSet>()
        .patch_scale("web", &Default::default(), &Patch::Merge(json!({"spec": {"replicas": 7}})))
        .await
        .unwrap();
    assert_eq!(cx.get::<PodSet>("web").unwrap().unwrap().spec.replicas, 7);

    let doomed = rig.plane.namespace().await.unwrap();
    rig.patch("Namespace", &doomed, json!({"metadata": {"finalizers": ["example.com/hold"]}}))
        .await;
    Api::<Namespace>::all(cx.client()).delete(&doomed, &Default::default()).await.unwrap();
    assert!(cx.get::<Metadata<Namespace>>(&doomed).unwrap().unwrap().is_terminating());
}

#[tokio::test]
async fn reads_agree_with_the_sources_selector_and_nothing_leaks() {
    let rig = Rig::new().await;
    rig.proxy.hold_events("configmaps");
    let selected = Source::<ConfigMap>::all().matching("in=yes".parse().unwrap());
    let mut puppet = Puppet::start(&rig, |controller| controller.reads(selected)).await;
    let pass = puppet.pass().await;
    let (cx, maps) = (&pass.cx, pass.cx.api::<ConfigMap>());
    let label = async |name: &str, value: &str| {
        maps.patch(
            name,
            &Default::default(),
            &Patch::Merge(json!({"metadata": {"labels": {"in": value}}})),
        )
        .await
        .unwrap();
    };

    cx.create_owned(map("outside", json!({}))).await.unwrap();
    label("outside", "no").await;
    assert_eq!(value(cx, "outside"), None);
    maps.delete("outside", &Default::default()).await.unwrap();
    cx.create_owned(map("child", json!({"labels": {"in": "yes"}}))).await.unwrap();
    for (value, owned) in [("no", 0), ("yes", 1)] {
        label("child", value).await;
        assert_eq!(cx.owned::<ConfigMap>().unwrap().len(), owned);
    }
    maps.delete("child", &Default::default()).await.unwrap();
    assert!(cx.owned::<ConfigMap>().unwrap().is_empty());

    rig.proxy.release_events("configmaps");
    rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "last", "labels": {"in": "yes"}}}))
        .await;
    // The watch may confirm every write before it shows this one.
    eventually(async || cx.get::<ConfigMap>("last").unwrap(), Option::is_some).await.unwrap();
    assert_eq!(puppet.operator.metric("trueup_unconfirmed_writes").await, 0.0);
    assert_eq!(
        Vec::from_iter(
            cx.read::<ConfigMap>().list(Selector::default()).unwrap().iter().map(|map| map.name())
        ),
        ["last"]
    );
}

#[tokio::test]
async fn the_managers_client_shows_its_writes_too_and_wakes_their_readers() {
    let rig = Rig::new().await;
    rig.proxy.hold_events("configmaps");
    let (sender, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let controller = Controller::new(move |_, cx: Context<PodSet>| {
        std::future::ready(
            cx.get::<ConfigMap>("a")
                .map(|map| _ = sender.send(map.is_some()))
                .map(|()| Action::await_change()),
        )
    });
    let manager = Manager::new(rig.proxy.config())
        .unwrap()
        .settings(rig.settings())
        .controller(controller.reads(Source::<ConfigMap>::all()));
    let maps = Api::<ConfigMap>::namespaced(manager.client(), &rig.namespace);
    rig.create(pod_set("web", 0)).await;
    let test = async {
        assert_eq!(seen.recv().await, Some(false));
        maps.create(&Default::default(), &map("a", json!({}))).await.unwrap();
        assert_eq!(seen.recv().await, Some(true));
    };
    manager.run_until(test).await.unwrap();
    let late = maps.create(&Default::default(), &map("b", json!({}))).await;
    assert!(matches!(late.map_err(Error::from), Err(Error::NotLeading)));
}
