//! The project's own operators raise no alarm. `TRUEUP_SEEDS` sets the number of seeds for each.

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Pod, Secret},
    rbac::v1::ClusterRoleBinding,
};
use kube::{Api, CustomResourceExt};
use serde_json::{Value, json};
use trueup::{LeaderElection, Settings};
use trueup_controllers::{
    app, catalog_source, machine::Machine, machine_set, pod_healthy_set, pod_set,
};
use trueup_sim::{Fault, Sim, Step, act, apply, delete};

#[expect(dead_code, reason = "the simulation is the program's main")]
mod website {
    include!("../../examples/website.rs");

    pub fn sim() -> trueup_sim::Sim {
        trueup_sim::Sim::new(controller).crd(Website::crd())
    }
}

#[expect(dead_code, reason = "the simulation is the program's main")]
#[path = "../../examples/machine_provider.rs"]
mod machine_provider;

#[path = "../../examples/cache_operator"]
mod cache {
    pub mod api;
    pub mod backup;
    pub mod bucket;
    #[expect(clippy::module_inception, reason = "the example's files name each other so")]
    pub mod cache;
    pub mod v1;
    pub mod webhooks;
}

/// One of the sample manifests: the last in its file.
fn sample(text: &str, changes: Value) -> Value {
    let mut object = serde_saphyr::from_multiple::<Value>(text).unwrap().pop().unwrap();
    json_patch::merge(&mut object, &json!({"spec": changes}));
    object
}

fn example(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn ours(controller: trueup_controllers::Constructor) -> Sim {
    trueup_controllers::crds().into_iter().fold(Sim::new(controller), Sim::crd)
}

fn delete_a_pod() -> Step {
    act("delete a pod", |client| async {
        let pods = Api::<Pod>::default_namespaced(client);
        let first = pods.list(&Default::default()).await?.items.remove(0);
        pods.delete(&first.metadata.name.unwrap(), &Default::default()).await
    })
}

/// Returns the faults that struck.
#[track_caller]
fn passes(sim: Sim) -> Vec<Fault> {
    let summary = sim.seeds(40).try_run().unwrap();
    println!("{summary:?}");
    assert!(summary.faults.values().sum::<u64>() > summary.seeds, "{summary:?}");
    summary.faults.into_keys().collect()
}

#[test]
fn the_tutorial_shows_the_example() {
    assert!(
        include_str!("../../docs/tutorial.md").contains(include_str!("../../examples/website.rs"))
    );
}

#[test]
fn the_tutorial_under_every_fault() {
    let blog =
        |replicas: u8| example("Website", "blog", json!({"image": "nginx", "replicas": replicas}));
    let mut settings = Settings::default();
    settings.leader_election = Some(LeaderElection::new("leader"));
    let sim = website::sim()
        .settings(settings)
        .quiet_period(std::time::Duration::from_secs(40))
        .step(apply(blog(3)))
        .step(delete_a_pod())
        .eventually("three pods", |world| world.live::<Pod>().len() == 3)
        .step(apply(blog(1)))
        .step(delete(blog(1)))
        .eventually("no pods", |world| world.all::<Pod>().is_empty())
        .always("at most three pods", |world| world.live::<Pod>().len() <= 3);
    assert_eq!(passes(sim), Sim::FAULTS);
}

#[test]
fn pod_set() {
    let web = |replicas: u8| {
        sample(include_str!("../../examples/manifests/podset.yaml"), json!({"replicas": replicas}))
    };
    let mut other = web(2);
    other["metadata"]["name"] = "other".into();
    let ready = |world: &trueup_sim::World<'_>| {
        Some(world.get::<pod_set::PodSet>("web")?.status.as_ref()?.ready_replicas)
    };
    passes(
        ours(pod_set::controller)
            .step(apply(web(3)).and(apply(&other)))
            .step(delete_a_pod())
            .step(apply(web(1)))
            .eventually("one is ready", move |world| ready(world) == Some(1))
            .step(delete(web(1))),
    );
}

