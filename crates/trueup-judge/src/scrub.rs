//! Taking out of an object what differs between any two runs.

use std::{borrow::Cow, collections::HashSet, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::Value;

use crate::{Change, Stored};

/// The annotation that a nudge sets.
pub const NUDGE: &str = "race.trueup.dev/nudge";

/// Knows the names that were made in one run. Any of them may be generated, on either side.
pub struct Scrubber {
    names: HashSet<String>,
    /// If set, any other UUID is a value like any other.
    uids: Option<HashSet<String>>,
}

impl Scrubber {
    pub fn new<'a>(
        changes: impl IntoIterator<Item = &'a Stored>,
        applied: &HashSet<String>,
    ) -> Self {
        let made =
            |stored: &&Stored| stored.change == Change::Created && !applied.contains(stored.uid());
        let names = changes.into_iter().filter(made).map(|stored| stored.name().to_owned());
        Self { names: names.collect(), uids: None }
    }

    /// Leaves in the UUIDs that aren't among these `uids` of objects, such as a generated password.
    pub fn knowing(self, uids: HashSet<String>) -> Self {
        Self { uids: Some(uids), ..self }
    }

    /// Every path in `object` with its value, sorted. The order of lists is lost.
    pub fn fields(&self, object: &Value) -> Vec<(String, String)> {
        let (metadata, mut fields) = (&object["metadata"], Vec::new());
        let generation = metadata["generation"].as_i64();
        for key in ["labels", "annotations", "finalizers", "ownerReferences", "deletionTimestamp"] {
            self.flatten(format!(".metadata.{key}"), &metadata[key], generation, &mut fields);
        }
        for (key, value) in object.as_object().into_iter().flatten() {
            if !["apiVersion", "kind", "metadata"].contains(&key.as_str()) {
                self.flatten(format!(".{key}"), value, generation, &mut fields);
            }
        }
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

    pub(crate) fn scrub(&self, text: &str) -> String {
        static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
            let time = r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9.]+(?:Z|[+-][0-9:]+)?";
            let uid = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";
            let cluster_ip = r"10\.96\.[0-9]+\.[0-9]+";
            Regex::new(&format!("{time}|({uid})|{cluster_ip}")).expect("a valid pattern")
        });
        let (mut named, mut rest) = (String::with_capacity(text.len()), text);
        while let Some(start) = rest.find(|c: char| c.is_ascii_alphanumeric()) {
            let (gap, word) = rest.split_at(start);
            let end = word.find(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '-');
            let (word, after) = word.split_at(end.unwrap_or(word.len()));
            named.push_str(gap);
            named.push_str(&self.mask(word));
            rest = after;
        }
        named.push_str(rest);
        // The search is slow in a debug build, where the simulator runs it on every field.
        let may_have_token = named.contains("10.96.") || named.matches('-').nth(1).is_some();
        let mask = |token: &Captures<'_>| match (token.get(1), &self.uids) {
            (Some(uuid), Some(uids)) if !uids.contains(uuid.as_str()) => uuid.as_str().to_owned(),
            _ => "*".to_owned(),
        };
        if may_have_token { TOKENS.replace_all(&named, mask).into_owned() } else { named }
    }

    fn mask<'a>(&self, word: &'a str) -> Cow<'a, str> {
        match word {
            _ if self.names.contains(word) => "*".into(),
            _ if word.contains('.') => {
                Vec::from_iter(word.split('.').map(|part| self.mask(part))).join(".").into()
            }
            _ => word.into(),
        }
    }
}

/// Fields that record history, or that the server allocates at random.
fn is_noise(path: &str, key: &str) -> bool {
    matches!(key, NUDGE | "resourceVersion" | "nodePort" | "healthCheckNodePort")
        || matches!(key, "trueup.dev/in-doubt" | "trueup.dev/child")
        || key == "deployment.kubernetes.io/revision"
        || key.ends_with("/last-applied-configuration")
        || key.ends_with("/last-handled-configuration")
        || key == "message" && path.contains(".conditions[")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fields(pod: &str, uid: &str, time: &str, ready: usize) -> Vec<(String, String)> {
        let object = json!({
            "metadata": {"name": "web", "uid": uid, "generation": ready + 3, "annotations": {NUDGE: time}},
            "status": {
                "observedGeneration": ready + 3, "ready": ready, "address": format!("{pod}.default.svc:80"),
                "owners": {uid: [pod]}, "conditions": [{"type": "Ready", "lastTransitionTime": time, "message": time}],
            },
        });
        Scrubber { names: [pod.to_owned()].into(), uids: None }.fields(&object)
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
