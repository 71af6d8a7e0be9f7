//! Restores, moves, replaces and orphaning deletes, among all the other faults.

use std::{collections::BTreeMap, time::Duration};

use futures::TryStreamExt;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Pod},
    rbac::v1::ClusterRole,
};
use kube::{
    Api, Client, CustomResourceExt, ResourceExt,
    api::Patch,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use trueup::{Action, Context, Controller, Effect, Error, Presence, Remote, Source};
use trueup_controllers::pod_set::PodSet;
use trueup_sim::{Check, Outside, Sim, Step, Upheaval, World, act, apply, delete, upheave};

/// By id, each bucket's token and owner.
#[derive(Clone, Default)]
struct Cloud {
    buckets: BTreeMap<u32, (String, String)>,
    made: u32,
}

struct Bucket(Outside<Cloud>);

impl Bucket {
    async fn call<T: Send + 'static>(
        &self,
        what: &str,
        act: impl FnOnce(&mut Cloud) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.0.call(what, act).await.map_err(|error| Error::transient("CloudFailed", error))
    }
}

impl Effect for Bucket {
    const NAME: &'static str = "bucket";
    type Input = String;
    type Output = u32;

    fn remote(&self) -> Remote {
        Remote::HonoursToken
    }

    async fn make(&self, token: &str, owner: String) -> Result<u32, Error> {
        let bucket = (token.to_owned(), owner);
        let make = move |cloud: &mut Cloud| {
            let earlier =
                cloud.buckets.iter().find(|(_, other)| **other == bucket).map(|(id, _)| *id);
            earlier.unwrap_or_else(|| {
                cloud.made += 1;
                cloud.buckets.insert(cloud.made, bucket);
                cloud.made
            })
        };
        self.call("make", make).await
    }

    async fn check(&self, owner: String, id: u32) -> Result<Presence, Error> {
        let is_there =
            self.call("check", move |cloud| cloud.buckets.get(&id).is_some_and(|it| it.1 == owner));
        Ok(if is_there.await? { Presence::Present } else { Presence::Gone })
    }

    async fn clean_up(&self, _: String, id: u32) -> Result<(), Error> {
        self.call("remove", move |cloud| _ = cloud.buckets.remove(&id)).await
    }
}

fn web() -> Value {
    json!({"apiVersion": "trueup.dev/v1alpha1", "kind": "PodSet", "metadata": {"name": "web"}, "spec": {"replicas": 2}})
}

fn reconciled(root: &PodSet) -> Option<&str> {
    let mut conditions = root.status.as_ref()?.conditions.iter();
    Some(&conditions.find(|condition| condition.type_ == "Reconciled")?.reason)
}

fn estate() -> Sim {
    let one_job = |client| async {
        let (jobs, mut first) = (Api::<Job>::default_namespaced(client), None);
        let mut jobs = std::pin::pin!(watcher(jobs, Default::default()).applied_objects());
        while let Some(job) = jobs.try_next().await.map_err(|error| error.to_string())? {
            if *first.get_or_insert(job.annotations()["made"].clone()) != job.annotations()["made"]
            {
                return Err("the Job is made twice".to_owned());
            }
        }
        Ok(())
    };
    Sim::new(|| crate::estate::controller(Bucket(Outside::connect())))
        .crd(PodSet::crd())
        .quiet_period(Duration::from_secs(80))
        .actor("a counter of Jobs", one_job)
        .always("one bucket is made", |world| world.outside::<Cloud>().made <= 1)
        .always("a root that is Reconciled has its bucket", |world| {
            let mut roots = world
                .live::<PodSet>()
                .into_iter()
                .filter(|root| reconciled(root) == Some("Succeeded"));
            roots.all(|root| {
                world
                    .outside::<Cloud>()
                    .buckets
                    .contains_key(&(root.status.as_ref().unwrap().replicas as u32))
            })
        })
        .seeds(40)
}

fn is_whole(world: &World<'_>) -> bool {
    let workers =
        world.live::<Pod>().into_iter().filter(|pod| !pod.labels().contains_key("job-name"));
    let counts =
        [world.live::<ConfigMap>().len(), world.live::<ClusterRole>().len(), workers.count()];
    counts == [1, 1, 2] && world.outside::<Cloud>().buckets.len() == 1
}

fn is_reconciled(world: &World<'_>) -> bool {
    is_whole(world)
        && world.get::<PodSet>("web").is_some_and(|root| reconciled(&root) == Some("Succeeded"))
}

fn nothing_is_destroyed(world: &World<'_>) -> bool {
    let cloud = world.outside::<Cloud>();
    cloud.buckets.len() == cloud.made as usize
}

/// Does what `trueup settle` and `trueup claim` do, after a look at the cloud.
fn a_person_claims() -> Step {
    act("a person looks, and claims", |client: Client| async {
        let found = Outside::<Cloud>::connect()
            .call("look", |cloud| cloud.buckets.keys().next().copied())
            .await?;
        let roots = Api::<PodSet>::default_namespaced(client);
        let root = roots.get("web").await?;
        let mut said = vec![("trueup.dev/claimed", String::new())];
        if reconciled(&root) == Some("EffectUnsettled") {
            said.push((
                "settle.trueup.dev/bucket",
                found.map_or("none".into(), |id| id.to_string()),
            ));
        }
        let add = |(type_, text)| {
            let message = format!("{} {text}", root.uid().unwrap());
            let condition = json!({"type": type_, "status": "True", "reason": "ByPerson", "message": message, "lastTransitionTime": root.metadata.creation_timestamp});
            json!({"op": "add", "path": "/status/conditions/-", "value": condition})
        };
        let patch = Patch::Json::<()>(serde_json::from_value(said.into_iter().map(add).collect())?);
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(
            roots.patch_status("web", &Default::default(), &patch).await?,
        )
    })
}

