//! The stand-ins for Kubernetes' controllers, and actors in their place.

use futures::TryStreamExt;
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet, StatefulSet},
    batch::v1::Job,
    core::v1::{PersistentVolumeClaim, Pod},
};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use trueup_sim::{Sim, StandIn, World, apply, delete};

fn cluster() -> Sim {
    Sim::kube(|_| std::future::pending::<()>()).seeds(5)
}

fn workload(kind: &str, image: &str, mut spec: Value) -> Value {
    let policy = if kind == "Job" { "Never" } else { "Always" };
    let pod = json!({"restartPolicy": policy, "containers": [{"name": "main", "image": image}]});
    spec["template"] = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod});
    if kind != "Job" {
        spec["selector"] = json!({"matchLabels": {"app": "web"}});
    }
    json!({"apiVersion": if kind == "Job" { "batch/v1" } else { "apps/v1" }, "kind": kind, "metadata": {"name": "web"}, "spec": spec})
}

/// The images of the pods that are running.
fn running(world: &World<'_>) -> Vec<String> {
    let pods =
        world.live::<Pod>().into_iter().filter(|pod| json!(pod.status)["phase"] == "Running");
    pods.map(|pod| pod.spec.as_ref().unwrap().containers[0].image.clone().unwrap()).collect()
}

#[test]
fn a_deployment_rolls_within_its_bounds() {
    let web = |image| workload("Deployment", image, json!({"replicas": 4}));
    cluster()
        .step(apply(web("one")))
        .step(apply(web("two")))
        .always("one more at most", |world| {
            world
                .live::<ReplicaSet>()
                .iter()
                .filter_map(|set| set.spec.as_ref()?.replicas)
                .sum::<i32>()
                <= 5
        })
        .always("one fewer at most", |world| {
            world.live::<ReplicaSet>().len() < 2 || running(world).len() >= 3
        })
        .eventually("all are new", |world| {
            running(world) == ["two"; 4] && world.created::<Pod>() == 8
        })
        .eventually("it says so", |world| {
            let deployment = json!(world.get::<Deployment>("web"));
            let status = &deployment["status"];
            ["replicas", "updatedReplicas", "availableReplicas"]
                .iter()
                .all(|count| status[count] == 4)
                && status["observedGeneration"] == deployment["metadata"]["generation"]
        })
        .step(delete(web("two")))
        .eventually("all are collected", |world| world.all::<Pod>().is_empty())
        .run();
}

#[test]
fn a_deployment_that_recreates_never_mixes_its_pods() {
    let web = |image| {
        workload("Deployment", image, json!({"replicas": 2, "strategy": {"type": "Recreate"}}))
    };
    cluster()
        .step(apply(web("one")))
        .step(apply(web("two")))
        .always("two pods at most", |world| world.all::<Pod>().len() <= 2)
        .eventually("all are new", |world| running(world) == ["two"; 2])
        .run();
}

#[test]
fn a_stateful_set_goes_in_order_and_leaves_its_claims() {
    let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let web = |image, replicas: u8| {
        workload(
            "StatefulSet",
            image,
            json!({"replicas": replicas, "volumeClaimTemplates": [claim]}),
        )
    };
    cluster()
        .step(apply(web("one", 3)))
        .step(apply(web("two", 2)))
        .always("one at a time", |world| world.all::<Pod>().len() - running(world).len() <= 1)
        .eventually("two are new", |world| {
            running(world) == ["two"; 2] && world.get::<Pod>("default/web-1").is_some()
        })
        .eventually("it says so", |world| {
            let status = world.get::<StatefulSet>("web").unwrap().status.clone().unwrap();
            status.ready_replicas == Some(2) && status.current_revision == status.update_revision
        })
        .eventually("three claims", |world| world.live::<PersistentVolumeClaim>().len() == 3)
        .run();
}

#[test]
fn a_job_completes_and_is_collected_in_time() {
    let job = |life: Option<u32>| {
        workload(
            "Job",
            "one",
            json!({"completions": 3, "parallelism": 2, "ttlSecondsAfterFinished": life}),
        )
    };
    cluster()
        .step(apply(job(None)))
        .always("two at a time", |world| running(world).len() <= 2)
        .eventually("it is complete", |world| {
            json!(world.get::<Job>("web"))["status"]["conditions"][0]["type"] == "Complete"
        })
        .step(apply(job(Some(86_400))))
        .eventually("it is gone", |world| {
            world.all::<Job>().is_empty() && world.created::<Pod>() == 3
        })
        .run();
}

#[test]
fn an_actor_takes_the_place_of_one_that_is_switched_off() {
    let fail_every_pod = |client| async {
        let pods = Api::<Pod>::default_namespaced(client);
        let (pods, failed) = (&pods, &Patch::Merge(json!({"status": {"phase": "Failed"}})));
        let fail = |pod: Pod| async move {
            pods.patch_status(&pod.name_any(), &PatchParams::default(), failed).await.map(drop)
        };
        watcher(pods.clone(), Default::default())
            .default_backoff()
            .applied_objects()
            .map_err(|error| kube::Error::Service(error.into()))
            .try_for_each(fail)
            .await
    };
    cluster()
        .without(StandIn::Pods)
        .without(StandIn::Deployments)
        .actor("a broken node", fail_every_pod)
        .step(apply(workload("Job", "one", json!({"backoffLimit": 1}))).and(apply(workload(
            "Deployment",
            "one",
            json!({}),
        ))))
        .eventually("the Job fails", |world| {
            json!(world.get::<Job>("web"))["status"]["conditions"][0]["type"] == "Failed"
        })
        .eventually("only it made pods", |world| world.created::<Pod>() == 2)
        .seeds(40)
        .run();
}
