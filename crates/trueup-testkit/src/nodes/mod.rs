//! Pods that live and die without containers.

mod kubelet;
pub(crate) mod volumes;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fmt,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Change, Result,
    error::During,
    feed::{Feed, Update, uid},
};

const CONCURRENT_WRITES: usize = 8;

/// How far a pod has come, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum PodState {
    /// Not bound to a node.
    Unscheduled,
    /// Bound to a node, and not started.
    Pending,
    /// Running, and not ready.
    Running,
    /// Running and ready.
    Ready,
    /// Ended well.
    Succeeded,
    /// Ended badly.
    Failed,
}

/// Stands in for the scheduler and the kubelets, until dropped. From
/// [`ControlPlane::nodes`](crate::ControlPlane::nodes).
pub struct FakeNodes {
    client: Client,
    policy: watch::Sender<Policy>,
    _task: AbortOnDropHandle<()>,
}

impl FakeNodes {
    /// Brings pods to `state` from now on. That covers those not yet started, and with
    /// [`PodState::Ready`] running ones too. No pod goes backwards, and a running one doesn't end.
    pub fn set_default(&self, state: PodState) {
        self.policy.send_modify(|policy| policy.state = state);
    }

    /// Puts one pod in `state`, whatever the default is or becomes, and returns it as stored.
    /// [`PodState::Running`] makes a ready pod unready.
    pub async fn set(&self, pod: &Pod, state: PodState) -> Result<Pod> {
        let (api, name) = (kubelet::api(&self.client, pod), pod.name_any());
        let mut conflicts = 0;
        loop {
            let attempt = async {
                let mut pod = api.get(&name).await?;
                self.policy.send_if_modified(|policy| {
                    policy.pinned.insert(uid(&pod));
                    false
                });
                if state > PodState::Unscheduled && kubelet::state_of(&pod) == PodState::Unscheduled
                {
                    kubelet::bind(&self.client, &pod).await?;
                    pod = api.get(&name).await?;
                }
                kubelet::report(&self.client, &pod, state).await
            };
            match attempt.await {
                Err(kube::Error::Api(status)) if status.code == 409 && conflicts < 20 => {
                    conflicts += 1
                }
                outcome => return outcome.during(format_args!("make the pod {name} {state:?}")),
            }
        }
    }

    /// Leaves deleted pods terminating, as a slow shutdown would. A pod that is unscheduled or has
    /// ended still goes at once: the server sees to that.
    pub fn hold_deletions(&self) {
        self.policy.send_modify(|policy| policy.finish_deletions = false);
    }

    /// Finishes the deletion of terminating pods again.
    pub fn release_deletions(&self) {
        self.policy.send_modify(|policy| policy.finish_deletions = true);
    }

    /// Lets the pods of Jobs succeed once they are ready.
    pub fn finish_jobs(&self) {
        self.policy.send_modify(|policy| policy.finish_jobs = true);
    }

    pub(crate) async fn start(
        client: Client,
        namespace: Option<&str>,
        state: PodState,
        bind: bool,
    ) -> Result<Self> {
        kubelet::register(client.clone()).await.during("register a fake node")?;
        let api = namespace
            .map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name));
        let (sender, updates) = mpsc::unbounded_channel();
        let sink = move |update| drop(sender.send(update));
        let feed = Feed::start(api, None, sink.clone()).await?;

        let policy = watch::Sender::new(Policy {
            state,
            bind,
            finish_deletions: true,
            finish_jobs: false,
            pinned: HashSet::new(),
        });
        let tend = tend(client.clone(), updates, policy.subscribe());
        let task = tokio::spawn(async move {
            tokio::join!(feed.run(sink), tend);
        });
        Ok(Self { client, policy, _task: AbortOnDropHandle::new(task) })
    }
}

impl fmt::Debug for FakeNodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeNodes").field("policy", &*self.policy.borrow()).finish()
    }
}

#[derive(Debug)]
struct Policy {
    state: PodState,
    bind: bool,
    finish_deletions: bool,
    finish_jobs: bool,
    /// The uids of the pods that the test moves itself.
    pinned: HashSet<String>,
}

enum Step {
    Bind,
    Report(PodState),
    FinishDeletion,
}

impl Policy {
    fn next_step(&self, pod: &Pod) -> Option<Step> {
        if pod.metadata.deletion_timestamp.is_some() {
            let graceful =
                pod.metadata.deletion_grace_period_seconds.is_some_and(|grace| grace > 0);
            return (graceful && self.finish_deletions).then_some(Step::FinishDeletion);
        }
        let state = kubelet::state_of(pod);
        let is_of_job = || pod.owner_references().iter().any(|owner| owner.kind == "Job");
        match state {
            PodState::Ready if self.finish_jobs && is_of_job() => {
                Some(Step::Report(PodState::Succeeded))
            }
            PodState::Running | PodState::Ready if kubelet::is_outdated(pod) => {
                Some(Step::Report(state))
            }
            _ if state >= self.state || self.pinned.contains(&uid(pod)) => None,
            PodState::Unscheduled => self.bind.then_some(Step::Bind),
            PodState::Pending => Some(Step::Report(self.state)),
            _ => (self.state == PodState::Ready).then_some(Step::Report(self.state)),
        }
    }
}

/// Every step is guarded by a uid or a version, so one taken on stale news is refused and harmless.
async fn tend(
    client: Client,
    mut updates: mpsc::UnboundedReceiver<Update<Pod>>,
    mut policy: watch::Receiver<Policy>,
) {
    let mut pods = HashMap::<String, Arc<Pod>>::new();
    let mut due = VecDeque::new();
    let mut writes = FuturesUnordered::new();
    loop {
        while writes.len() < CONCURRENT_WRITES
            && let Some(uid) = due.pop_front()
        {
            if let Some(pod) = pods.get(&uid)
                && let Some(step) = policy.borrow().next_step(pod)
            {
                writes.push(take(step, &client, pod.clone()));
            }
        }
        tokio::select! {
            Some(update) = updates.recv() => match update {
                Update::Object(Change::Deleted, pod) => drop(pods.remove(&uid(&*pod))),
                Update::Object(_, pod) => {
                    due.push_back(uid(&*pod));
                    pods.insert(uid(&*pod), pod);
                }
                Update::Reached(_) | Update::Trouble(_) => {}
            },
            Some(retry) = writes.next() => due.extend(retry),
            Ok(()) = policy.changed() => due.extend(pods.keys().cloned()),
            else => return,
        }
    }
}

/// Returns the pod's uid if the step should be tried again.
async fn take(step: Step, client: &Client, pod: Arc<Pod>) -> Option<String> {
    let outcome = match step {
        Step::Bind => kubelet::bind(client, &pod).await,
        Step::Report(state) => kubelet::report(client, &pod, state).await.map(drop),
        Step::FinishDeletion => kubelet::finish_deletion(client, &pod).await,
    };
    match outcome.err()? {
        // The pod has changed, and the watch is about to say how.
        kube::Error::Api(status) if matches!(status.code, 404 | 409) => None,
        error => {
            tracing::debug!(pod = pod.name_any(), %error, "a fake node's write failed");
            tokio::time::sleep(Duration::from_millis(200)).await;
            Some(uid(&*pod))
        }
    }
}