/// Any time from none at all to longer than the operator needs.
fn a_while() -> Step {
    act("wait", |_| async {
        let longest = [30, 150, 600, 5_000, 40_000][fastrand::usize(..5)];
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..longest))).await;
        Ok::<_, Error>(())
    })
}

/// `clusterctl` pauses what it is about to copy.
fn a_pause() -> Step {
    act("pause", |client| async {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {"trueup.dev/paused": ""}}}));
        let roots = Api::<PodSet>::default_namespaced(client);
        let mut root = roots.patch("web", &Default::default(), &patch).await?;
        while !json!(root.status).to_string().contains("ReconcilingPaused") {
            tokio::time::sleep(Duration::from_secs(1)).await;
            root = roots.get("web").await?;
        }
        Ok::<_, kube::Error>(())
    })
}

#[test]
fn each_upheaval_at_rest_is_survived() {
    let mut sim = estate().step(apply(web()));
    for upheaval in [Upheaval::Replace, Upheaval::Restore, Upheaval::Move, Upheaval::Replace] {
        sim = sim.step(upheave(upheaval, web())).eventually("it is whole", is_reconciled);
    }
    sim.step(upheave(Upheaval::Orphan, web()))
        .eventually("all is left", is_whole)
        .always("nothing is destroyed", nothing_is_destroyed)
        .run();
}

/// How far the operator has come when each strikes is down to chance, so runs can't be compared.
fn in_the_midst() -> Sim {
    estate().skip(Check::Surplus).skip(Check::EndState)
}

#[test]
fn upheavals_in_the_midst_of_work_lose_nothing_and_a_claimed_root_cleans_up() {
    let then = |step: Step, upheaval| step.and(a_while()).and(upheave(upheaval, web()));
    let restored = then(then(apply(web()), Upheaval::Restore), Upheaval::Restore);
    let moved = restored.and(a_while()).and(a_pause()).and(upheave(Upheaval::Move, web()));
    // A backup has no trace of a Job that has finished before its root could record it.
    in_the_midst()
        .without(trueup_sim::StandIn::Jobs)
        .step(moved)
        .during("nothing is destroyed", nothing_is_destroyed)
        .step(then(a_person_claims(), Upheaval::Replace))
        .during("nothing is destroyed", nothing_is_destroyed)
        .eventually("it is whole", is_reconciled)
        .step(a_while().and(delete(web())))
        .eventually("nothing is left", |world| {
            world.outside::<Cloud>().buckets.is_empty()
                && world.all::<ClusterRole>().is_empty()
                && world.all::<Pod>().is_empty()
        })
        .run();
}

#[test]
fn an_orphaning_delete_in_the_midst_of_work_destroys_nothing() {
    let then = |step: Step, upheaval| step.and(a_while()).and(upheave(upheaval, web()));
    in_the_midst()
        .step(then(then(apply(web()), Upheaval::Replace), Upheaval::Orphan))
        .always("nothing is destroyed", nothing_is_destroyed)
        .always("no far child is deleted", |world| {
            world.created::<ClusterRole>() == world.live::<ClusterRole>().len()
        })
        .eventually("the root is gone", |world| world.all::<PodSet>().is_empty())
        .run();
}

#[test]
fn an_operator_that_names_children_by_uid_is_told_that_it_does_not_survive_a_restore() {
    let reconcile = async |root: std::sync::Arc<PodSet>, cx: Context<PodSet>| {
        cx.child::<ConfigMap>(json!({"metadata": {"name": root.uid()}})).await?;
        Ok::<_, Error>(Action::await_change())
    };
    let sim = Sim::new(move || Controller::new(reconcile).owns(Source::<ConfigMap>::all()))
        .crd(PodSet::crd());
    let sim = sim.step(apply(web())).step(upheave(Upheaval::Restore, web())).skip(Check::Leftovers);
    let failure = sim.try_run().unwrap_err();
    assert_eq!(failure.check(), Check::Survival);
    assert!(failure.to_string().contains("ends as made, not left unmade"), "{failure}");
}

#[test]
fn a_root_forgets_only_once_only_children_that_it_has_not_named_for_a_thousand_others() {
    let reconcile = async |root: std::sync::Arc<PodSet>, cx: Context<PodSet>| {
        for name in ["first".into(), root.spec.replicas.to_string()] {
            cx.create_once::<ConfigMap>(json!({"metadata": {"name": name}})).await?;
        }
        cx.conclude(Ok(Action::await_change()), json!({}), []).await
    };
    let hash = |name: &str| trueup::names::hash(format!("default/web ConfigMap default/{name}"));
    // The earlier release's record of the first child, and then more others than the list holds.
    let others = Vec::from_iter((100..2099).map(|number| hash(&number.to_string())));
    let mut root = web();
    root["metadata"]["annotations"] = json!({format!("created.trueup.dev/{}", hash("first")): "", "trueup.dev/created": others.join(" ")});
    let expected = [&others[1..], &[hash("first"), hash("2")]].concat().join(" ");
    Sim::new(move || Controller::new(reconcile).owns(Source::<ConfigMap>::all()))
        .crd(PodSet::crd())
        .step(apply(root))
        .always("the first isn't made again", |world| world.get::<ConfigMap>("first").is_none())
        .eventually("only the oldest other is forgotten", move |world| {
            let root = world.get::<PodSet>("web").unwrap();
            let records = root.annotations().iter().filter(|(key, _)| key.contains("created"));
            Vec::from_iter(records.map(|(_, list)| list)) == [&expected]
                && json!(root.status).to_string().contains(&expected)
        })
        .seeds(10)
        .run();
}
