//! Counting what the server saw, for each owner and kind.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use crate::{Change, Difference, Group, Measure, Stored};

/// An object counts as deleted from when it starts terminating.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub created: usize,
    pub deleted: usize,
    pub peak: usize,
    pub live: usize,
}

impl Count {
    pub fn of(&self, measure: Measure) -> usize {
        match measure {
            Measure::Created => self.created,
            Measure::Deleted => self.deleted,
            Measure::Peak => self.peak,
        }
    }
}

pub type Census = BTreeMap<Group, Count>;

/// The totals after `changes`. `applied` has the uids of the objects that the test itself made.
pub fn census<'a>(
    changes: impl IntoIterator<Item = &'a Stored>,
    applied: &HashSet<String>,
) -> Census {
    let mut census = Census::new();
    let mut live = HashMap::<&str, Group>::new();
    for stored in changes {
        if let Some(group) = live.remove(stored.uid()) {
            let count = census.entry(group).or_default();
            count.live -= 1;
            count.deleted += usize::from(stored.is_leaving());
        }
        if !stored.is_leaving() {
            let group = Group::of(stored, applied);
            let count = census.entry(group.clone()).or_default();
            count.created += usize::from(stored.change == Change::Created);
            count.live += 1;
            count.peak = count.peak.max(count.live);
            live.insert(stored.uid(), group);
        }
    }
    census
}

/// The uids of objects whose owners had gone before they were made. No cache is in step across
/// kinds, so any operator may replace a collected child before it hears that the root was deleted.
pub fn born_as_garbage<'a>(changes: impl IntoIterator<Item = &'a Stored>) -> HashSet<&'a str> {
    let (mut gone, mut garbage) = (HashSet::new(), HashSet::new());
    for stored in changes {
        let list =
            |field| stored.object["metadata"][field].as_array().map_or(&[][..], Vec::as_slice);
        let has_gone = |owner: &Value| owner["uid"].as_str().is_some_and(|uid| gone.contains(uid));
        let owners = list("ownerReferences");
        let is_garbage =
            stored.change == Change::Created && !owners.is_empty() && owners.iter().all(has_gone);
        let is_collecting = stored.is_leaving()
            && list("finalizers").iter().any(|name| name == "foregroundDeletion");
        if is_garbage || is_collecting || stored.change == Change::Deleted {
            gone.insert(stored.uid());
        }
        garbage.extend(is_garbage.then(|| stored.uid()));
    }
    garbage
}

/// Each count that is above that of every baseline. Doing less is no worse.
pub fn surplus(found: &Census, baselines: &[&Census]) -> Vec<Difference> {
    let mut differences = Vec::new();
    for (group, count) in found {
        for measure in [Measure::Created, Measure::Deleted, Measure::Peak] {
            let of = |count: &Count| count.of(measure);
            let counts = baselines.iter().filter_map(|baseline| baseline.get(group));
            let (found, expected) = (of(count), counts.map(of).max().unwrap_or(0));
            // A resource that only this run observed brings its old objects along.
            let comparable = count.created > 0 || measure != Measure::Peak;
            if found > expected && comparable {
                differences.push(Difference::Surplus {
                    group: group.clone(),
                    measure,
                    found,
                    expected,
                });
            }
        }
    }
    differences
}
