//! Lists, watches and status writes of PodHealthySets. Custom resources are always JSON.

use std::sync::Arc;

use futures::stream;
use http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::query::Query;
use super::wire::{self, Reply};
use crate::fleet::{Count, Encoding::Json, Fleet};

const API_VERSION: &str = "trueup.dev/v1alpha1";

pub struct Sets(watch::Sender<State>);

struct State {
    sets: Vec<Value>,
    counts: Vec<Option<Count>>,
    /// An event for each write. The first has the version after the last set's creation.
    history: Vec<Vec<u8>>,
}

impl State {
    fn version(&self) -> usize {
        self.sets.len() + self.history.len()
    }
}

impl Sets {
    pub fn new(fleet: &Fleet) -> Self {
        let stored = |index: usize| {
            let mut set = fleet.set(index);
            let metadata = &mut set["metadata"];
            metadata["uid"] = Fleet::uid_of_set(index).into();
            metadata["resourceVersion"] = (index + 1).to_string().into();
            metadata["creationTimestamp"] = "2026-03-01T00:00:00Z".into();
            metadata["generation"] = 1.into();
            set
        };
        let sets = (0..fleet.selectors).map(stored).collect();
        Self(watch::Sender::new(State {
            sets,
            counts: vec![None; fleet.selectors],
            history: Vec::new(),
        }))
    }

    /// Whether the sets' statuses hold these counts.
    pub fn say(&self, counts: &[Count]) -> bool {
        self.0.borrow().counts.iter().copied().eq(counts.iter().copied().map(Some))
    }

    pub(super) fn list(&self) -> Reply {
        let state = self.0.borrow();
        wire::json(&json!({
            "apiVersion": API_VERSION, "kind": "PodHealthySetList", "items": state.sets,
            "metadata": {"resourceVersion": state.version().to_string(), "continue": ""},
        }))
    }

    pub(super) fn watch(self: Arc<Self>, query: &Query) -> Reply {
        let state = self.0.borrow();
        let mut version = query.number("resourceVersion").unwrap_or(state.version());
        let mut initial = Vec::new();
        if query.is("sendInitialEvents") {
            version = state.version();
            initial.extend(state.sets.iter().map(|set| wire::event_of(Json, "ADDED", set)));
            initial.push(wire::end_of_list(Json, API_VERSION, "PodHealthySet", version));
        }
        let seen = version.saturating_sub(state.sets.len());
        let changes =
            stream::unfold((self.0.subscribe(), seen), |(mut receiver, seen)| async move {
                let (chunk, seen) = {
                    let state = receiver.wait_for(|state| state.history.len() > seen).await.ok()?;
                    (state.history[seen..].concat(), state.history.len())
                };
                Some((chunk, (receiver, seen)))
            });
        wire::watch(Json, initial.into_iter(), changes)
    }

    /// Takes a JSON patch that ends in `add /status`, or a merge patch with the whole status.
    pub(super) fn patch_status(&self, name: &str, patch: &[u8]) -> Reply {
        let status = match serde_json::from_slice(patch) {
            Ok(Value::Array(mut steps)) => steps
                .pop()
                .filter(|step| step["path"] == "/status")
                .map(|mut step| step["value"].take()),
            Ok(Value::Object(mut patch)) => patch.remove("status"),
            _ => None,
        };
        let Some(status) = status else {
            return wire::failure(StatusCode::BAD_REQUEST, "the patch doesn't replace the status");
        };
        let index = name.strip_prefix("set-").and_then(|index| index.parse::<usize>().ok());
        let Some(index) = index.filter(|&index| index < self.0.borrow().sets.len()) else {
            return wire::failure(StatusCode::NOT_FOUND, "no such set");
        };
        let mut body = Vec::new();
        self.0.send_modify(|state| {
            let version = state.version() + 1;
            let set = &mut state.sets[index];
            // As on a real server, a write that changes nothing gets no version and no event.
            let changed = set.get("status") != Some(&status);
            if changed {
                state.counts[index] = Count::of(&status);
                set["status"] = status;
                set["metadata"]["resourceVersion"] = version.to_string().into();
            }
            body = set.to_string().into_bytes();
            if changed {
                let mut event = Vec::new();
                wire::write_event(Json, "MODIFIED", "PodHealthySet", &body, &mut event);
                state.history.push(event);
            }
        });
        wire::whole(Json, body)
    }
}
