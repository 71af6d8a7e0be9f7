//! The life of children, and the checks that watch over it.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret},
    networking::v1::Ingress,
};
use kube::{
    Api, CustomResourceExt,
    api::{DeleteParams, PropagationPolicy},
};
use serde_json::{Value, json};
use trueup::{Controller, Source};
use trueup_sim::{Check, Fault, Sim, Step, World, act, apply, delete};

use crate::{
    cut_short::{self, EXITS, example},
    database::{Cx, Database, config_map, done, fails, orders, sim},
};

fn owning(controller: Controller) -> Controller {
    let controller = controller.owns(Source::<Secret>::all()).owns(Source::<Pod>::all());
    controller.applies::<ConfigMap>().applies::<Deployment>().applies::<StatefulSet>()
}

fn delete_pod(name: &'static str) -> Step {
    act("delete a pod", move |client| async move {
        Api::<Pod>::default_namespaced(client).delete(name, &Default::default()).await
    })
}

fn pod(name: &str, container: Value) -> Value {
    let mut pod = json!({"metadata": {"name": name}, "spec": {"containers": [container]}});
    pod["spec"]["containers"][0]["name"] = "main".into();
    pod
}

fn workload(annotations: Value) -> Value {
    let (labels, spec) = (json!({"app": "orders"}), pod("", json!({"image": "a"}))["spec"].take());
    let template =
        json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec});
    json!({"metadata": {"name": "orders"}, "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}})
}

fn ready(world: &World<'_>) -> usize {
    world.live::<Pod>().iter().filter(|pod| json!(pod.status)["phase"] == "Running").count()
}

fn postgres() -> Sim {
    Sim::new(cut_short::controller).crd(example::Postgres::crd())
}

/// Whether each child that the Postgres wants has been made at most once, and never edited.
fn is_untouched(world: &World<'_>, primaries: usize) -> bool {
    let made = [
        world.created::<Secret>(),
        world.created::<PersistentVolumeClaim>(),
        world.created::<Ingress>(),
    ];
    let live = [
        world.live::<Secret>().len(),
        world.live::<PersistentVolumeClaim>().len(),
        world.live::<Ingress>().len(),
    ];
    made == live
        && made.iter().zip([1, 3, 1]).all(|(made, wanted)| *made <= wanted)
        && world.created::<Pod>() <= 2 + primaries
        && world.live::<Pod>().iter().all(|pod| pod.metadata.generation == Some(1))
}

#[test]
fn a_database_that_is_cut_short_anywhere_loses_nothing() {
    for exit in EXITS {
        let cuts = || (1..=example::STOPS).map(|stop| apply(cut_short::orders(Some((stop, exit)))));
        let growing = cuts().fold(postgres(), Sim::step).step(apply(cut_short::orders(None)));
        let grown = cuts()
            .fold(growing.eventually("three instances", |world| ready(world) == 3), Sim::step);
        grown
            .step(apply(cut_short::orders(None)).and(delete_pod("orders-0")))
            .eventually("all is there", |world| {
                ready(world) == 3 && world.live::<Ingress>().len() == 1
            })
            .always("nothing is deleted or rewritten", |world| is_untouched(world, 2))
            .skip(Check::Panics)
            // The status tells of the cut, and of whatever failed last.
            .ignore("status")
            .seeds(3)
            .run();
    }
}

#[test]
fn a_database_rolls_grows_shrinks_and_keeps_its_claims_under_every_fault() {
    let with = |changes: Value| {
        let mut db = cut_short::orders(None);
        json_patch::merge(&mut db, &json!({"spec": changes}));
        db
    };
    let sizes = |world: &World<'_>| {
        let claims = world.live::<PersistentVolumeClaim>();
        Value::from_iter(
            claims.iter().map(|claim| json!(claim.status)["capacity"]["storage"].take()),
        )
    };
    let edited = json!({"image": "postgres:18", "storage": "2Gi"});
    postgres()
        .step(apply(with(json!({}))))
        .step(delete_pod("orders-0"))
        .during("the replicas stay up", |world| ready(world) >= 2)
        .step(apply(with(edited.clone())))
        .eventually("the claims have grown", move |world| {
            sizes(world) == json!(["2Gi", "2Gi", "2Gi"])
        })
        .step(apply(with(
            json!({"image": "postgres:18", "storage": "2Gi", "replicas": 0, "host": null}),
        )))
        .eventually("the primary is left", |world| {
            ready(world) == 1 && world.all::<Ingress>().is_empty()
        })
        .step(delete(with(json!({}))))
        .step(apply(with(edited)))
        .eventually("three instances", |world| ready(world) == 3)
        .always("three claims", |world| {
            let made = world.created::<PersistentVolumeClaim>();
            made <= 3 && made == world.live::<PersistentVolumeClaim>().len()
        })
        .without_fault(Fault::Hurry)
        .seeds(30)
        .run();
}

