//! Counting what the server saw, for each owner and kind.

use std::collections::{BTreeMap, HashMap, HashSet};

use kube::ResourceExt;
use serde_json::json;

use super::{group::Group, state::Scrubber};
use crate::{
    Change,
    feed::uid,
    race::{
        recording::{NUDGE, Recording},
        stored::StoredChange,
    },
};

/// An object counts as deleted from when it starts terminating.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Count {
    pub created: usize,
    pub deleted: usize,
    pub peak: usize,
    pub live: usize,
}

pub(super) type Census = BTreeMap<Group, Count>;

/// The totals at the end of `phase`, leaving out the objects whose uids are `excluded`.
pub(super) fn census(recording: &Recording, phase: usize, excluded: &HashSet<String>) -> Census {
    let mut census = Census::new();
    let mut live = HashMap::<String, Group>::new();
    for stored in
        recording.changes_through(phase).filter(|stored| !excluded.contains(&uid(&*stored.object)))
    {
        let was_in = live.remove(&uid(&*stored.object));
        if let Some(group) = &was_in {
            let count = census.entry(group.clone()).or_default();
            count.live -= 1;
            count.deleted += usize::from(is_leaving(stored));
        }
        if !is_leaving(stored) {
            let group = Group::of(stored, recording);
            let count = census.entry(group.clone()).or_default();
            count.created += usize::from(stored.change == Change::Created);
            count.live += 1;
            count.peak = count.peak.max(count.live);
            live.insert(uid(&*stored.object), group);
        }
    }
    census
}

pub(super) fn is_leaving(stored: &StoredChange) -> bool {
    stored.change == Change::Deleted || stored.object.metadata.deletion_timestamp.is_some()
}

/// The uids of objects that were plainly one too many, with no other run to compare with: each was made
/// and deleted within one phase, while an identical twin from that phase lived on.
pub(super) fn duplicates(recording: &Recording) -> HashSet<String> {
    let scrubber = Scrubber::new(recording);
    let mut duplicates = HashSet::new();
    for phase in &recording.phases {
        let changes = Vec::from_iter(recording.changes_in(phase.versions.clone()));
        let mut left = HashMap::new();
        for (order, stored) in changes.iter().enumerate().filter(|(_, stored)| is_leaving(stored)) {
            left.entry(uid(&*stored.object)).or_insert(order);
        }
        if left.is_empty() {
            continue;
        }
        let mut twins = HashMap::<_, Vec<_>>::new();
        for (order, stored) in
            changes.iter().enumerate().filter(|(_, stored)| stored.change == Change::Created)
        {
            // A child that is replaced because it inherits the nudge is no duplicate.
            let nudged = json!(*stored.object).to_string().contains(NUDGE);
            // Generated and numbered names are alike in length, and `db` and `db-init` are not.
            let length = stored.object.name_any().len();
            let looks =
                (Group::of(stored, recording), scrubber.fields(&stored.object), nudged, length);
            twins.entry(looks).or_default().push((order, uid(&*stored.object)));
        }
        for twins in twins.into_values() {
            let Some(&(survivor_born, _)) = twins.iter().find(|(_, uid)| !left.contains_key(uid))
            else {
                continue;
            };
            let overlapped = |uid: &String| left.get(uid).is_some_and(|&left| left > survivor_born);
            duplicates.extend(twins.into_iter().map(|(_, uid)| uid).filter(overlapped));
        }
    }
    duplicates
}
