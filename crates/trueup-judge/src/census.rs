//! Counting what the server saw, for each owner and kind.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::{Change, Difference, Group, Measure, Stored};

/// An object counts as deleted from when it starts terminating.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub created: usize,
    pub deleted: usize,
    pub peak: usize,
    pub live: usize,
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

/// Each count that is above that of every baseline. Doing less is no worse.
pub fn surplus(found: &Census, baselines: &[&Census]) -> Vec<Difference> {
    let mut differences = Vec::new();
    for (group, count) in found {
        for measure in [Measure::Created, Measure::Deleted, Measure::Peak] {
            let of = |count: &Count| match measure {
                Measure::Created => count.created,
                Measure::Deleted => count.deleted,
                Measure::Peak => count.peak,
            };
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
