//! The cluster's state, without what differs between any two runs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::LazyLock,
};

use kube::{ResourceExt, core::DynamicObject};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::group::Group;
use crate::{
    Change,
    feed::uid,
    race::{
        recording::{NUDGE, Recording},
        secrets::is_confidential,
        stored::{StoredChange, label},
    },
};

/// For each applied object, and each group of made ones: what its fields hold.
pub(super) type State = BTreeMap<String, Subject>;

#[derive(Debug, Default)]
pub(super) struct Subject {
    pub objects: usize,
    /// The values at each path, in all of the objects, sorted.
    pub fields: BTreeMap<String, Vec<String>>,
    /// The paths that hold a Secret's value, or a copy of one. They are compared, and never shown.
    pub hidden: BTreeSet<String>,
}

pub(super) fn state(recording: &Recording, phase: usize) -> State {
    let mut latest = HashMap::new();
    for stored in recording.changes_through(phase) {
        match stored.change {
            Change::Created | Change::Modified => latest.insert(uid(&*stored.object), stored),
            Change::Existed | Change::Deleted => latest.remove(&uid(&*stored.object)),
        };
    }
    let scrubber = Scrubber::new(recording);
    let scrubbed = Vec::from_iter(recording.secrets.iter().map(|secret| scrubber.scrub(secret)));
    // A value that is all scrubbed away shows nothing, and would match every name and time.
    let scrubbed = scrubbed.iter().map(String::as_str).filter(|secret| *secret != "*");
    let secrets = BTreeSet::from_iter(recording.secrets.iter().chain(scrubbed));
    let mut state = State::new();
    for (uid, stored) in latest {
        let name = if recording.applied.contains(&uid) {
            label(stored)
        } else {
            Group::of(stored, recording).to_string()
        };
        let subject = state.entry(name).or_default();
        subject.objects += 1;
        for (path, value) in scrubber.fields(&stored.object) {
            if stored.is_secret() && is_confidential(&path)
                || secrets.iter().any(|secret| value.contains(secret))
            {
                subject.hidden.insert(path.clone());
            }
            subject.fields.entry(path).or_default().push(value);
        }
    }
    state
        .values_mut()
        .flat_map(|subject| subject.fields.values_mut())
        .for_each(|values| values.sort());
    state
}

/// Knows the names that were made in one run. Any of them may be generated, on either side.
pub(super) struct Scrubber(HashSet<String>);

impl Scrubber {
    pub fn new(recording: &Recording) -> Self {
        let made = |stored: &&StoredChange| {
            stored.change == Change::Created && !recording.applied.contains(&uid(&*stored.object))
        };
        Self(recording.changes.iter().filter(made).map(|stored| stored.object.name_any()).collect())
    }

    /// Every path in `object` with its value, sorted. The order of lists is lost.
    pub fn fields(&self, object: &DynamicObject) -> Vec<(String, String)> {
        let meta = &object.metadata;
        let metadata = json!({
            "labels": meta.labels, "annotations": meta.annotations, "finalizers": meta.finalizers,
            "ownerReferences": meta.owner_references, "deletionTimestamp": meta.deletion_timestamp,
        });
        let mut fields = Vec::new();
        self.flatten(".metadata".into(), &metadata, meta.generation, &mut fields);
        self.flatten(String::new(), &object.data, meta.generation, &mut fields);
        fields.sort();
        fields
    }

    fn flatten(
        &self,
        path: String,
        value: &Value,
        generation: Option<i64>,
        out: &mut Vec<(String, String)>,
    ) {
        match value {
            Value::Null => {}
            Value::Object(map) => {
                for (key, value) in map.iter().filter(|(key, _)| !is_noise(&path, key)) {
                    if key == "observedGeneration" {
                        let how = if value.as_i64() == generation { "current" } else { "behind" };
                        out.push((format!("{path}.{key}"), how.into()));
                    } else {
                        self.flatten(format!("{path}.{}", self.scrub(key)), value, generation, out);
                    }
                }
            }
            Value::Array(items) => {
                for item in items {
                    let label = self.scrub(item["type"].as_str().unwrap_or_default());
                    self.flatten(format!("{path}[{label}]"), item, generation, out);
                }
            }
            Value::String(text) => out.push((path, self.scrub(text))),
            other => out.push((path, other.to_string())),
        }
    }

    fn scrub(&self, text: &str) -> String {
        static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
            let time = r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9.]+(?:Z|[+-][0-9:]+)?";
            let uid = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";
            let cluster_ip = r"10\.96\.[0-9]+\.[0-9]+";
            Regex::new(&format!("({time}|{uid}|{cluster_ip})")).expect("a valid pattern")
        });
        static WORDS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("[a-zA-Z0-9][a-zA-Z0-9.-]*").expect("a valid pattern"));
        let mask =
            |word: &str| if self.0.contains(word) { "*".to_owned() } else { word.to_owned() };
        let named =
            WORDS.replace_all(text, |word: &Captures<'_>| match self.0.contains(&word[0]) {
                true => "*".into(),
                false => word[0].split('.').map(mask).collect::<Vec<_>>().join("."),
            });
        TOKENS.replace_all(&named, "*").into_owned()
    }
}

/// Fields that record history, or that the server allocates at random.
fn is_noise(path: &str, key: &str) -> bool {
    matches!(key, NUDGE | "resourceVersion" | "nodePort" | "healthCheckNodePort")
        || key.ends_with("/last-applied-configuration")
        || key.ends_with("/last-handled-configuration")
        || key == "message" && path.contains(".conditions[")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(pod: &str, uid: &str, time: &str, ready: usize) -> Vec<(String, String)> {
        let object = json!({
            "metadata": {"name": "web", "uid": uid, "generation": ready + 3, "annotations": {NUDGE: time}},
            "status": {
                "observedGeneration": ready + 3, "ready": ready, "address": format!("{pod}.default.svc:80"),
                "owners": {uid: [pod]}, "conditions": [{"type": "Ready", "lastTransitionTime": time, "message": time}],
            },
        });
        Scrubber([pod.to_owned()].into()).fields(&serde_json::from_value(object).unwrap())
    }

    #[test]
    fn names_uids_and_times_are_no_difference_and_a_count_is() {
        let first =
            fields("web-abcde", "0b0e7a52-6c1f-4f55-9d55-0d2c1f1c0001", "2026-01-01T00:00:00Z", 1);
        let second = |ready| {
            fields(
                "web-vwxyz",
                "ffffffff-0000-4000-8000-000000000000",
                "2027-02-03T04:05:06.7+01:00",
                ready,
            )
        };
        assert_eq!(first, second(1));
        let differing: Vec<_> =
            second(2).into_iter().filter(|field| !first.contains(field)).collect();
        assert_eq!(differing, [(".status.ready".into(), "2".into())]);
    }
}
