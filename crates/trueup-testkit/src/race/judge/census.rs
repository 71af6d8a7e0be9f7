//! What a recording comes to at the end of a phase.

use std::collections::{BTreeMap, HashMap, HashSet};

use trueup_judge::{Census, Change, Group, Measure, NUDGE, State, born_as_garbage};

use crate::{
    Fault, Request,
    race::{recording::Recording, stored::StoredChange},
};

/// The totals, leaving out the objects whose uids are `excluded`.
pub(super) fn census(recording: &Recording, phase: usize, excluded: &HashSet<String>) -> Census {
    let changes = || recording.changes_through(phase).map(StoredChange::judged);
    let mut blameless = born_as_garbage(changes());
    blameless.extend(revived(recording));
    trueup_judge::census(
        changes()
            .filter(|stored| !excluded.contains(stored.uid()) && !blameless.contains(stored.uid())),
        &recording.applied,
    )
}

/// The uids of objects that a late commit brought back, after its retry under the same name had come
/// and gone. No operator can prevent that, so it only has to clear them away again.
fn revived(recording: &Recording) -> impl Iterator<Item = &str> {
    let was_overtaken = |late: &&Request| {
        recording.writes().any(|retry| {
            (&retry.resource, &retry.namespace, &retry.name)
                == (&late.resource, &late.namespace, &late.name)
                && retry.at > late.at
                && (1..late.stored_version).contains(&retry.stored_version)
        })
    };
    let late = recording.writes().filter(|call| matches!(call.fault, Some(Fault::CommitLate(_))));
    late.filter(was_overtaken)
        .flat_map(|late| recording.changes_in(late.stored_version..late.stored_version + 1))
        .map(StoredChange::judged)
        .filter(|stored| stored.change == Change::Created)
        .map(|stored| stored.uid())
}

/// How many objects the operator itself has created and deleted.
pub(super) fn own_work(recording: &Recording, phase: usize) -> BTreeMap<(Group, Measure), usize> {
    let garbage = born_as_garbage(recording.changes_through(phase).map(StoredChange::judged));
    let mut work = BTreeMap::new();
    for (_, before, stored) in recording.authored(&(0..recording.phases[phase].versions.end)) {
        let measure = match (before.map(StoredChange::judged), stored.judged()) {
            (_, stored) if garbage.contains(stored.uid()) => continue,
            (None, _) => Measure::Created,
            (Some(before), stored) if stored.is_leaving() && !before.is_leaving() => {
                Measure::Deleted
            }
            _ => continue,
        };
        *work.entry((Group::of(stored.judged(), &recording.applied), measure)).or_default() += 1;
    }
    work
}

/// The objects that the run has made or changed.
pub(super) fn state(recording: &Recording, phase: usize) -> State {
    let mut latest = HashMap::new();
    for stored in recording.changes_through(phase).map(StoredChange::judged) {
        match stored.change {
            Change::Created | Change::Modified => latest.insert(stored.uid(), stored),
            Change::Existed | Change::Deleted => latest.remove(stored.uid()),
        };
    }
    let Recording { applied, secrets, .. } = recording;
    trueup_judge::state(latest.into_values(), applied, &recording.scrubber(), secrets)
}

/// The uids of objects that were plainly one too many, with no other run to compare with: each was made
/// and deleted within one phase, while an identical twin from that phase lived on.
pub(super) fn duplicates(recording: &Recording) -> HashSet<String> {
    let scrubber = recording.scrubber();
    let mut duplicates = HashSet::new();
    for phase in &recording.phases {
        let changes =
            Vec::from_iter(recording.changes_in(phase.versions.clone()).map(StoredChange::judged));
        let mut left = HashMap::new();
        for (order, stored) in changes.iter().enumerate().filter(|(_, stored)| stored.is_leaving())
        {
            left.entry(stored.uid().to_owned()).or_insert(order);
        }
        if left.is_empty() {
            continue;
        }
        let mut twins = HashMap::<_, Vec<_>>::new();
        for (order, stored) in
            changes.iter().enumerate().filter(|(_, stored)| stored.change == Change::Created)
        {
            // A child that is replaced because it inherits the nudge is no duplicate.
            let nudged = stored.object.to_string().contains(NUDGE);
            // Generated and numbered names are alike in length, and `db` and `db-init` are not.
            let length = stored.name().len();
            let looks = (
                Group::of(stored, &recording.applied),
                scrubber.fields(&stored.object),
                nudged,
                length,
            );
            twins.entry(looks).or_default().push((order, stored.uid().to_owned()));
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
