//! The obvious PodSet reconciler, and the two runtimes that it runs on.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{ObjectMeta, Patch},
    runtime::{self, WatchStreamExt, reflector, watcher},
};
use serde_json::json;
use trueup::{Action, Context, Controller, Manager, ManagerError, Settings, Source};
use trueup_controllers::pod_set::PodSet;

/// Counts the set's pods in the cache, and creates or deletes the difference.
async fn reconcile(set: &PodSet, cached: Vec<&Pod>, client: Client) -> kube::Result<()> {
    let namespace = set.namespace().unwrap_or_default();
    let (pods, sets) = (
        Api::<Pod>::namespaced(client.clone(), &namespace),
        Api::<PodSet>::namespaced(client, &namespace),
    );
    let live: Vec<&Pod> =
        cached.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).collect();
    let wanted = set.spec.replicas as usize;
    if set.status.as_ref().map(|status| status.replicas) != Some(live.len()) {
        let status = Patch::Merge(json!({"status": {"replicas": live.len()}}));
        sets.patch_status(&set.name_any(), &Default::default(), &status).await?;
    }
    for _ in live.len()..wanted {
        pods.create(&Default::default(), &pod_for(set)).await?;
    }
    for surplus in live.iter().skip(wanted) {
        pods.delete(&surplus.name_any(), &Default::default()).await?;
    }
    Ok(())
}

pub async fn on_trueup(config: Config, namespace: &str) -> Result<(), ManagerError> {
    let controller = Controller::new(|set: Arc<PodSet>, cx: Context<PodSet>| async move {
        let owned = cx.owned::<Pod>()?;
        reconcile(&set, owned.iter().map(|pod| &**pod).collect(), cx.client()).await?;
        Ok::<_, trueup::Error>(Action::await_change())
    });
    let mut settings = Settings::default();
    settings.namespaces.push(namespace.into());
    let manager =
        Manager::new(config)?.settings(settings).controller(controller.reads(Source::<Pod>::all()));
    manager.run_until(std::future::pending()).await
}

/// One watch both fills the pods' store and wakes their owners, so a pass sees what woke it.
pub async fn on_kube_runtime(client: Client, namespace: Option<&str>) {
    let (sets, pods): (Api<PodSet>, Api<Pod>) = match namespace {
        Some(namespace) => {
            (Api::namespaced(client.clone(), namespace), Api::namespaced(client.clone(), namespace))
        }
        None => (Api::all(client.clone()), Api::all(client.clone())),
    };
    let (store, writer) = reflector::store();
    let events = reflector(writer, watcher(pods, watcher::Config::default()).default_backoff())
        .touched_objects();
    let owners = events.filter_map(|pod| async move {
        let pod = pod.ok()?;
        let owner = pod.owner_references().iter().find(|owner| owner.kind == PodSet::kind(&()))?;
        Some(reflector::ObjectRef::new(&owner.name).within(&pod.namespace()?))
    });
    let pass = move |set: Arc<PodSet>, _| {
        let (store, client) = (store.clone(), client.clone());
        async move {
            _ = store.wait_until_ready().await;
            let all = store.state();
            let is_owned = |pod: &&Pod| {
                pod.owner_references()
                    .iter()
                    .any(|owner| Some(&owner.uid) == set.metadata.uid.as_ref())
            };
            reconcile(&set, all.iter().map(|pod| &**pod).filter(is_owned).collect(), client)
                .await?;
            Ok::<_, kube::Error>(runtime::controller::Action::await_change())
        }
    };
    let retry =
        |_, _: &kube::Error, _| runtime::controller::Action::requeue(Duration::from_secs(1));
    let controller =
        runtime::Controller::new(sets, watcher::Config::default()).reconcile_on(owners);
    controller.run(pass, retry, Arc::new(())).for_each(|_| async {}).await;
}

fn pod_for(set: &PodSet) -> Pod {
    let metadata = ObjectMeta {
        generate_name: Some(format!("{}-", set.name_any())),
        owner_references: set.controller_owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    let container =
        Container { name: "main".into(), image: Some("busybox".into()), ..Container::default() };
    Pod {
        metadata,
        spec: Some(PodSpec { containers: vec![container], ..PodSpec::default() }),
        status: None,
    }
}