#[test]
fn machine_set_with_its_provider() {
    let workers = |replicas: u8| {
        sample(
            include_str!("../../examples/manifests/machineset.yaml"),
            json!({"replicas": replicas}),
        )
    };
    passes(
        ours(machine_set::controller)
            .controller(machine_provider::controller)
            .step(apply(workers(3)))
            .eventually("three are available", |world| {
                json!(world.get::<machine_set::MachineSet>("workers"))["status"]["availableReplicas"] == 3
            })
            .step(apply(workers(2)))
            .step(delete(workers(2)))
            .eventually("no machines", |world| world.all::<Machine>().is_empty()),
    );
}

#[test]
fn catalog_source() {
    let catalog = sample(include_str!("../../examples/manifests/catalogsource.yaml"), json!({}));
    let content = |version| crate::database::config_map("catalog", version);
    passes(
        ours(catalog_source::controller)
            .step(apply(&catalog))
            .step(apply(content(1)))
            .step(apply(content(2)))
            .eventually("one registry", |world| world.all::<Pod>().len() == 1)
            .step(delete(&catalog))
            .always("one registry, and its successor", |world| world.live::<Pod>().len() <= 2),
    );
}

#[test]
fn pod_healthy_set() {
    let healthy = sample(include_str!("../../examples/manifests/podhealthyset.yaml"), json!({}));
    let pod = |name: &str, app: &str| {
        let spec = json!({"containers": [{"name": "main", "image": "nginx"}]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": app}}, "spec": spec})
    };
    passes(
        ours(pod_healthy_set::controller)
            .given(pod("a", "web"))
            .given(pod("b", "db"))
            .step(apply(healthy).and(apply(pod("c", "web"))))
            .step(apply(pod("b", "web")))
            .step(delete(pod("a", "web")))
            .eventually("two are ready", |world| {
                json!(world.get::<pod_healthy_set::PodHealthySet>("web"))["status"]["readyPods"]
                    == 2
            }),
    );
}

#[test]
fn app() {
    let first = sample(include_str!("../../examples/manifests/app.yaml"), json!({}));
    let (mut edited, mut smaller) = (first.clone(), first.clone());
    edited["spec"]["resources"][0]["data"]["index.html"] = "Closed.".into();
    edited["spec"]["resources"][2]["spec"]["containers"][0]["args"] = json!(["nginx-debug"]);
    smaller["spec"]["resources"].as_array_mut().unwrap().truncate(1);
    passes(
        ours(app::controller)
            .step(apply(&first))
            .step(apply(edited))
            .eventually("the pod is replaced", |world| {
                world.live::<Pod>()[0].spec.as_ref().unwrap().containers[0].args.is_some()
            })
            .step(apply(smaller))
            .eventually("the ConfigMap is left", |world| {
                world.all::<Pod>().is_empty() && world.live::<ConfigMap>().len() == 1
            })
            .step(delete(first)),
    );
}

#[test]
fn the_whole_example_operator() {
    let shop = |replicas: u8, memory: u32, storage: u32| {
        example(
            "Cache",
            "shop",
            json!({"replicas": replicas, "memoryMib": memory, "storageGib": storage}),
        )
    };
    let (backup, folder) =
        (example("Backup", "nightly", json!({"cache": "shop"})), tempfile::tempdir().unwrap());
    let buckets = folder.path().to_owned();
    passes(
        Sim::new(cache::cache::controller)
            .controller(cache::backup::counter)
            .controller(move || {
                cache::backup::controller(cache::bucket::Buckets {
                    folder: buckets.clone(),
                    made: Default::default(),
                })
            })
            .webhooks(cache::webhooks::webhooks())
            .crd(cache::v1::Cache::crd())
            .crd(cache::api::Backup::crd())
            .step(apply(shop(2, 64, 1)))
            .step(apply(&backup))
            .eventually("it is backed up", |world| {
                world.live::<cache::api::Backup>()[0].is_complete()
            })
            .step(apply(shop(1, 128, 2)))
            .eventually("it opens in the second version", |world| {
                world.live::<cache::api::Cache>()[0].spec.server.storage_gib == Some(2)
            })
            .step(delete(&backup).and(delete(shop(1, 128, 2))))
            .eventually("nothing is left", |world| {
                world.all::<ClusterRoleBinding>().is_empty() && world.all::<Pod>().is_empty()
            })
            .always("one password", |world| world.created::<Secret>() <= 1)
            .always("one Job", |world| world.created::<Job>() <= 1),
    );
}
