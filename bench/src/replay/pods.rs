//! Lists and watches of pods.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use futures::stream;
use serde_json::json;
use tokio::sync::watch;

use super::query::Query;
use super::wire::{self, Reply};
use crate::fleet::{Count, Encoding, FIRST_VERSION, Fleet, PodState};

/// How many events go into one chunk of a watch, when that many are waiting.
const BATCH: usize = 16;

/// The pods. A list is not a snapshot, so change them only while none is under way.
pub struct Pods {
    /// It sends no protobuf, whatever a client accepts.
    pub only_json: AtomicBool,
    fleet: Arc<Fleet>,
    state: watch::Sender<State>,
    lists: AtomicUsize,
}

struct State {
    pods: Vec<PodState>,
    /// The oldest version that a watch can start from.
    oldest: usize,
    /// The changes since then, one a version.
    history: Vec<(usize, PodState)>,
}

impl State {
    fn version(&self) -> usize {
        self.oldest + self.history.len()
    }

    fn change(&mut self, pod: usize, flip: bool) {
        let state =
            PodState { version: self.version() as u32 + 1, ready: self.pods[pod].ready ^ flip };
        self.pods[pod] = state;
        self.history.push((pod, state));
    }
}

impl Pods {
    pub fn new(fleet: Arc<Fleet>) -> Self {
        let oldest = FIRST_VERSION as usize + fleet.pods;
        let state = State { pods: fleet.initial_states(), oldest, history: Vec::new() };
        Self {
            only_json: false.into(),
            fleet,
            state: watch::Sender::new(state),
            lists: AtomicUsize::new(0),
        }
    }

    /// Changes a time in a pod's status, and with `flip` its readiness too.
    pub fn change(&self, pod: usize, flip: bool) {
        self.state.send_modify(|state| state.change(pod, flip));
    }

    /// Ends every watch with 410 Gone. Only the relist shows that `flipped` changed its readiness.
    pub fn expire(&self, flipped: Option<usize>) {
        self.state.send_modify(|state| {
            flipped.into_iter().for_each(|pod| state.change(pod, true));
            state.oldest = state.version() + 1;
            state.history.clear();
        });
    }

    /// How many lists, paged or streamed, have been sent to their end.
    pub fn lists(&self) -> usize {
        self.lists.load(Relaxed)
    }

    pub fn counts(&self) -> Vec<Count> {
        self.fleet.counts(&self.state.borrow().pods)
    }

    pub(super) fn list(&self, query: &Query) -> Reply {
        let (state, encoding) = (self.state.borrow(), query.encoding);
        let start = query.number("continue").unwrap_or(0).min(self.fleet.pods);
        let limit = query.number("limit").filter(|&limit| limit > 0).unwrap_or(self.fleet.pods);
        let page = start..start.saturating_add(limit).min(self.fleet.pods);
        let token = if page.end < self.fleet.pods { page.end.to_string() } else { String::new() };
        if token.is_empty() {
            self.lists.fetch_add(1, Relaxed);
        }

        let version = state.version().to_string();
        let length = |pod| self.fleet.pod_len(pod, state.pods[pod], encoding);
        let prefix = |pod| match encoding {
            Encoding::Json => {
                if pod == start {
                    vec![]
                } else {
                    vec![b',']
                }
            }
            Encoding::Protobuf => wire::head(2, length(pod)),
        };
        let items: usize = page.clone().map(|pod| prefix(pod).len() + length(pod)).sum();
        let (mut body, end) = match encoding {
            Encoding::Json => {
                let metadata = json!({"resourceVersion": version, "continue": token});
                let start = format!(
                    r#"{{"kind":"PodList","apiVersion":"v1","metadata":{metadata},"items":["#
                );
                (start.into_bytes(), "]}")
            }
            Encoding::Protobuf => {
                let fields =
                    [wire::record(2, version.as_bytes()), wire::record(3, token.as_bytes())];
                let metadata = wire::record(1, &fields.concat());
                ([wire::envelope_head("PodList", metadata.len() + items), metadata].concat(), "")
            }
        };
        body.reserve(items + end.len());
        for pod in page {
            body.extend(prefix(pod));
            self.fleet.write_pod(pod, state.pods[pod], encoding, &mut body);
        }
        body.extend(end.as_bytes());
        wire::whole(encoding, body)
    }

    pub(super) fn watch(self: Arc<Self>, query: &Query) -> Reply {
        let encoding = query.encoding;
        let (version, snapshot) = {
            let state = self.state.borrow();
            let from = query.number("resourceVersion").filter(|&version| version > 0);
            match query.is("sendInitialEvents") {
                true => (state.version(), Some(state.pods.clone())),
                false => (from.unwrap_or(state.version()), None),
            }
        };
        let this = self.clone();
        let initial = snapshot.into_iter().flat_map(move |pods| {
            let (this, batches) = (this.clone(), pods.len().div_ceil(BATCH));
            (0..=batches).map(move |batch| {
                if batch == batches {
                    this.lists.fetch_add(1, Relaxed);
                    return wire::end_of_list(encoding, "v1", "Pod", version);
                }
                let pods = (batch * BATCH..).zip(pods[batch * BATCH..].iter().copied());
                this.events(encoding, "ADDED", pods.take(BATCH))
            })
        });
        let changes = stream::unfold(Some(version), move |version| {
            let this = self.clone();
            async move { Some(this.next_changes(encoding, version?).await) }
        });
        wire::watch(encoding, initial, changes)
    }

    /// The next chunk of a watch that has reached `version`, and where that leaves it.
    async fn next_changes(&self, encoding: Encoding, version: usize) -> (Vec<u8>, Option<usize>) {
        let mut state = self.state.subscribe();
        let state =
            state.wait_for(|state| state.version() > version).await.expect("self is the sender");
        let Some(seen) = version.checked_sub(state.oldest) else {
            return (wire::expired(encoding), None);
        };
        let changes = &state.history[seen..state.history.len().min(seen + BATCH)];
        (self.events(encoding, "MODIFIED", changes.iter().copied()), Some(version + changes.len()))
    }

    fn events(
        &self,
        encoding: Encoding,
        change: &str,
        pods: impl Iterator<Item = (usize, PodState)>,
    ) -> Vec<u8> {
        let (mut out, mut object) = (Vec::new(), Vec::new());
        for (pod, state) in pods {
            object.clear();
            self.fleet.write_pod(pod, state, encoding, &mut object);
            wire::write_event(encoding, change, "Pod", &object, &mut out);
        }
        out
    }
}
