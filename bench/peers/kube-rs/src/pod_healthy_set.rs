//! Counts the cached pods under a selector, again whenever one of them changes in a way that counts.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{Patch, PatchParams};
use kube::core::{Selector, SelectorExt};
use kube::runtime::controller::{Action, Config};
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Event;
use kube::runtime::{Controller, WatchStreamExt, watcher};
use kube::{Api, Client, CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::pods::CachedPod;

#[derive(Clone, CustomResource, Debug, Deserialize, Serialize)]
#[kube(group = "trueup.dev", version = "v1alpha1", kind = "PodHealthySet", namespaced)]
#[kube(status = "Status", schema = "disabled")]
pub struct Spec {
    selector: LabelSelector,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    observed_generation: Option<i64>,
    total_pods: usize,
    ready_pods: usize,
}

pub async fn run<P: CachedPod>(client: Client, config: Config) {
    let controller = Controller::new(Api::<PodHealthySet>::all(client.clone()), Default::default());
    let sets = controller.store();
    let mut cache = Cache { writer: Writer::<P>::default(), listed: false };
    let pods = cache.writer.as_reader();
    let wake_ups = watcher(Api::<P>::all(client.clone()), Default::default())
        .default_backoff()
        .modify(|pod| pod.meta_mut().managed_fields = None)
        .flat_map(move |event| {
            let changed = event.map(|event| cache.apply(event)).unwrap_or_default();
            stream::iter(Vec::from_iter(changed.iter().flat_map(|pod| sets_of(&sets, &**pod))))
        });
    let retry = |_, _: &_, _| Action::requeue(Duration::from_secs(1));
    let passes = controller.with_config(config).reconcile_on(wake_ups);
    passes.run(reconcile, retry, Arc::new((client, pods))).for_each(async |_| {}).await;
}

async fn reconcile<P: CachedPod>(
    set: Arc<PodHealthySet>,
    context: Arc<(Client, Store<P>)>,
) -> kube::Result<Action> {
    let (client, pods) = &*context;
    let (Ok(()), Ok(selector)) =
        (pods.wait_until_ready().await, Selector::try_from(set.spec.selector.clone()))
    else {
        return Ok(Action::await_change());
    };
    let members = pods.state_filter(|pod| {
        pod.meta().namespace == set.metadata.namespace
            && pod.meta().deletion_timestamp.is_none()
            && selector.matches(pod.labels())
    });
    let status = Status {
        observed_generation: set.metadata.generation,
        total_pods: members.len(),
        ready_pods: members.iter().filter(|pod| pod.is_ready()).count(),
    };
    if set.status.as_ref() != Some(&status) {
        let sets =
            Api::<PodHealthySet>::namespaced(client.clone(), &set.namespace().unwrap_or_default());
        let patch = Patch::Merge(json!({"status": status}));
        sets.patch_status(&set.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(Action::await_change())
}

fn sets_of(sets: &Store<PodHealthySet>, pod: &impl CachedPod) -> Vec<ObjectRef<PodHealthySet>> {
    let matching = sets.state_filter(|set| {
        set.metadata.namespace == pod.meta().namespace
            && Selector::try_from(set.spec.selector.clone())
                .is_ok_and(|selector| selector.matches(pod.labels()))
    });
    matching.iter().map(|set| ObjectRef::from_obj(&**set)).collect()
}

/// A reflector that says which pods changed. A predicate would keep a hash for each pod, and would
/// miss the old labels and the pods that a relist no longer has.
struct Cache<P: CachedPod> {
    writer: Writer<P>,
    listed: bool,
}

impl<P: CachedPod> Cache<P> {
    /// Returns both sides of each change that can move a count.
    fn apply(&mut self, event: Event<P>) -> Vec<Arc<P>> {
        let store = self.writer.as_reader();
        let find = |pod: &P| store.get(&ObjectRef::from_obj(pod));
        let concerned = |listed| match &event {
            Event::Apply(pod) | Event::Delete(pod) => Vec::from_iter(find(pod)),
            // After the first list every set is reconciled anyway.
            Event::InitDone if listed => store.state(),
            _ => Vec::new(),
        };
        let before = concerned(self.listed);
        self.writer.apply_watcher_event(&event);
        let mut after = concerned(self.listed);
        self.listed |= matches!(event, Event::InitDone);

        let mut unchanged = HashSet::new();
        let mut changed = Vec::new();
        for old in before {
            match find(&old).filter(|new| counts_alike(&*old, new)) {
                Some(new) => drop(unchanged.insert(Arc::as_ptr(&new))),
                None => changed.push(old),
            }
        }
        after.retain(|new| !unchanged.contains(&Arc::as_ptr(new)));
        changed.extend(after);
        changed
    }
}

fn counts_alike<P: CachedPod>(old: &P, new: &P) -> bool {
    old.is_ready() == new.is_ready()
        && old.meta().deletion_timestamp == new.meta().deletion_timestamp
        && old.labels() == new.labels()
}
