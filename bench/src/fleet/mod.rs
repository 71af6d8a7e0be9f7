//! The pods and selectors that every contender is given, and the counts that it must arrive at.

mod encoded;
mod template;

use std::ops::Range;

use serde_json::{Value, json};

use encoded::EncodedTemplate;
pub use encoded::{Encoding, FIRST_VERSION, PodState};
use template::APPS_PER_GROUP;
pub use template::App;

/// Pods of many apps, numbered in the order of a list. The same sizes give the same bytes.
pub struct Fleet {
    pub pods: usize,
    pub selectors: usize,
    /// For each app, its pod when unready and when ready.
    templates: Vec<[EncodedTemplate; 2]>,
    /// Each set controls its app's pods, and counts those alone.
    is_owned: bool,
}

/// What a PodHealthySet's status says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub total: u64,
    pub ready: u64,
}

impl Count {
    /// `None` until the set has a status.
    pub fn of(status: &Value) -> Option<Self> {
        Some(Self { total: status["totalPods"].as_u64()?, ready: status["readyPods"].as_u64()? })
    }
}

impl Fleet {
    /// An app has 100 pods, or fewer if that is needed to give each selector an app of its own.
    pub fn new(pods: usize, selectors: usize) -> Self {
        Self::of_apps(pods, selectors, selectors.max(pods / 100).max(1), 0)
    }

    pub fn of_apps(pods: usize, selectors: usize, apps: usize, sidecars: usize) -> Self {
        let template = |app, ready| EncodedTemplate::new(&App(app).pod(ready, sidecars));
        let templates = |app| [false, true].map(|ready| template(app, ready));
        Self { pods, selectors, templates: (0..apps).map(templates).collect(), is_owned: false }
    }

    /// One set for each app of 100 pods, in place of its ReplicaSet.
    pub fn owned_by_sets(pods: usize) -> Self {
        let template = |app: usize, ready| {
            let mut pod = App(app).pod(ready, 0);
            let owner = &mut pod["metadata"]["ownerReferences"][0];
            (owner["name"], owner["uid"]) =
                (json!(format!("set-{app}")), json!(Self::uid_of_set(app)));
            EncodedTemplate::new(&pod)
        };
        let templates = (0..pods / 100).map(|app| [false, true].map(|ready| template(app, ready)));
        Self { pods, selectors: pods / 100, templates: templates.collect(), is_owned: true }
    }

    pub fn uid_of_set(set: usize) -> String {
        format!("00000000-0000-4000-8000-{set:012}")
    }

    /// Each pod at the start. One in 16 is unready.
    pub fn initial_states(&self) -> Vec<PodState> {
        let state = |pod| PodState { version: FIRST_VERSION + pod as u32, ready: pod % 16 != 5 };
        (0..self.pods).map(state).collect()
    }

    /// Appends a pod, as JSON or as a bare protobuf message.
    pub fn write_pod(&self, pod: usize, state: PodState, encoding: Encoding, out: &mut Vec<u8>) {
        self.template(pod, state).write(pod, state, encoding, out);
    }

    /// How many bytes `write_pod` appends.
    pub fn pod_len(&self, pod: usize, state: PodState, encoding: Encoding) -> usize {
        self.template(pod, state).len(encoding)
    }

    /// The pods of the first `apps` apps.
    pub fn pods_of(&self, apps: usize) -> Range<usize> {
        0..(apps * self.pods).div_ceil(self.templates.len()).min(self.pods)
    }

    /// A PodHealthySet. Nine in ten select one app; the tenth, most of a group of apps.
    pub fn set(&self, set: usize) -> Value {
        let app = App(set);
        let selector = if selects_group(set) {
            json!({
                "matchLabels": {"app.kubernetes.io/part-of": app.group()},
                "matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["batch"]}],
            })
        } else {
            json!({"matchLabels": {"app.kubernetes.io/name": app.name()}})
        };
        json!({
            "apiVersion": "trueup.dev/v1alpha1",
            "kind": "PodHealthySet",
            "metadata": {"name": format!("set-{set}"), "namespace": app.namespace()},
            "spec": {"selector": selector},
        })
    }

    /// The right status of each set. It follows from how the fleet is built, not from a matcher.
    pub fn counts(&self, states: &[PodState]) -> Vec<Count> {
        let mut apps = vec![Count::default(); self.templates.len()];
        for (pod, state) in states.iter().enumerate() {
            let count = &mut apps[self.app_of(pod)];
            count.total += 1;
            count.ready += u64::from(state.ready);
        }
        let count = |set: usize| {
            if self.is_owned || !selects_group(set) {
                return apps[set];
            }
            let group = (set + 1 - APPS_PER_GROUP..=set).filter(|&app| App(app).tier() != "batch");
            group.fold(Count::default(), |sum, app| Count {
                total: sum.total + apps[app].total,
                ready: sum.ready + apps[app].ready,
            })
        };
        (0..self.selectors).map(count).collect()
    }

    fn app_of(&self, pod: usize) -> usize {
        pod * self.templates.len() / self.pods
    }

    fn template(&self, pod: usize, state: PodState) -> &EncodedTemplate {
        &self.templates[self.app_of(pod)][usize::from(state.ready)]
    }
}

fn selects_group(set: usize) -> bool {
    set % APPS_PER_GROUP == APPS_PER_GROUP - 1
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, HashSet};

    use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
    use kube::core::{Selector, SelectorExt};

    use super::*;

    fn pods(fleet: &Fleet, encoding: Encoding) -> Vec<Value> {
        let decode = |(pod, state)| {
            let mut bytes = Vec::new();
            fleet.write_pod(pod, state, encoding, &mut bytes);
            match encoding {
                Encoding::Json => serde_json::from_slice(&bytes).unwrap(),
                Encoding::Protobuf => encoded::schema().decode(&bytes).unwrap(),
            }
        };
        fleet.initial_states().into_iter().enumerate().map(decode).collect()
    }

    #[test]
    fn both_encodings_hold_the_same_distinct_pods() {
        let fleet = Fleet::new(60, 20);
        let pods = pods(&fleet, Encoding::Json);
        assert!(pods == self::pods(&fleet, Encoding::Protobuf));
        for path in ["/metadata/name", "/metadata/uid", "/status/podIP", "/status/startTime"] {
            let values: HashSet<_> = pods.iter().map(|pod| pod.pointer(path).unwrap()).collect();
            assert_eq!(values.len(), 60, "{path}");
        }
    }

    #[test]
    fn the_right_counts_are_what_the_selectors_match() {
        let fleet = Fleet::new(60, 20);
        let pods = pods(&fleet, Encoding::Json);
        for (set, count) in fleet.counts(&fleet.initial_states()).into_iter().enumerate() {
            let selector: LabelSelector =
                serde_json::from_value(fleet.set(set)["spec"]["selector"].take()).unwrap();
            let selector = Selector::try_from(selector).unwrap();
            let mut recount = Count::default();
            for pod in &pods {
                let labels: BTreeMap<String, String> =
                    serde_json::from_value(pod["metadata"]["labels"].clone()).unwrap();
                if selector.matches(&labels) {
                    recount.total += 1;
                    recount.ready += u64::from(pod["status"]["conditions"][2]["status"] == "True");
                }
            }
            assert_eq!(count, recount, "set {set}");
        }
    }
}