#[test]
fn a_rollout_takes_down_one_member_at_a_time_and_a_resize_none() {
    let test = |rolls: bool| {
        let reconcile = move |root: Arc<Database>, cx: Cx, _| async move {
            let (version, cpu) = (root.spec.size % 10, 1 + root.spec.size / 10);
            let container = json!({"image": "a", "args": [version.to_string()], "resources": {"requests": {"cpu": cpu}}});
            let set = cx
                .apply::<Pod>(["a", "b", "c"].map(|name| pod(name, container.clone())))
                .recreating();
            let is_ready = |pod: &trueup::Object<Pod>| json!(pod.status)["phase"] == "Running";
            if rolls {
                set.one_at_a_time(is_ready).await?
            } else {
                set.await?
            };
            done()
        };
        sim(owning, reconcile)
            .step(apply(orders(1)))
            .step(apply(orders(2)))
            .during("two are up", |world| ready(world) >= 2)
            .eventually("all are new", |world| world.created::<Pod>() == 6 && ready(world) == 3)
            .step(apply(orders(12)))
            .during("all are up", |world| ready(world) == 3)
            .eventually("all are larger", |world| {
                world.live::<Pod>().iter().all(|pod| {
                    json!(pod.spec)["containers"][0]["resources"]["requests"]["cpu"] == "2"
                })
            })
            .seeds(40)
    };
    test(true).run();
    fails(test(false), Check::Always, &["in step 2", "\"two are up\" doesn't hold"]);
}

#[test]
fn a_dropped_member_that_waits_for_a_rollout_is_not_blamed_on_the_call() {
    let reconcile = |root: Arc<Database>, cx: Cx, _| async move {
        let pods = (0..root.spec.size).map(|n| pod(&format!("p{n}"), json!({"image": "a"})));
        cx.apply::<Pod>(pods).one_at_a_time(|_| false).await?;
        done()
    };
    let test = sim(owning, reconcile).step(apply(orders(2))).step(apply(orders(1)));
    fails(test, Check::Leftovers, &["Pod default/p1 is no longer named: its set will delete it"]);
}

#[test]
fn a_set_that_is_replaced_around_its_pods_keeps_them_and_leaks_none() {
    let reconcile = |root: Arc<Database>, cx: Cx, _| async move {
        let mut set = workload(json!({}));
        set["spec"]["serviceName"] = format!("v{}", root.spec.size).into();
        cx.apply::<StatefulSet>([set]).recreating().propagation(PropagationPolicy::Orphan).await?;
        done()
    };
    let restart = || {
        act("restart the rollout", |client| async {
            let patch = json!({"spec": {"template": {"metadata": {"annotations": {"restartedAt": "now"}}}}});
            Api::<StatefulSet>::default_namespaced(client)
                .patch("orders", &Default::default(), &kube::api::Patch::Merge(patch))
                .await
        })
    };
    let replaced =
        || sim(owning, reconcile).step(apply(orders(1))).step(restart()).step(apply(orders(2)));
    let is_clean =
        |world: &World<'_>| world.all::<Pod>().is_empty() && world.all::<Database>().is_empty();
    replaced()
        .during("no pod is rolled", |world| {
            world.created::<Pod>() == 4 || world.all::<Database>().is_empty()
        })
        .step(delete(orders(2)))
        .eventually("nothing is left", is_clean)
        .seeds(100)
        .run();

    for params in [DeleteParams::background(), DeleteParams::foreground()] {
        let midway = act("delete it while its pods have no owner", move |client| {
            let params = params.clone();
            async move {
                let pods = Api::<Pod>::default_namespaced(client.clone());
                while pods.get("orders-0").await?.metadata.owner_references.is_some() {
                    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
                }
                Api::<Database>::default_namespaced(client).delete("orders", &params).await
            }
        });
        sim(owning, reconcile)
            .step(apply(orders(1)))
            .step(apply(orders(2)).and(midway))
            .eventually("nothing is left", is_clean)
            .skip(Check::Surplus)
            .seeds(30)
            .run();
    }
}

#[test]
fn a_secret_that_goes_while_its_pod_is_down_is_data_loss() {
    let reconcile = |root: Arc<Database>, cx: Cx, _| async move {
        let primary = pod("primary", json!({"image": "a", "args": [root.spec.size.to_string()]}));
        let primary = cx.child::<Pod>(primary).recreating().await?;
        let is_up = json!(primary.status)["phase"] == "Running";
        cx.apply::<Secret>(is_up.then(|| json!({"metadata": {"name": "keys"}}))).await?;
        done()
    };
    let test = |step| sim(owning, reconcile).step(apply(orders(1))).step(step).seeds(1);
    let call = "Secret keys is deleted by `apply` at simulator/children.rs:";
    fails(test(delete_pod("primary")), Check::DataLoss, &[call, "though no step asked"]);
    fails(test(apply(orders(2))), Check::DataLoss, &[call, "and then made again"]);
    test(delete(orders(1))).run();
}

#[test]
fn a_test_that_ends_with_a_leftover_is_told_what_would_remove_it() {
    let reconcile = |root: Arc<Database>, cx: Cx, _| async move {
        if root.spec.size == 1 {
            cx.apply::<ConfigMap>([config_map("extra", 1)]).set("extras").await?;
        }
        done()
    };
    let test = sim(owning, reconcile).step(apply(orders(1))).step(apply(orders(2)));
    let says =
        r#"ConfigMap default/extra is no longer named: `cx.apply::<ConfigMap>(..).set("extras")`"#;
    fails(test, Check::Leftovers, &[says]);
}

#[test]
fn a_random_value_or_the_real_time_in_a_manifest_fails_with_its_field_and_no_seed() {
    let values: [fn() -> String; 2] = [
        || getrandom::u64().unwrap().to_string(),
        || jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
    ];
    for value in values {
        let reconcile = move |_, cx: Cx, _| async move {
            cx.child::<Secret>(
                json!({"metadata": {"name": "login"}, "stringData": {"key": value()}}),
            )
            .await?;
            cx.apply::<ConfigMap>([config_map("copy", value())]).await.and(done())
        };
        let test = sim(owning, reconcile).step(apply(orders(1))).seeds(0);
        fails(
            test,
            Check::Rewrites,
            &["Secret login is rewritten", "a new data.key", "`if_absent`"],
        );
    }
}

#[test]
fn a_generated_password_that_rolls_a_deployment_is_deterministic() {
    let reconcile = |_, cx: Cx, _| async move {
        let secret = json!({"metadata": {"name": "login"}, "stringData": {"key": getrandom::u64().unwrap().to_string()}});
        let secret = cx.child::<Secret>(secret).if_absent().await?;
        cx.apply::<Deployment>([workload(json!({"password": secret.content_hash()}))])
            .await
            .and(done())
    };
    sim(owning, reconcile)
        .step(apply(orders(1)))
        .eventually("two pods", |world| ready(world) == 2)
        .seeds(33)
        .run();
}

#[test]
fn a_child_that_is_made_once_and_ends_at_once_is_not_made_again_by_a_late_create() {
    let reconcile = |_, cx: Cx, _| async move {
        let mut spec = pod("", json!({"image": "a"}))["spec"].take();
        spec["restartPolicy"] = "Never".into();
        let spec = json!({"ttlSecondsAfterFinished": 0, "template": {"spec": spec}});
        cx.create_once::<Job>(json!({"metadata": {"name": "migrate"}, "spec": spec}))
            .await
            .and(done())
    };
    let summary = sim(|controller| controller.owns(Source::<Job>::all()), reconcile)
        .step(apply(orders(1)))
        .eventually("it is collected", |world| world.all::<Job>().is_empty())
        .always("one Job", |world| world.created::<Job>() <= 1)
        .faults([Fault::LateCommit, Fault::LostReply, Fault::Restart])
        .seeds(150)
        .try_run();
    assert!(summary.unwrap().faults[&Fault::LateCommit] > 50);
}

#[test]
fn an_early_return_does_not_let_a_finished_job_go_unseen() {
    let reconcile = |root: Arc<Database>, cx: Cx, _| async move {
        if root.spec.size != 2 {
            let job = cx.create_once::<Secret>(json!({"metadata": {"name": "job"}})).await?;
            let size = job.filter(|job| job.is_terminating()).map(|_| root.spec.size);
            cx.merge_status(size.map(|size| json!({"size": size})), []).await?;
        }
        done()
    };
    let job = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "job"}});
    sim(owning, reconcile)
        .step(apply(orders(1)))
        .step(apply(orders(2)))
        .step(delete(job))
        .step(apply(orders(3)))
        .eventually("its end is seen", |world| {
            world.all::<Secret>().is_empty()
                && json!(world.get::<Database>("orders"))["status"]["size"] == 3
        })
        .without_fault(Fault::Hurry)
        .seeds(20)
        .run();
}
